//go:build go1.25

package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/runner"
)

// A trial takes one host through the workload and the faults of one seed.
type trial struct {
	*world
	workload
	*referee
	faults []fault
	// sabotage puts a mistake into each process, to show that the referee sees it. It may be nil.
	sabotage func(*trial, *host, *rest.Config)

	// These belong to the goroutine that plays the steps.
	steps   []step
	process process
	standby bool // the process has lost its lease
	downs   int  // how many faults keep the host down
	// lastingFills free the first node, which stays full until all that can run elsewhere has.
	lastingFills []func()

	// These are guarded by the ledger's lock.
	life          int // the number of the process that lives, or lived last
	alive         bool
	chance        dice
	requestFaults map[*requestFault]bool
	hookFaults    map[string]hookFault
}

type step struct {
	at time.Time
	do func()
}

func newTrial(w *world, seed uint64) *trial {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	t := &trial{
		world: w, workload: drawWorkload(d), faults: drawFaults(d), chance: d, downs: 1,
		requestFaults: map[*requestFault]bool{}, hookFaults: map[string]hookFault{},
	}
	t.referee = newReferee(w.ledger, t.workload)
	w.script = func(key string, n int) simcluster.Run { return t.byKey[key].runOf(n) }
	w.Intercept(t.intercept)
	w.Put(&corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ratio"}, Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{
		{Type: corev1.LimitTypeContainer, MaxLimitRequestRatio: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("2")}},
	}}})
	return t
}

// play runs the trial, and returns the promises that were broken.
func (t *trial) play() []breach {
	t.tell("", "%s", t.workload)
	for _, target := range t.targets {
		t.after(target.arrives, func() { t.want(target) })
	}
	t.after(0, t.startHost)
	for _, f := range t.faults {
		t.after(f.from, func() { t.begin(f) })
	}
	for len(t.steps) > 0 {
		next := t.steps[0]
		t.steps = t.steps[1:]
		t.wait(time.Until(next.at))
		next.do()
	}
	t.tell("", "the faults are over")
	if len(t.lastingFills) > 0 {
		t.awaitHealthyKeys(nodeNames[0])
		t.tell("", "%s has room", nodeNames[0])
		for _, free := range t.lastingFills {
			free()
		}
	}
	t.awaitHealthyKeys("")
	for _, target := range t.targets {
		if !target.nature.healthy() || target.scan.Every > 0 {
			t.forget(target)
		}
	}
	t.awaitTidyCluster()
	t.stopHost()
	return t.verdict()
}

// after adds a step, behind any others of the same time.
func (t *trial) after(d time.Duration, do func()) {
	t.steps = append(t.steps, step{time.Now().Add(d), do})
	slices.SortStableFunc(t.steps, func(a, b step) int { return a.at.Compare(b.at) })
}

func (t *trial) begin(f fault) {
	t.tell("", "FAULT: %s", f.name)
	end := f.begin(t)
	t.after(f.lasts, func() {
		t.tell("", "OVER:  %s", f.name)
		if end != nil {
			end()
		}
	})
}

func (t *trial) want(target *target) {
	s := &target.scan
	t.tell(s.Key, "wanted in %s, group %q, with priority %d, at revision %s", s.Target.Mode, s.Group, s.Priority, s.Revision)
	t.locked(func() { t.wanted[target.scan.Key] = target.scan.Revision })
	if t.downs == 0 {
		t.submit(t.process, t.withLast(target.scan))
	}
}

func (t *trial) revise(target *target, revision string) {
	t.locked(func() { t.outdate(target.scan.Key) })
	target.scan.Revision, target.scan.Spec.Annotations[revisionAnnotation] = revision, revision
}

func (t *trial) forget(target *target) {
	t.tell(target.scan.Key, "forgotten")
	t.locked(func() {
		t.outdate(target.scan.Key)
		delete(t.wanted, target.scan.Key)
	})
	if t.downs == 0 {
		t.process.Forget(target.scan.Key)
	}
}

