//go:build go1.25

package simulation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/scanjob/scanjob/internal/simcluster"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/runner"
)

// A promise is something that the runner must keep to under any faults.
type promise string

const (
	withinCaps     promise = "never over a cap"
	noResultLost   promise = "no result is deleted unread while it could have been stored"
	onlyWhole      promise = "no scan that was cut short is believed"
	scannedInTime  promise = "every healthy key is scanned in time once the faults end"
	nothingLeft    promise = "no Job, pod or Secret is left"
	backsOff       promise = "no request is repeated without a backoff"
	noBlameForRoom promise = "no failure is counted without a cause, and lack of room is none"
	leftToFinish   promise = "a healthy scan that runs is left to finish"
	scannedOnce    promise = "a key that has its result is not scanned again"
	secretsFirst   promise = "a pod's Secrets exist before it does"
	endIsReported  promise = "Ended hears of each Job before its deletion"
)

const (
	// recovery is how long after the faults, or after its parking, a healthy key may go unscanned.
	recovery = 30 * time.Minute
	// slotTimeUntilParked is six graces for a pull. The retries of an unpullable target
	// rightly go before those of a lower priority, whose time it adds to.
	slotTimeUntilParked = 6 * 3 * time.Minute
	// longestParking is the default of parkFor, with its jitter.
	longestParking = 75 * time.Minute
	// tidying is how long the last Job may stay after the last key has been scanned or forgotten.
	tidying = 15 * time.Minute
	// collectTimeout is lifecycle's default.
	collectTimeout = 5 * time.Minute
	// longestStoreOutage is how long results wait while none can be stored.
	longestStoreOutage = 12 * collectTimeout
	// One process may send the same request repeatBurst times at once, and then once in each repeatInterval.
	repeatBurst, repeatInterval = 20, 4 * time.Second
)

// A breach is a broken promise. Its key is empty if it is not about one.
type breach struct {
	promise     promise
	key, detail string
}

// A referee judges what a ledger records. Its methods need the ledger's lock, but for verdict.
type referee struct {
	book     *ledger
	caps     runner.Config
	byKey    map[string]*target
	breaches []breach

	// wanted has the revision of each key that the host wants scanned.
	wanted map[string]string
	// causes counts, by key, the things that the runner may take for a failure.
	causes   map[string]int
	marks    map[*attempt]*marks
	nodes    map[string]bool
	secrets  map[string]bool
	repeated map[simcluster.Request]time.Time // when each would have been sent at the allowed rate
	// overQuota has the names of the Jobs that a quota has refused.
	overQuota map[string]bool
	outageEnd time.Time
}

// marks are what the referee knows of an attempt.
type marks struct {
	blamed   bool // it is among its key's causes
	outdated bool // its key has been forgotten or revised
	reported bool // to Ended
	meddled  bool // someone else deletes it or its pod
	hindered bool // a fault has met a hook or a request of its key
	cutOff   bool // its last Collect failed while the API server was down
	// Collect was first and last called for it at these times.
	firstOffer, lastOffer time.Time
	taken                 time.Time // by the store, in whole or in part
}

func newReferee(l *ledger, w workload) *referee {
	r := &referee{
		book: l, caps: w.config, byKey: map[string]*target{}, wanted: map[string]string{}, causes: map[string]int{}, marks: map[*attempt]*marks{},
		nodes: map[string]bool{}, secrets: map[string]bool{}, repeated: map[simcluster.Request]time.Time{}, overQuota: map[string]bool{},
	}
	for _, t := range w.targets {
		r.byKey[t.scan.Key] = t
	}
	for _, name := range nodeNames {
		r.nodes[name] = true
	}
	l.locked(func() { l.judge = r.judgeChange })
	return r
}

// broke records the first breach of each promise.
func (r *referee) broke(p promise, key, format string, args ...any) {
	if !slices.ContainsFunc(r.breaches, func(b breach) bool { return b.promise == p }) {
		r.breaches = append(r.breaches, breach{p, key, fmt.Sprintf(format, args...)})
		r.book.write(key, "BROKEN: %s: %s", p, fmt.Sprintf(format, args...))
	}
}

