// Package podsecrets finds the places where a pod names a Secret.
package podsecrets

import corev1 "k8s.io/api/core/v1"

// RenameSecrets changes each reference to a Secret whose name is a key of names
// to that key's value. Other references are left as they are.
func RenameSecrets(spec *corev1.PodSpec, names map[string]string) {
	for _, name := range references(spec) {
		if renamed, found := names[*name]; found {
			*name = renamed
		}
	}
}

func references(spec *corev1.PodSpec) []*string {
	var names []*string
	for i := range spec.ImagePullSecrets {
		names = append(names, &spec.ImagePullSecrets[i].Name)
	}
	for _, c := range spec.InitContainers {
		names = append(names, inEnvironment(c.Env, c.EnvFrom)...)
	}
	for _, c := range spec.Containers {
		names = append(names, inEnvironment(c.Env, c.EnvFrom)...)
	}
	for _, c := range spec.EphemeralContainers {
		names = append(names, inEnvironment(c.Env, c.EnvFrom)...)
	}
	for _, v := range spec.Volumes {
		names = append(names, inVolume(v.VolumeSource)...)
	}
	return names
}

func inEnvironment(variables []corev1.EnvVar, sources []corev1.EnvFromSource) (names []*string) {
	for _, v := range variables {
		if v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil {
			names = append(names, &v.ValueFrom.SecretKeyRef.Name)
		}
	}
	for _, source := range sources {
		if source.SecretRef != nil {
			names = append(names, &source.SecretRef.Name)
		}
	}
	return names
}

func inVolume(v corev1.VolumeSource) (names []*string) {
	var ref *corev1.LocalObjectReference
	switch {
	case v.Secret != nil:
		names = append(names, &v.Secret.SecretName)
	case v.AzureFile != nil:
		names = append(names, &v.AzureFile.SecretName)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				names = append(names, &source.Secret.Name)
			}
		}
	case v.CSI != nil:
		ref = v.CSI.NodePublishSecretRef
	case v.CephFS != nil:
		ref = v.CephFS.SecretRef
	case v.Cinder != nil:
		ref = v.Cinder.SecretRef
	case v.FlexVolume != nil:
		ref = v.FlexVolume.SecretRef
	case v.ISCSI != nil:
		ref = v.ISCSI.SecretRef
	case v.RBD != nil:
		ref = v.RBD.SecretRef
	case v.ScaleIO != nil:
		ref = v.ScaleIO.SecretRef
	case v.StorageOS != nil:
		ref = v.StorageOS.SecretRef
	}
	if ref != nil {
		names = append(names, &ref.Name)
	}
	return names
}
