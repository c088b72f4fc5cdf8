package main

import (
	"cmp"
	"context"
	"maps"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// subscribe starts the informers, and returns once their handlers have seen
// everything or ctx ends. Nodes come first, since a pod's key needs its node's platform.
func (o *operator) subscribe(ctx context.Context) error {
	if err := startInformers(ctx, subscriptions{o.cache.nodes: {onChange(o.nodeChanged)}}); err != nil {
		return err
	}
	return startInformers(ctx, subscriptions{
		o.cache.pods:    {onChange(o.podChanged)},
		o.cache.jobs:    {onChange(o.jobChanged), o.limiter.Handler()},
		o.cache.events:  {onChange(o.eventChanged)},
		o.cache.results: {onChange(o.resultChanged)},
	})
}

type subscriptions map[cache.SharedIndexInformer][]cache.ResourceEventHandler

func startInformers(ctx context.Context, all subscriptions) error {
	var synced []cache.InformerSynced
	for informer, handlers := range all {
		for _, handler := range handlers {
			registration, err := informer.AddEventHandler(handler)
			if err != nil {
				return err
			}
			synced = append(synced, registration.HasSynced)
		}
		go informer.Run(ctx.Done())
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return nil
}

func (o *operator) enqueue(k key) {
	o.progress.expect(k)
	o.queue.Add(k)
}

func (o *operator) nodeChanged(before, after *corev1.Node) {
	if before != nil && after != nil && maps.Equal(before.Labels, after.Labels) && equality.Semantic.DeepEqual(before.Spec, after.Spec) {
		return // a condition that matters shows in the spec too, as a taint
	}
	name := cmp.Or(after, before).Name
	if o.cfg.scanNodes {
		o.enqueue(nodeKey(name))
	}
	for _, target := range o.cache.targetsOf(find[*corev1.Pod](o.cache.pods, byNode, name)...) {
		o.enqueue(target.Subject)
	}
	for _, job := range all[*batchv1.Job](o.cache.jobs) {
		o.queue.Add(jobKey(job))
	}
	for k := range o.progress.at(waiting, skipped) {
		o.queue.Add(k)
	}
}

func (o *operator) podChanged(before, after *corev1.Pod) {
	for _, pod := range []*corev1.Pod{before, after} {
		if pod != nil {
			for _, target := range o.cache.targetsOf(pod) {
				o.enqueue(target.Subject)
			}
		}
	}
	o.enqueueJobOf(cmp.Or(after, before))
}

func (o *operator) enqueueJobOf(pod *corev1.Pod) {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		o.enqueueJob(pod.Namespace + "/" + owner.Name)
	}
}

func (o *operator) enqueueJob(name string) {
	if job := get[*batchv1.Job](o.cache.jobs, name); job != nil {
		o.queue.Add(jobKey(job))
	}
}

func (o *operator) jobChanged(before, after *batchv1.Job) {
	if before != nil && (after == nil || after.UID != before.UID) {
		o.deleted.Delete(before.UID)
	}
	o.enqueue(jobKey(cmp.Or(after, before)))
}

func (o *operator) eventChanged(_, event *corev1.Event) {
	if event == nil {
		return
	}
	name := event.Namespace + "/" + event.InvolvedObject.Name
	if pod := get[*corev1.Pod](o.cache.pods, name); pod != nil {
		o.enqueueJobOf(pod)
	}
	o.enqueueJob(name)
}

func (o *operator) resultChanged(before, after *corev1.ConfigMap) {
	k := resultKey(cmp.Or(after, before))
	o.results.set(k, after != nil)
	o.queue.Add(k)
}
