package simcluster

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// logs are those of all kubelets. They are safe for concurrent use.
type logs struct {
	mu    sync.Mutex
	byPod map[types.UID]map[string]string
}

func (l *logs) set(pod *corev1.Pod, container, log string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byPod == nil {
		l.byPod = map[types.UID]map[string]string{}
	}
	if l.byPod[pod.UID] == nil {
		l.byPod[pod.UID] = map[string]string{}
	}
	l.byPod[pod.UID][container] = log
}

func (l *logs) forget(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byPod, pod.UID)
}

// serve answers a request for a log. It does not follow one.
func (l *logs) serve(pod *corev1.Pod, query url.Values) (*http.Response, error) {
	name := query.Get("container")
	if name == "" && len(pod.Spec.Containers) == 1 {
		name = pod.Spec.Containers[0].Name
	}
	l.mu.Lock()
	log, written := l.byPod[pod.UID][name]
	l.mu.Unlock()
	started := slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
		return s.Name == name && s.State.Waiting == nil
	})
	switch {
	case !slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return c.Name == name }):
		return nil, apierrors.NewBadRequest(fmt.Sprintf("container %q is not valid for pod %s", name, pod.Name))
	case !written && !started:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("container %q in pod %q is waiting to start", name, pod.Name))
	}
	if n, err := strconv.Atoi(query.Get("tailLines")); err == nil && n >= 0 {
		lines := slices.DeleteFunc(strings.SplitAfter(log, "\n"), func(line string) bool { return line == "" })
		log = strings.Join(lines[max(len(lines)-n, 0):], "")
	}
	if n, err := strconv.Atoi(query.Get("limitBytes")); err == nil && n > 0 {
		log = log[:min(n, len(log))]
	}
	return respond(http.StatusOK, "text/plain", io.NopCloser(strings.NewReader(log))), nil
}
