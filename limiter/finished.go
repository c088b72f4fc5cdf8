package limiter

import (
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A shelf is the budget that a Job counts against once it needs no slot.
type shelf uint8

const (
	noShelf          shelf = iota
	uncollectedShelf       // its result is not yet stored
	keptShelf              // it needs nothing more, and the host keeps it for a while
	unwantedShelf          // it is kept, and its name is needed for a new scan
)

// finished holds the two budgets for finished Jobs.
type finished[K comparable] struct {
	uncollected    int
	kept, unwanted ranking[*job[K]] // oldest first
	// grew says that Surplus may have a name that the host has not been told of.
	grew bool
}

// shelfFor says where a Job that has a seat belongs. nameWanted says that a key is due, and needs its name.
func (j *job[K]) shelfFor(nameWanted bool) shelf {
	switch {
	case j.uncollected:
		return uncollectedShelf
	case !j.kept, j.deleting, j.presence == unseen:
		return noShelf
	case nameWanted:
		return unwantedShelf
	}
	return keptShelf
}

func (f *finished[K]) shelve(j *job[K], to shelf) {
	if j.shelf == to {
		return
	}
	switch j.shelf {
	case uncollectedShelf:
		f.uncollected--
	case keptShelf:
		f.kept.drop(j)
	case unwantedShelf:
		f.unwanted.drop(j)
	case noShelf:
	}
	j.shelf = to
	switch to {
	case uncollectedShelf:
		f.uncollected++
	case keptShelf:
		f.kept.put(j)
		f.grew = true
	case unwantedShelf:
		f.unwanted.put(j)
		f.grew = true
	case noShelf:
	}
}

func (f *finished[K]) overBudget(cfg *Config) int { return max(len(f.kept)-cfg.MaxKept, 0) }

func (f *finished[K]) surplus(cfg *Config) int { return len(f.unwanted) + f.overBudget(cfg) }

// Surplus names the kept Jobs that the host should delete ahead of their time:
// those whose key is due and has asked for a new scan, then the oldest beyond
// MaxKept. A kept Job is one last reported as Succeeded or Failed with the
// action Wait, so none has a result to collect.
//
// Each Job has only its namespace, name and UID, which is what a delete with
// lifecycle.DeleteOptions needs. It is named until the handler shows its
// deletion. WithSurplusWake says when to call.
func (l *Limiter[K]) Surplus() []*batchv1.Job {
	l.lock()
	defer l.unlock()
	f := &l.finished
	return appendOldest(appendOldest(nil, &f.unwanted, len(f.unwanted)), &f.kept, f.overBudget(&l.cfg))
}

func appendOldest[K comparable](names []*batchv1.Job, from *ranking[*job[K]], n int) []*batchv1.Job {
	oldest := make([]*job[K], n)
	for i := range oldest {
		oldest[i] = (*from)[0]
		from.drop(oldest[i])
	}
	for _, j := range oldest {
		from.put(j)
		names = append(names, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: j.Namespace, Name: j.Name, UID: j.uid}})
	}
	return names
}
