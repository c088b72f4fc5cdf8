package main

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/scanjob/scanjob/jobspec"
)

// key names a target, and so its Job and its result. It is the target's Subject.
type key = corev1.ObjectReference

// surplusKey stands in the queue for the kept Jobs that the limiter wants deleted.
var surplusKey = key{Kind: "Surplus"}

func nodeKey(name string) key { return key{Kind: "Node", Name: name} }

// jobKey gives a Job whose annotations were damaged a key of its own, so that
// it is still followed to its deletion.
func jobKey(job *batchv1.Job) key {
	record, err := jobspec.RecordOf(job)
	if err != nil {
		return key{Kind: "Job", Name: job.Name}
	}
	return key{Kind: record.Subject.Kind, Name: record.Subject.Name, FieldPath: record.Subject.FieldPath}
}

func title(k key) string {
	if k.FieldPath == "" {
		return k.Kind + " " + k.Name
	}
	return k.Kind + " " + k.Name + " " + k.FieldPath
}