func (r *referee) verdict() (breaches []breach) {
	r.book.locked(func() { breaches = slices.Clone(r.breaches) })
	return breaches
}

func (r *referee) judgeChange(change simcluster.Change, a *attempt) {
	switch o := change.Object.(type) {
	case *corev1.Secret:
		r.secrets[o.Name] = change.Type != watch.Deleted
	case *corev1.Node:
		r.nodes[o.Name] = change.Type != watch.Deleted
		for a := range r.book.active {
			if a.node == o.Name && (change.Type == watch.Deleted || len(o.Spec.Taints) > 0) {
				r.blame(a)
			}
		}
	case *corev1.Pod:
		if a != nil {
			r.judgePod(change.Type, o, a)
		}
	case *batchv1.Job:
		switch change.Type {
		case watch.Added:
			r.judgeNewJob(a)
		case watch.Deleted:
			r.judgeDeletion(a)
		default:
		}
	}
}

func (r *referee) blame(a *attempt) {
	if !r.marks[a].blamed {
		r.marks[a].blamed = true
		r.causes[a.key]++
	}
}

func (r *referee) judgeNewJob(a *attempt) {
	r.marks[a] = &marks{outdated: r.wanted[a.key] != a.job.Annotations[revisionAnnotation]} // its create may have been under way
	target := r.byKey[a.key]
	if run := target.runOf(a.number); run.Stall != "" && run.Stall != lifecycle.ReasonImagePullFailed || a.pinned && !r.nodes[a.node] {
		r.blame(a)
	}
	if r.book.results[a.key].revision == a.job.Annotations[revisionAnnotation] && target.scan.Every == 0 {
		r.broke(scannedOnce, a.key, "Job %d is created", a.number)
	}
	var onNode, inGroup int
	for other := range r.book.active {
		if a.pinned && other.pinned && other.node == a.node {
			onNode++
		}
		if group := target.scan.Group; group != "" && r.byKey[other.key].scan.Group == group {
			inGroup++
		}
	}
	caps := r.caps.Limiter
	if len(r.book.active) > caps.Max || caps.MaxPerNode > 0 && onNode > caps.MaxPerNode || caps.MaxPerGroup > 0 && inGroup > caps.MaxPerGroup {
		r.broke(withinCaps, "", "%d Jobs are unfinished with that of %s, %d on its node and %d in its group", len(r.book.active), a.key, onNode, inGroup)
	}
}

func (r *referee) judgePod(how watch.EventType, pod *corev1.Pod, a *attempt) {
	for _, secret := range pod.Spec.ImagePullSecrets {
		if how == watch.Added && !r.secrets[secret.Name] {
			r.broke(secretsFirst, a.key, "the pod of Job %d needs Secret %s", a.number, secret.Name)
		}
	}
	refused := unschedulable(pod)
	goesBadly := pod.Spec.NodeName != "" && (a.run.ExitCode != 0 || a.run.Evicted || a.run.Stall != "" || a.run.Containers != nil)
	if goesBadly || refused != "" && !strings.Contains(refused, "Insufficient") {
		r.blame(a)
	}
}

func (r *referee) judgeDeletion(a *attempt) {
	m := r.marks[a]
	// What a quota has refused may fit now, so its backoff may begin afresh.
	maps.DeleteFunc(r.repeated, func(request simcluster.Request, _ time.Time) bool {
		return request.String() == "create jobs" && request.Name != a.job.Name && r.overQuota[request.Name]
	})
	if m.meddled {
		return
	}
	if !a.started.IsZero() && a.ended.IsZero() && time.Since(a.started) > time.Second && !m.outdated && !m.blamed && !m.hindered {
		r.broke(leftToFinish, a.key, "Job %d is deleted after it has run for %s", a.number, time.Since(a.started))
	}
	if !m.reported {
		r.broke(endIsReported, a.key, "Job %d is deleted", a.number)
	}
	superseded := r.book.results[a.key].at.After(a.ended)
	if a.hasResult && !a.stored && !superseded && r.byKey[a.key].nature != unstorable {
		r.judgeLoss(a)
	}
}

