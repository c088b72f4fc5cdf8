package jobspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// checkTenantCode holds the container at one path to the rules for running the
// target's image, and so its author's code. path is the config's.
func (c *Config) checkTenantCode(path, at *field.Path, container *corev1.Container) field.ErrorList {
	var errs field.ErrorList
	if len(container.Command) == 0 {
		errs = append(errs, field.Required(at.Child("command"), "without one the scan would start the target's own entrypoint"))
	}
	if c.AllowPrivileged {
		return errs
	}
	spec := &c.Template.Spec
	for _, grant := range slices.Concat(podGrants(path.Child("template", "spec"), spec), containerGrants(at, container, spec)) {
		errs = append(errs, field.Forbidden(grant, "gives privilege or host access to the target's image; remove it, or set allowPrivileged"))
	}
	return errs
}

// checkAdopted applies those rules to the template's containers that, with no
// PerImage, are pointed at a scanned image.
func (c *Config) checkAdopted(path *field.Path, record Record) field.ErrorList {
	if c.PerImage != nil || !runsTargetImage(record.Mode) {
		return nil
	}
	var errs field.ErrorList
	checkEach := func(list string, containers []corev1.Container) {
		for i := range containers {
			if imageRunBy(&containers[i], record.Images) != nil {
				errs = append(errs, c.checkTenantCode(path, path.Child("template", "spec", list).Index(i), &containers[i])...)
			}
		}
	}
	checkEach("initContainers", c.Template.Spec.InitContainers)
	checkEach("containers", c.Template.Spec.Containers)
	return errs
}

// grants collects the paths of fields that give privilege or host access.
type grants []*field.Path

func (g *grants) add(granted bool, path *field.Path) {
	if granted {
		*g = append(*g, path)
	}
}

func (g *grants) addProfiles(path *field.Path, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile,
	seLinux *corev1.SELinuxOptions, windows *corev1.WindowsSecurityContextOptions,
) {
	g.add(seccomp != nil && seccomp.Type == corev1.SeccompProfileTypeUnconfined, path.Child("seccompProfile"))
	g.add(appArmor != nil && appArmor.Type == corev1.AppArmorProfileTypeUnconfined, path.Child("appArmorProfile"))
	confinedTypes := []string{"", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"}
	g.add(seLinux != nil && !slices.Contains(confinedTypes, seLinux.Type), path.Child("seLinuxOptions", "type"))
	g.add(windows != nil && ptr.Deref(windows.HostProcess, false), path.Child("windowsOptions", "hostProcess"))
}

func podGrants(path *field.Path, spec *corev1.PodSpec) grants {
	var g grants
	g.add(spec.HostPID, path.Child("hostPID"))
	g.add(spec.HostIPC, path.Child("hostIPC"))
	g.add(spec.HostNetwork, path.Child("hostNetwork"))
	if s := spec.SecurityContext; s != nil {
		g.addProfiles(path.Child("securityContext"), s.SeccompProfile, s.AppArmorProfile, s.SELinuxOptions, s.WindowsOptions)
	}
	// A shared process namespace opens a neighbour's files through /proc.
	g.add(ptr.Deref(spec.ShareProcessNamespace, false) &&
		slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(neighbour corev1.Container) bool {
			return len(containerGrants(path, &neighbour, spec)) > 0
		}), path.Child("shareProcessNamespace"))
	return g
}

func containerGrants(path *field.Path, c *corev1.Container, spec *corev1.PodSpec) grants {
	var g grants
	for i, mount := range c.VolumeMounts {
		g.add(slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil }),
			path.Child("volumeMounts").Index(i))
	}
	for i, port := range c.Ports {
		g.add(port.HostPort != 0, path.Child("ports").Index(i).Child("hostPort"))
	}
	s := c.SecurityContext
	if s == nil {
		return g
	}
	path = path.Child("securityContext")
	g.add(ptr.Deref(s.Privileged, false), path.Child("privileged"))
	g.add(ptr.Deref(s.AllowPrivilegeEscalation, false), path.Child("allowPrivilegeEscalation"))
	g.add(ptr.Deref(s.ProcMount, "") == corev1.UnmaskedProcMount, path.Child("procMount"))
	g.addProfiles(path, s.SeccompProfile, s.AppArmorProfile, s.SELinuxOptions, s.WindowsOptions)
	if s.Capabilities != nil {
		for i, capability := range s.Capabilities.Add {
			g.add(!inBaseline(capability), path.Child("capabilities", "add").Index(i))
		}
	}
	return g
}

// inBaseline reports a capability that the baseline Pod Security level allows.
func inBaseline(capability corev1.Capability) bool {
	switch capability {
	case "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
		"NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT":
		return true
	}
	return false
}
