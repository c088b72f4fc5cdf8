package main

import (
	"slices"
	"sync"
)

// stage is how far a target has come.
type stage string

const (
	pending stage = "pending" // queued, running or backing off
	scanned stage = "scanned"
	waiting stage = "waiting" // it cannot be placed now
	skipped stage = "skipped" // it cannot be placed at all
	failed  stage = "failed"  // the operator has given up for now
	gone    stage = "gone"    // it is a target no more
)

type state struct {
	stage           stage
	reason, message string
}

// progress holds the state of every target.
type progress struct {
	// changed gets a signal after each change.
	changed chan struct{}

	mu     sync.Mutex
	states map[key]state
}

func newProgress() *progress {
	return &progress{changed: make(chan struct{}, 1), states: map[key]state{}}
}

// expect counts a new target as pending before a worker has come to it.
func (p *progress) expect(k key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.states[k]; !known {
		p.states[k] = state{stage: pending}
	}
}

func (p *progress) get(k key) state {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.states[k]
}

func (p *progress) set(k key, s state) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.stage == gone {
		delete(p.states, k)
	} else {
		p.states[k] = s
	}
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// at returns the targets that are at one of the stages.
func (p *progress) at(stages ...stage) map[key]state {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := map[key]state{}
	for k, s := range p.states {
		if slices.Contains(stages, s.stage) {
			found[k] = s
		}
	}
	return found
}

func (p *progress) counts() map[stage]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := map[stage]int{}
	for _, s := range p.states {
		counts[s.stage]++
	}
	return counts
}