// judgeLoss is for a result that is deleted, and that the store would have taken.
func (r *referee) judgeLoss(a *attempt) {
	m := r.marks[a]
	if m.firstOffer.IsZero() {
		// Until the Job controller has seen the pod's end, no precondition can stop a deletion.
		if time.Since(a.ended) > simcluster.RealPace().Controller {
			r.broke(noResultLost, a.key, "Job %d was never given to Collect", a.number)
		}
		return
	}
	if m.cutOff {
		r.broke(noResultLost, a.key, "Job %d was given up after a call of Collect during an outage", a.number)
		return
	}
	if offered := time.Since(m.firstOffer); offered < collectTimeout-time.Minute {
		r.broke(noResultLost, a.key, "Job %d was given up %s after the first call of Collect", a.number, offered)
		return
	}
	// A result that fails alone, or again after another was stored, looks like one that can never be stored.
	failingToo := false
	for other, o := range r.marks {
		if o.taken.After(m.firstOffer) && !o.taken.After(m.lastOffer) {
			return
		}
		failingToo = failingToo || other != a && o.taken.IsZero() && !other.deleted && !o.firstOffer.IsZero() && o.lastOffer.After(o.firstOffer)
	}
	if failingToo {
		r.broke(noResultLost, a.key, "Job %d was given up while the store was down for all", a.number)
	}
}

// outdate says that the host no longer wants what the unfinished Job of key would give.
func (r *referee) outdate(key string) {
	for a, m := range r.marks {
		m.outdated = m.outdated || a.key == key
	}
}

func (r *referee) noteInterference(a *attempt) {
	r.marks[a].meddled = true
	r.blame(a)
}

func (r *referee) noteCollecting(result runner.Result) {
	a := r.book.attempts[result.Job.UID]
	m := r.marks[a]
	if m.firstOffer.IsZero() {
		m.firstOffer = time.Now()
	}
	m.lastOffer = time.Now()
}

func (r *referee) noteCollectFailed(result runner.Result, err error) {
	r.book.write(result.Key, "Collect fails: %v", err)
	r.marks[r.book.attempts[result.Job.UID]].cutOff = time.Until(r.outageEnd) > time.Minute // time enough to find that out
}

func (r *referee) noteEnded(ended runner.Attempt) {
	a := r.book.attempts[ended.Job.UID]
	r.marks[a].reported = true
	r.book.write(a.key, "Ended: Job %d, %s, %s", a.number, ended.Outcome, ended.Status.Reason)
}

func (r *referee) judgeOutput(result runner.Result, output string) {
	a := r.book.attempts[result.Job.UID]
	r.marks[a].taken = time.Now()
	rightlyPartial := !result.Whole && a.run.Containers != nil && len(result.Outputs) == 1
	rightlyWhole := result.Whole && a.hasResult
	if !rightlyPartial && !rightlyWhole || result.Key != a.key || result.Revision != a.job.Annotations[revisionAnnotation] || output != reportOn(a.key) {
		r.broke(onlyWhole, a.key, "Collect got %q for %s at %s from Job %d, which has a result: %t", output, result.Key, result.Revision, a.number, a.hasResult)
	}
}

func (r *referee) judgeState(s runner.State) {
	r.book.write(s.Key, "state: %s %s, %d failures", s.Stage, s.Reason, s.Failures)
	causes := r.causes[s.Key]
	for a, m := range r.marks {
		if a.key == s.Key && !m.firstOffer.IsZero() && !a.stored {
			causes++
		}
	}
	if s.Failures > causes {
		r.broke(noBlameForRoom, s.Key, "%d failures are counted for %d causes: %s", s.Failures, causes, s.Message)
	}
	if s.Stage == runner.GivenUp && (s.Failures < 2 || time.Until(s.Due) > longestParking) {
		r.broke(scannedInTime, s.Key, "it is parked for %s after %d failures: %s", time.Until(s.Due), s.Failures, s.Message)
	}
}

func (r *referee) judgeRequest(request simcluster.Request) {
	if request.Namespace == "apps" { // the host's own
		return
	}
	key := r.keyOf(request)
	request.Object = nil
	allowed := r.repeated[request]
	if allowed.Before(time.Now()) {
		allowed = time.Now()
	}
	r.repeated[request] = allowed.Add(repeatInterval)
	if time.Until(allowed) > repeatBurst*repeatInterval {
		r.broke(backsOff, key, "%s %s%s", request, request.Name, request.Selector)
	}
}

