package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
)

// results knows which targets have a ConfigMap. The operator's own writes enter
// it at once, since the informer may show a Job's deletion before its result.
type results struct {
	mu     sync.Mutex
	stored map[key]bool
}

func (r *results) has(k key) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stored[k]
}

func (r *results) set(k key, stored bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if stored {
		r.stored[k] = true
	} else {
		delete(r.stored, k)
	}
}

func resultKey(result *corev1.ConfigMap) key {
	return key{Kind: result.Data["kind"], Name: result.Data["name"], FieldPath: result.Data["platform"]}
}

// collect stores a scan's report in a ConfigMap with the name of its Job.
func (o *operator) collect(ctx context.Context, k key, job *batchv1.Job, s lifecycle.Status) error {
	record, err := jobspec.RecordOf(job)
	if err != nil {
		return err
	}
	output, err := o.readOutput(ctx, job.Namespace, s.Containers)
	if err != nil {
		return err
	}
	data, err := parseReport(output)
	if err != nil {
		return err
	}
	maps.Copy(data, map[string]string{"kind": k.Kind, "name": k.Name})
	if len(record.Images) > 0 {
		maps.Copy(data, map[string]string{"image": record.Images[0].Name, "platform": k.FieldPath})
	}
	result := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: job.Name, Labels: ownLabels()}, Data: data}
	_, err = o.client.CoreV1().ConfigMaps(job.Namespace).Create(ctx, result, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	o.results.set(k, true)
	o.log.Info("scanned", "target", title(k), "node", data["node"], "os", data["os"], "packages", data["packages"])
	return nil
}

// readOutput reads the first container that has a result.
func (o *operator) readOutput(ctx context.Context, namespace string, containers []lifecycle.ContainerStatus) (string, error) {
	// A dead node may never answer, and the Job must still be deleted in this reconcile.
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout/3)
	defer cancel()
	for _, c := range containers {
		if c.Outcome != lifecycle.ContainerSucceeded || c.Pod == "" {
			continue
		}
		opts := &corev1.PodLogOptions{Container: c.Name, LimitBytes: ptr.To[int64](maxReport)}
		output, err := o.client.CoreV1().Pods(namespace).GetLogs(c.Pod, opts).DoRaw(ctx)
		if err != nil {
			return "", fmt.Errorf("reading the logs of pod %s: %w", c.Pod, err)
		}
		return string(output), nil
	}
	return "", errors.New("the scan's pod is not in sight")
}
