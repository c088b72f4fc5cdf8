package runner

import (
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/scanjob/scanjob/internal/text"
	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/placement"
)

// anyNode stands for every node among the names that a scan depends on. No node has this name.
const anyNode = "*"

// A plan is a scan's Job, or the decision or error that says why it has none.
type plan struct {
	scan     *Scan
	target   placement.Target // with what its earlier tries have shown
	memory   map[string]memorySize
	job      *batchv1.Job
	decision placement.Decision
	err      error
}

// place is what a waiting scan keeps of its plan: enough to ask for a slot.
type place struct {
	name types.NamespacedName
	node string
	// These say that it has waited for room, and probably has none or has some.
	spare, roomFreed bool
}

// plan returns s's Job for target, or nil and a decision that says why there is none.
func (s *Scan) plan(target placement.Target, nodes []*corev1.Node) (*batchv1.Job, placement.Decision, error) {
	switch {
	case s.Job == nil:
		spec := s.Spec
		spec.PackImage = "" // it is packed after Prepare, and without its sidecars
		return jobspec.Plan(target, nodes, spec)
	case s.runsAsItIs():
		return s.Job.DeepCopy(), placement.Decision{Outcome: placement.Place}, nil
	}
	d, err := placement.Decide(target, nodes, &s.Job.Spec.Template.Spec, s.Spec.Placement)
	if err != nil || d.Outcome != placement.Place {
		return nil, d, err
	}
	job, err := jobspec.Apply(s.Job, d)
	return job, d, err
}

// nodeNames returns the nodes that planning s reads.
func (s *Scan) nodeNames() []string {
	if s.runsAsItIs() || s.Target.Mode == placement.OnNode || s.Target.Mode == placement.ImageLocal && !s.Spec.Placement.PullFallback {
		return s.possiblePins()
	}
	return []string{anyNode}
}

// possiblePins returns the nodes that placement may pin s to.
func (s *Scan) possiblePins() []string {
	names := sets.New[string]()
	switch s.Target.Mode {
	case placement.OnNode:
		names.Insert(s.Target.Node)
	case placement.ImageLocal:
		for _, pod := range s.Target.Pods {
			if pod != nil && pod.Spec.NodeName != "" {
				names.Insert(pod.Spec.NodeName)
			}
		}
	default:
	}
	return sets.List(names)
}

// plan plans e's scan against the cached nodes and sets e.place. It returns nil if
// the scan cannot be placed or is no longer wanted. It releases the lock while it works.
func (l *loop) plan(e *entry) *plan {
	past := ptr.Deref(e.setbacks, setbacks{})
	p := &plan{scan: e.scan, target: e.scan.Target, memory: maps.Clone(past.memory)}
	avoid, failedOn := slices.Clip(p.target.Avoid), l.limiter.History(e.id).Avoid
	if past.refusedOn != "" {
		avoid = append(avoid, past.refusedOn)
	}
	p.target.Avoid = slices.Concat(avoid, failedOn)
	if p.scan.Spec.Placement.PullFallback { // otherwise they would only be avoided for good
		p.target.Uncached = slices.Concat(p.target.Uncached, past.uncached)
	}
	p.target.TriedNamespaces = slices.Concat(p.target.TriedNamespaces, past.triedNamespaces)
	p.target.CopyPullSecrets = p.target.CopyPullSecrets || l.cfg.CopyPullSecrets
	revision, names := e.revision, p.scan.nodeNames()
	// These come first, so that a change during planning leads to another plan.
	l.watchNodes(e, names...)
	e.planned, e.place = true, nil

	stillWanted := func() bool {
		return l.ctx.Err() == nil && !e.forgotten && e.revision == revision && e.phase(time.Now()) == due
	}
	l.decideUnlocked(p, names)
	// Once it has failed on every holder, they take turns: the oldest failure is dropped.
	for len(failedOn) > 1 && slices.Contains(failedOn[1:], p.decision.Node) {
		failedOn = failedOn[1:]
		p.target.Avoid = slices.Concat(avoid, failedOn)
		l.decideUnlocked(p, names)
	}
	if stillWanted() && l.ruleOutFullNodes(e, p) {
		l.decideUnlocked(p, names)
	}
	if !stillWanted() {
		e.planned = false
		l.queue.add(e.id)
		return nil
	}
	e.setWarnings(p)
	l.settleRoom(e, p)
	if p.job == nil {
		l.publishUnplaced(e, p)
		return nil
	}

	if p.scan.Job == nil {
		l.claimName(e, p.job)
	}
	node := lifecycle.NodeOf(p.job, nil)
	e.place = &place{name: nameOf(p.job), node: node, spare: e.probablyLacksRoom(node), roomFreed: e.turn() != nil && e.turn().roomLikely}
	if slices.Contains(names, anyNode) {
		// It is planned again at its turn. Until then only the node that it is pinned to matters.
		l.watchNodes(e)
		if node != "" {
			l.watchNodes(e, node)
		}
	}
	return p
}

func (l *loop) decideUnlocked(p *plan, nodeNames []string) {
	l.mu.Unlock()
	defer l.mu.Lock()
	p.job, p.decision, p.err = p.scan.plan(p.target, l.cluster.nodesNamed(nodeNames))
	if p.job != nil {
		applyMemory(&p.job.Spec.Template.Spec, p.memory)
	}
}

func (e *entry) setWarnings(p *plan) {
	e.warnings = nil
	for _, warning := range slices.Concat(p.decision.Warnings, ptr.Deref(e.setbacks, setbacks{}).secretWarnings) {
		e.warnings = append(e.warnings, text.Line(warning, text.MaxMessage))
	}
}

func (l *loop) publishUnplaced(e *entry, p *plan) {
	switch d := &p.decision; {
	case p.err != nil:
		l.publish(e, State{Stage: GivenUp, Reason: ReasonInvalidScan, Message: p.scan.renameFields(p.err).ToAggregate().Error()})
	case d.Outcome == placement.Wait:
		l.publish(e, State{Stage: Waiting, Reason: string(d.Reason), Message: d.Message, Failures: l.limiter.History(e.id).Failures})
	default:
		l.publish(e, State{Stage: Skipped, Reason: string(d.Reason), Message: d.Message})
	}
}

// watchNodes replaces the nodes whose changes have e planned again.
func (l *loop) watchNodes(e *entry, names ...string) {
	for _, name := range e.watched {
		l.watchers[name].Delete(e)
		if len(l.watchers[name]) == 0 {
			delete(l.watchers, name)
		}
	}
	e.watched = names
	for _, name := range names {
		if l.watchers[name] == nil {
			l.watchers[name] = sets.New[*entry]()
		}
		l.watchers[name].Insert(e)
	}
}

// planAgain queues the keys that watch a node.
func (l *loop) planAgain(node string, queue func(id string)) {
	for e := range l.watchers[node] {
		e.planned = false
		queue(e.id)
	}
}