// noteFaultyRequest counts a fault in making a Job or its Secrets among the causes of failure.
func (r *referee) noteFaultyRequest(request simcluster.Request) {
	if request.Verb == "create" || request.Verb == "patch" {
		r.hinder(r.keyOf(request))
	}
}

// hinder counts a cause of failure for key, which may end any Job that it has now.
func (r *referee) hinder(key string) {
	r.causes[key]++
	for a, m := range r.marks {
		m.hindered = m.hindered || a.key == key
	}
}

func (r *referee) noteFailedRequest(request simcluster.Request, err error) {
	if strings.Contains(err.Error(), "exceeded quota") {
		r.overQuota[request.Name] = true
	}
	if key := r.keyOf(request); key != "" {
		r.book.write(key, "%s fails: %.120s", request, err)
	}
}

// keyOf returns the key that a request is about, or "".
func (r *referee) keyOf(request simcluster.Request) string {
	switch o := request.Object.(type) {
	case *batchv1.Job:
		return o.Annotations[keyAnnotation]
	case *corev1.Secret:
		return o.StringData["token"] + string(o.Data["token"])
	}
	for a := range r.marks {
		if strings.Contains(request.Name+request.Selector, a.job.Name) || strings.Contains(request.Selector, string(a.job.UID)) {
			return a.key
		}
	}
	return ""
}

// awaitHealthyKeys waits until each that can run with fullNode full has a result for its revision,
// and a new one if it has a schedule. The time of one that is parked runs from the end of that.
func (t *trial) awaitHealthyKeys(fullNode string) {
	began, deadlines := time.Now(), map[*target]time.Time{}
	for _, target := range t.targets {
		if target.nature.healthy() && !target.needs(fullNode) {
			deadlines[target] = began.Add(t.timeFor(target))
		}
	}
	for ; len(deadlines) > 0; t.wait(5 * time.Second) {
		for target, deadline := range deadlines {
			key, allowed := target.scan.Key, t.timeFor(target)
			// A flaky key can be parked again by each failure of its own.
			lastParking := began.Add(allowed + (flakyFailures+1)*longestParking)
			switch state, result := t.process.State(key), t.resultOf(key); {
			case result.revision == target.scan.Revision && (target.scan.Every == 0 || result.at.After(began)):
				delete(deadlines, target)
			case state.Stage == runner.GivenUp && state.Due.Before(lastParking) && state.Due.Add(allowed).After(deadline):
				deadlines[target] = state.Due.Add(allowed)
			case time.Now().After(deadline):
				t.locked(func() { t.broke(scannedInTime, key, "it is %s %s: %s", state.Stage, state.Reason, state.Message) })
				return
			}
		}
	}
}

// timeFor is how long a healthy target may go unscanned once nothing is in its way.
func (t *trial) timeFor(healthy *target) time.Duration {
	allowed := recovery
	for _, other := range t.targets {
		if other.nature == unpullable && other.scan.Priority > healthy.scan.Priority {
			allowed += slotTimeUntilParked / time.Duration(t.config.Limiter.Max)
		}
	}
	return allowed
}

func (t *trial) awaitTidyCluster() {
	left := func() (names []string) {
		for _, job := range simcluster.List[*batchv1.Job](t.Cluster) {
			names = append(names, "Job "+job.Name)
		}
		for _, secret := range simcluster.List[*corev1.Secret](t.Cluster) {
			names = append(names, "Secret "+secret.Name)
		}
		for _, pod := range simcluster.List[*corev1.Pod](t.Cluster) {
			names = append(names, "pod "+pod.Name)
		}
		return names
	}
	limit := tidying
	if t.has(unstorable) {
		limit += longestStoreOutage // if only such results are left, they look like one
	}
	if !t.waitFor(limit, func() bool { return t.tally().Left == 0 && len(left()) == 0 && !t.process.Summary().UnderWay }) {
		names, summary := left(), t.process.Summary()
		t.locked(func() {
			t.broke(nothingLeft, "", "%v; work is under way: %t, %v", names, summary.UnderWay, summary.Stages)
		})
	}
}
