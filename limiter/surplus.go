package limiter

import (
	"cmp"
	"maps"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Surplus names the Jobs that the host should delete now, though Classify says Wait:
//
//   - kept Jobs whose key is due and has asked for a new scan;
//   - the oldest kept Jobs beyond MaxKept;
//   - stalled Jobs that should give way, one for each waiter that could use the slot;
//   - Jobs whose pod a quota refuses while other scans use it.
//
// A kept Job is one last reported as Succeeded or Failed with the action Wait. No
// Job that is named has a result to collect. A stalled Job may recover, so delete
// it at once. Its key is woken when it is gone, and has no failure counted.
//
// Each Job has only its namespace, name and UID, which is what a delete with
// lifecycle.DeleteOptions needs. It is named until the handler shows its
// deletion. WithSurplusWake says when to call.
func (l *Limiter[K]) Surplus() []*batchv1.Job {
	l.lock()
	defer l.unlock()
	l.dispatch()
	stalled := l.nameStalledJobs()
	for _, j := range stalled {
		j.stall.inSurplus, j.stall.patience = true, l.patience(j, firstTry)
	}
	var names []*batchv1.Job
	for _, j := range slices.Concat(l.oldest(unwantedBudget, len(l.budgets[unwantedBudget])), l.oldest(keptBudget, l.keptOverBudget()), stalled) {
		names = append(names, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: j.Namespace, Name: j.Name, UID: j.uid}})
	}
	return names
}

// A budget is the limit that a Job counts against once it needs no slot.
type budget uint8

const (
	noBudget          budget = iota
	uncollectedBudget        // its result is not yet stored
	keptBudget               // it needs nothing more, and the host keeps it for a while
	unwantedBudget           // it is kept, and its name is needed for a new scan
	budgets
)

// budgetFor says which budget a Job counts against. nameWanted says that a key is due, and needs its name.
func (j *job[K]) budgetFor(nameWanted bool) budget {
	switch {
	case j.report == toCollect:
		return uncollectedBudget
	case j.report != kept, j.presence != present:
		return noBudget
	case nameWanted:
		return unwantedBudget
	}
	return keptBudget
}

func (l *Limiter[K]) setBudget(j *job[K], to budget) {
	if j.budget == to {
		return
	}
	delete(l.budgets[j.budget], j)
	j.budget = to
	if to != noBudget {
		l.budgets[to].Insert(j)
	}
	l.surplusGrew = l.surplusGrew || to == unwantedBudget || to == keptBudget && l.keptOverBudget() > 0
}

func (l *Limiter[K]) keptOverBudget() int { return max(len(l.budgets[keptBudget])-l.cfg.MaxKept, 0) }

func (l *Limiter[K]) oldest(in budget, n int) []*job[K] {
	if n == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Keys(l.budgets[in]), func(a, b *job[K]) int { return cmp.Or(a.since.Compare(b.since), a.compareName(b)) })[:n]
}

// nameStalledJobs decides which Jobs give way, and returns them. It must follow dispatch.
// It is a dry run, like the scheduler's for preemption: it frees each Job's slot in turn,
// names the Job if a waiter that it has no more patience for would get that slot, and at
// the end restores the queue. Its cost grows with the stalled Jobs, and not with the waiters.
func (l *Limiter[K]) nameStalledJobs() (named []*job[K]) {
	q := &l.queue
	var (
		freed  []poolNames
		served []*waiter[K]
	)
	for _, j := range slices.SortedFunc(maps.Keys(l.stalls.jobs), l.compareStalls) {
		leaving, wasNamed := j.outcome == gaveWay, j.stall.named
		j.stall.named = false
		if !leaving && !j.isStalled() {
			continue
		}
		names, before := j.nodeAndGroup().in(j.Namespace), len(served)
		q.addOffers(names, -1) // one offer fewer is room for one more scan
		for c := range classes {
			for l.freeSlots(len(freed)+1) > len(served) && (leaving || l.now.Sub(j.stall.since) >= l.patience(j, c)) {
				w := l.bestIn(c)
				if w == nil {
					break
				}
				q.addOffers(w.poolNames(), +1)
				q.remove(w)
				served = append(served, w)
			}
		}
		switch {
		case leaving:
		case len(served) > before, j.shortage == overQuota:
			j.stall.named, named = true, append(named, j)
			if !wasNamed {
				j.stall.namedAs, l.surplusGrew = l.nextSerial(), true
			}
		default:
			q.addOffers(names, +1)
			continue
		}
		freed = append(freed, names)
	}
	for _, names := range freed {
		q.addOffers(names, +1)
	}
	for _, w := range served {
		q.addOffers(w.poolNames(), -1)
		q.add(w)
	}
	return named
}

// compareStalls puts Jobs that are already leaving or named first, so that no other is
// named for their waiters. Named ones stay in the order of their naming, or the next
// dry run could undo this one. The rest go by the end of their patience.
func (l *Limiter[K]) compareStalls(a, b *job[K]) int {
	stage := func(j *job[K]) int {
		switch {
		case j.outcome == gaveWay:
			return 0
		case j.shortage == overQuota:
			return 1
		case j.stall.named:
			return 2
		}
		return 3
	}
	if a.stall.named && b.stall.named {
		return cmp.Or(cmp.Compare(stage(a), stage(b)), cmp.Compare(a.stall.namedAs, b.stall.namedAs))
	}
	endA, endB := a.stall.since.Add(l.patience(a, firstTry)), b.stall.since.Add(l.patience(b, firstTry))
	return cmp.Or(cmp.Compare(stage(a), stage(b)), endA.Compare(endB), a.compareName(b))
}
