package limiter

import (
	"cmp"
	"slices"
	"time"
)

// maxProbeGap ends the doubling of the time between probes.
const maxProbeGap = 2 * time.Minute

// probing is the state of the probes. It is zero unless the fault is shared.
//
// After each gap the best candidate is chosen and woken. Once it is admitted it is
// the probe, until its Job ends. If it does not ask in time, the next is chosen.
type probing[K comparable] struct {
	turns  map[string]uint64 // when each group last had a key chosen; nil until probing has begun
	probes int               // admitted so far
	// lastStart and lastEnd are of the last probe, or else when the fault was noticed.
	lastStart, lastEnd time.Time

	chosen      *record[K] // the key that the next free slot is for
	chosenAt    time.Time
	noCandidate bool // the last search found none, and no key has become one since

	probe     *attempt[K] // the one under way
	probeName jobName
}

// noteCandidate must follow every change that could make r the next probe. Until one does,
// a search that found none is not repeated.
func (l *Limiter[K]) noteCandidate(r *record[K]) {
	if l.shared.noCandidate && r != nil && l.couldProbe(r) {
		l.shared.noCandidate = false
	}
}

// withdraw ends r's turn, if it has been chosen.
func (p *probing[K]) withdraw(r *record[K]) {
	if p.chosen == r {
		p.chosen = nil
	}
}

// notSent keeps a probe whose create was never sent from doubling the gap.
func (p *probing[K]) notSent(a *attempt[K]) {
	if p.probe == a {
		p.probes--
	}
}

func (l *Limiter[K]) chosenWaiter() *waiter[K] {
	if l.shared.chosen == nil {
		return nil
	}
	return l.queue.waiters[l.shared.chosen.key]
}

// updateProbe notices that a probe has ended, and chooses the next when it is time.
func (l *Limiter[K]) updateProbe() {
	f := &l.shared
	if !f.active() {
		f.probing = probing[K]{}
		return
	}
	if f.turns == nil {
		f.turns, f.lastStart, f.lastEnd = map[string]uint64{}, l.now, l.now
		for _, w := range slices.Clone(l.queue.offers) {
			if w.class.tier() == retries {
				l.queue.backInLine(w)
			}
		}
	}
	if f.probe != nil && !l.probeUnderWay() {
		f.probe, f.lastEnd = nil, l.now
	}
	if f.chosen != nil && l.reached(l.probeDeadline()) {
		f.chosen.setbacks++ // so that it does not come first again at once
		f.chosen = nil
	}
	if f.chosen == nil && l.reached(l.probeDeadline()) {
		l.chooseProbe()
	}
}

// chooseProbe reads every record, once for each key that it chooses. Groups take turns.
func (l *Limiter[K]) chooseProbe() {
	f := &l.shared
	var (
		best     *record[K]
		bestTurn uint64
	)
	for _, r := range l.records {
		if turn := f.turns[r.group]; (best == nil || turn < bestTurn || turn == bestTurn && r.probesBefore(best)) && l.couldProbe(r) {
			best, bestTurn = r, turn
		}
	}
	f.chosen, f.chosenAt, f.noCandidate = best, l.now, best == nil
	if best == nil {
		return
	}
	f.turns[best.group] = l.nextSerial()
	if w := l.chosenWaiter(); w == nil && best.isHeld() || w != nil && !w.inLine() {
		l.wakes = append(l.wakes, best.key)
	}
}

// probesBefore puts the key with the fewest setbacks first, then the highest priority, and then
// the key that failed last: its failure is the likeliest to have been the shared fault's.
func (r *record[K]) probesBefore(other *record[K]) bool {
	return cmp.Or(cmp.Compare(r.setbacks, other.setbacks), cmp.Compare(other.priority, r.priority), cmp.Compare(other.lastSetback, r.lastSetback)) < 0
}

// couldProbe reports whether r's key is a retry that awaits its wake, has just had it, or is in the queue.
func (l *Limiter[K]) couldProbe(r *record[K]) bool {
	if r.setbacks == 0 || r.isHeld() {
		return r.setbacks > 0 && r.wake
	}
	if w := l.queue.waiters[r.key]; w != nil {
		return w.class.tier() == retries
	}
	return r.justWoken && l.now.Sub(r.lastHeard) < l.cfg.OfferTimeout.Duration
}

// probeUnderWay reports whether the probe holds a slot, or has a result that waits to be stored.
func (l *Limiter[K]) probeUnderWay() bool {
	a, entry := l.shared.probe, l.names[l.shared.probeName]
	return entry != nil && (entry.reservation != nil && entry.reservation.attempt == a ||
		entry.job != nil && entry.job.attempt == a && (entry.job.holdsSlot() || entry.job.report == toCollect))
}

// probeDeadline is when the next probe may be chosen. Once one is, it is when that key is
// passed over, because it does not ask or because one of its pools stays full.
func (l *Limiter[K]) probeDeadline() time.Time {
	f, w := &l.shared, l.chosenWaiter()
	switch {
	case !f.active(), f.probe != nil, f.noCandidate:
	case f.chosen == nil:
		// While first tries wait, the gap runs from the end of the last probe, or slow
		// probes would never leave them its slot.
		from := f.lastStart
		if l.queue.inLine[firstTry]+len(l.queue.offers) > 0 {
			from = f.lastEnd
		}
		return from.Add(doubled(l.cfg.Backoff.Duration, f.probes, max(maxProbeGap, l.cfg.Backoff.Duration)))
	case w == nil || !w.inLine() && !w.offered:
		return f.chosenAt.Add(l.cfg.OfferTimeout.Duration)
	case w.inLine() && l.queue.firstFull(w.pools) != nil:
		return f.chosenAt.Add(maxProbeGap)
	}
	return time.Time{}
}