// startHost undoes one stopHost, and starts a process once none is left to undo.
func (t *trial) startHost() {
	t.downs--
	if t.downs > 0 {
		return
	}
	t.locked(func() { t.life, t.alive = t.life+1, true })
	t.tell("", "process %d starts", t.life)
	config := t.Config()
	config.QPS, config.Burst, config.UserAgent = float32(t.qps), 2*t.qps, strconv.Itoa(t.life)
	h := host{config: t.config}
	h.hooks = t.hooksFor(t.life, &h)
	for _, target := range t.targets {
		if t.wanted[target.scan.Key] != "" {
			h.scans = append(h.scans, target.scan)
		}
	}
	if t.sabotage != nil {
		t.sabotage(t, &h, config)
	}
	var err error
	h.client, err = kubernetes.NewForConfig(config)
	require.NoError(t.t, err)
	t.process, t.standby = t.start(h), false
}

// stopHost is a SIGKILL: from its first moment, no request and no hook of the process has any effect.
func (t *trial) stopHost() {
	t.downs++
	if t.downs == 1 {
		t.locked(func() { t.alive = false })
		t.tell("", "process %d is killed", t.life)
		t.process.kill()
	}
}

var errKilled = errors.New("the process has been killed")

func (t *trial) checkAlive(life int) (err error) {
	t.locked(func() {
		if !t.alive || life != t.life {
			err = errKilled
		}
	})
	return err
}

func (t *trial) intercept(ctx context.Context, r simcluster.Request, serve func() error) error {
	life, _ := strconv.Atoi(r.UserAgent)
	answer := func(_ context.Context, serve func() error) error { return serve() }
	t.locked(func() {
		t.judgeRequest(r)
		for f := range t.requestFaults {
			if cmp.Or(f.request, r.String()) == r.String() && t.chance.oneIn(f.oneIn) {
				answer = f.answer
				t.noteFaultyRequest(r)
			}
		}
	})
	err := answer(ctx, func() error {
		if err := t.checkAlive(life); err != nil {
			return err
		}
		return serve()
	})
	if err != nil && r.Namespace == namespace && r.Verb != "watch" && (r.Verb != "list" || strings.Contains(r.Selector, "=")) {
		t.locked(func() { t.noteFailedRequest(r, err) })
	}
	return err
}

// enter is the start of each hook's call.
func (t *trial) enter(ctx context.Context, life int, hook, key string) error {
	var misbehave hookFault
	t.locked(func() {
		misbehave = t.hookFaults[hook]
		if misbehave != nil && (hook == "Prepare" || hook == "Created") {
			t.hinder(key)
		}
	})
	if misbehave != nil {
		if err := misbehave(ctx); err != nil {
			return err
		}
	}
	return t.checkAlive(life)
}

func (t *trial) hooksFor(life int, h *host) runner.Hooks {
	return runner.Hooks{
		Prepare: func(ctx context.Context, s runner.Scan, _ *batchv1.Job) error {
			return t.enter(ctx, life, "Prepare", s.Key)
		},
		Created: func(ctx context.Context, s runner.Scan, _ *batchv1.Job) error {
			return t.enter(ctx, life, "Created", s.Key)
		},
		Collect: func(ctx context.Context, result runner.Result) error {
			t.locked(func() { t.noteCollecting(result) })
			err := t.collect(ctx, life, result)
			if err != nil {
				t.locked(func() { t.noteCollectFailed(result, err) })
			}
			return err
		},
		Changed: func(ctx context.Context, s runner.State) error {
			t.locked(func() { t.judgeState(s) })
			if err := t.enter(ctx, life, "Changed", s.Key); err != nil || !t.writesEvents {
				return err
			}
			return writeEvent(ctx, h.client, s)
		},
		Ended: func(ctx context.Context, a runner.Attempt) error {
			t.locked(func() { t.noteEnded(a) })
			return t.enter(ctx, life, "Ended", a.Key)
		},
	}
}

func (t *trial) collect(ctx context.Context, life int, result runner.Result) (err error) {
	if err := t.enter(ctx, life, "Collect", result.Key); err != nil {
		return err
	}
	output := result.Outputs[0].Message
	if t.readsLogs {
		if output, err = readLog(ctx, result); err != nil {
			return err
		}
	}
	if t.byKey[result.Key].nature == unstorable {
		return fmt.Errorf("the store refuses %s", result.Key)
	}
	if err := t.checkAlive(life); err != nil {
		return err
	}
	t.locked(func() { t.judgeOutput(result, output) })
	if result.Whole {
		t.store(result.Job, result.Revision)
	}
	return nil
}
