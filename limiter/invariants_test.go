package limiter_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/scanjob/scanjob/lifecycle"
	"github.com/scanjob/scanjob/limiter"
)

// This test makes the calls that the model's reference does not know, in any order. The cap
// must hold, a slot must not idle while a first try could use it, and the rig finds any leak.
func TestAnyOrderOfCallsKeepsTheCapAndLeaksNothing(t *testing.T) {
	podless := podRefusedBy(errors.New("exceeded quota: q"), 0)
	statuses := []lifecycle.Status{
		nodeIsFull, clusterIsFull, podless, afterGrace(nodeIsFull), afterGrace(podless), unpullable, running, failed, failed, keptBad, toCollect, collected,
	}
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			r := newRig(t, limiter.Config{Max: 3, MaxPerNode: 2, MaxUncollected: 2, ParkAfter: 2}, limiter.WithConfirmedAbsence())
			jobs := map[string]*batchv1.Job{}
			remove := func(key string) { r.events.OnDelete(jobs[key]); delete(jobs, key) }
			for range 1500 {
				key := fmt.Sprint("k", random.IntN(14))
				req := request(key, []string{"", "n1", "n2"}[random.IntN(3)])
				req.Spare = random.IntN(4) == 0
				switch job, roll := jobs[key], random.IntN(20); {
				case roll == 0:
					r.pass(time.Duration(random.IntN(40_000)) * time.Millisecond)
				case roll == 1:
					[]func(string){r.MakeDue, r.NotFound, r.NotFound, r.Cancel, r.Forget}[random.IntN(5)](key)
				case roll == 2 && job == nil:
					r.Restore(key, "", limiter.History{Failures: 1, Parked: random.IntN(2) == 0})
				case roll == 2:
					r.Fail(key, "", "")
					r.AdmitOne()
				case roll == 3:
					for _, named := range r.Surplus() {
						remove(named.Name)
					}
				case job != nil && roll < 5:
					r.Adopt(limiter.Request[string]{Key: key, Job: job, Revision: fmt.Sprint(roll)})
				case job != nil && roll < 11:
					remove(key)
				case job != nil:
					r.Report(job, statuses[random.IntN(len(statuses))])
				default:
					before := r.Stats()
					v := r.Acquire(req)
					require.NotEqual(t, limiter.ReasonTooSoon, v.Reason, "nothing is in its way")
					if !v.Admitted {
						continue
					}
					require.Less(t, before.Running+before.Reserved, 3)
					err := []error{nil, nil, nil, errQuota, errForbidden, errTimeout}[random.IntN(6)]
					if err == nil {
						jobs[key] = r.add(r.stored(key, lifecycle.NodeOf(req.Job, nil)))
					}
					r.Created(key, jobs[key], err)
				}
			}
			for i := range 14 {
				r.NotFound(fmt.Sprint("k", i))
			}
		})
	}
}
