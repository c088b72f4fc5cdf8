package jobspec

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/placement"
)

const (
	// credentialsName names the Secret of [AddCredentials] and its volume.
	credentialsName      = "scanjob-credentials"
	credentialsPath      = "/scanjob/credentials"
	dockerConfigVariable = "DOCKER_CONFIG"
	maxCachedCredentials = 10
)

// AddCredentials gives a placed Job the credentials for its images. It returns
// the Secret to create, and changes job to use it. If none is needed, or none
// matches, the Secret is nil and job is unchanged. It fails for a Job that has
// no [Record], or that has been given credentials before.
//
// secrets are those that the [Record]'s Source names, in any order. Any other is
// passed over with a warning. They are read as by [DockerConfig].
//
// In Anywhere, the copies of PerImage, or else all containers, find the Secret
// through DOCKER_CONFIG, unless they set that variable themselves. Where the pod
// runs or mounts a scanned image, it is a pull secret beside the pod's own, and
// no container can read it. Beside PerImage in Anywhere, a container of the
// template does not count as running one, since every scan has it.
//
// In ImageLocal the Secret holds up to ten credentials for each image: from
// Kubernetes 1.35 a node gives a cached image only for the one that pulled it,
// which need not be the first.
//
// The Secret is in the Job's namespace, and is named "scanjob-credentials".
// Rename it and the pod's reference for each Job, as the runner does, and create
// it before the pod: the kubelet does not wait for a pull secret.
func AddCredentials(job *batchv1.Job, secrets []*corev1.Secret) (secret *corev1.Secret, warnings []string, err error) {
	record, err := RecordOf(job)
	if err != nil {
		return nil, nil, err
	}
	spec := &job.Spec.Template.Spec
	if hasVolume(spec, credentialsName) || hasPullSecret(spec, credentialsName) && !carriesPullSecrets(job, record.Source) {
		return nil, nil, fmt.Errorf("job %q already has a volume or pull secret named %s", job.Name, credentialsName)
	}
	secrets, warnings = secretsOf(record.Source, secrets)
	var config []byte
	var more []string
	if pulled := record.pulledByKubelet(spec); len(pulled) > 0 {
		config, more = addPullSecret(job, &record, pulled, secrets)
	} else if record.Mode == placement.Anywhere {
		config, more = addDockerConfig(spec, &record, secrets)
	}
	for _, warning := range more {
		warnings = append(warnings, text.Line(warning, text.MaxMessage))
	}
	if config == nil {
		return nil, warnings, nil
	}
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: credentialsName, Namespace: job.Namespace},
		Immutable:  ptr.To(true),
		Type:       corev1.SecretTypeDockerConfigJson,
		Data:       map[string][]byte{corev1.DockerConfigJsonKey: config},
	}, warnings, nil
}

// secretsOf returns those of secrets that are source's own, in the order in which it lists them.
func secretsOf(source placement.Source, secrets []*corev1.Secret) (own []*corev1.Secret, warnings []string) {
	position := func(s *corev1.Secret) int {
		return slices.Index(source.ImagePullSecrets, corev1.LocalObjectReference{Name: s.Name})
	}
	for _, secret := range secrets {
		switch {
		case secret == nil:
		case secret.Namespace == source.Namespace && position(secret) >= 0:
			own = append(own, secret)
		default:
			warnings = append(warnings, passedOver(secret, "the scanned pod does not use it"))
		}
	}
	slices.SortStableFunc(own, func(a, b *corev1.Secret) int { return position(a) - position(b) })
	slices.Sort(warnings)
	return own, warnings
}

// pulledByKubelet returns the scanned images that the pod runs or mounts, as it
// spells them. The admin's own containers do not count, even if the target has the
// same image. They are the one that copies busybox and, in Anywhere with PerImage, all.
func (r *Record) pulledByKubelet(spec *corev1.PodSpec) (references []string) {
	for _, use := range imageUses(nil, spec) {
		isOwn := !use.volume && (use.readers[0] == toolsName || r.Mode == placement.Anywhere && r.namesScanners())
		isScanned := use.among(r.Images) != nil || slices.ContainsFunc(r.Images, func(image ScannedImage) bool { return image.Reference == *use.reference })
		if isScanned && !isOwn {
			references = append(references, *use.reference)
		}
	}
	return references
}

// namesScanners reports whether any image has ScannedBy, which in Anywhere only PerImage sets.
func (r *Record) namesScanners() bool {
	return slices.ContainsFunc(r.Images, func(image ScannedImage) bool { return len(image.ScannedBy) > 0 })
}

func (r *Record) scansWith(container string) bool {
	return slices.ContainsFunc(r.Images, func(image ScannedImage) bool { return slices.Contains(image.ScannedBy, container) })
}

// addPullSecret returns the credentials for the kubelet, and has the pod name their Secret.
func addPullSecret(job *batchv1.Job, record *Record, images []string, secrets []*corev1.Secret) (config []byte, warnings []string) {
	spec := &job.Spec.Template.Spec
	if record.Mode == placement.Anywhere && len(secrets) > 0 {
		warnings = append(warnings, "no container gets the target's credentials, since the pod runs or mounts the scanned image "+images[0])
	}
	if carriesPullSecrets(job, record.Source) {
		return nil, warnings
	}
	perImage := 1
	if record.Mode == placement.ImageLocal {
		perImage = maxCachedCredentials
	}
	matches, unread := match(images, secrets, perImage)
	config, tooLarge := encodeLogins(kubeletKeys(matches))
	warnings = slices.Concat(warnings, unread, tooLarge)
	if config == nil {
		return nil, warnings
	}
	// The kubelet knows a copy by a hash of the user name, the password and the email address.
	if i := slices.IndexFunc(matches, func(m repositoryMatch) bool { return m.hasEmail }); i >= 0 && record.Mode == placement.ImageLocal {
		warnings = append(warnings, fmt.Sprintf("pull secret %s/%s has an email address, which is not copied, so from Kubernetes 1.35 the node may refuse "+
			"the scan its cached image; remove the address, or set placement.pullFallback", record.Source.Namespace, matches[i].secret))
	}
	warnings = append(warnings, warnOfAccountSecrets(spec, record)...)
	spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: credentialsName})
	return config, warnings
}

// addDockerConfig returns the credentials for the scanner, and mounts their Secret.
func addDockerConfig(spec *corev1.PodSpec, record *Record, secrets []*corev1.Secret) (config []byte, warnings []string) {
	var images []string
	for _, image := range record.Images {
		images = append(images, image.Reference)
	}
	config, warnings = DockerConfig(images, secrets)
	if config == nil {
		return nil, warnings
	}
	for _, c := range containersOf(nil, spec) {
		switch {
		case isTools(*c) || record.namesScanners() && !record.scansWith(c.Name):
			// It is no scanner.
		case slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == dockerConfigVariable }):
			warnings = append(warnings, fmt.Sprintf("container %s does not get the target's credentials, since it sets %s itself", c.Name, dockerConfigVariable))
		default:
			// It comes first, so that the scanner's own variables can refer to it.
			c.Env = slices.Concat([]corev1.EnvVar{{Name: dockerConfigVariable, Value: credentialsPath}}, c.Env)
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: credentialsName, MountPath: credentialsPath, ReadOnly: true})
		}
	}
	if len(mountedBy(spec, credentialsName)) == 0 {
		return nil, warnings
	}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: credentialsName, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
		SecretName: credentialsName, Items: []corev1.KeyToPath{{Key: corev1.DockerConfigJsonKey, Path: "config.json"}},
	}}})
	return config, warnings
}
