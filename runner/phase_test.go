package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/scanjob/scanjob/lifecycle"
)

func TestNextPhase(t *testing.T) {
	now := time.Now()
	status := func(phase lifecycle.Phase, action lifecycle.Action) lifecycle.Status {
		return lifecycle.Status{Phase: phase, Action: action}
	}
	var (
		goesOn    = status(lifecycle.Running, lifecycle.Wait)
		hasResult = status(lifecycle.Succeeded, lifecycle.Collect)
		isStored  = status(lifecycle.Succeeded, lifecycle.Delete)
		mayStay   = status(lifecycle.Failed, lifecycle.Wait)
		isStuck   = status(lifecycle.Stuck, lifecycle.Delete)
	)
	cases := map[string]struct {
		from phase
		situation
		want phase
	}{
		"a new Job runs":                    {awaited, situation{status: goesOn}, running},
		"its set-up comes first":            {awaited, situation{status: goesOn, needsSetUp: true}, settingUp},
		"even if it has ended":              {awaited, situation{status: hasResult, needsSetUp: true, outcome: Succeeded, proven: true}, settingUp},
		"a result is collected":             {running, situation{status: hasResult, outcome: Succeeded, proven: true}, collecting},
		"but not on a cache's word":         {running, situation{status: hasResult, outcome: Succeeded}, confirming},
		"nor is a stall believed":           {running, situation{status: isStuck, outcome: Failed}, confirming},
		"a doubt that proves wrong":         {confirming, situation{status: goesOn}, running},
		"a doubt that proves right":         {confirming, situation{status: isStuck, outcome: Failed, proven: true}, reporting},
		"a stored result is reported":       {collecting, situation{status: isStored, outcome: Succeeded, proven: true}, reporting},
		"the hooks are waited for":          {reporting, situation{status: isStored, outcome: Succeeded, proven: true, reported: Succeeded, hooksDeadline: now.Add(1)}, reporting},
		"but not for ever":                  {reporting, situation{status: isStored, outcome: Succeeded, proven: true, reported: Succeeded, hooksDeadline: now}, deleting},
		"a new outcome is reported too":     {deleting, situation{status: isStored, outcome: Succeeded, proven: true, reported: Failed}, reporting},
		"a finished Job may be kept":        {reporting, situation{status: mayStay, outcome: Failed, proven: true, reported: Failed}, kept},
		"until the limiter names it":        {kept, situation{status: mayStay, outcome: Failed, proven: true, reported: Failed, surplus: true}, deleting},
		"one that had no room is not kept":  {reporting, situation{status: mayStay, outcome: NoRoom, proven: true, reported: NoRoom}, deleting},
		"nor one that is replaced":          {reporting, situation{status: goesOn, outcome: Replaced, proven: true, reported: Replaced}, deleting},
		"someone else deletes it":           {kept, situation{status: mayStay, outcome: Failed, proven: true, reported: Failed, beingDeleted: true}, deleted},
		"its result is collected even then": {running, situation{status: status(lifecycle.Deleting, lifecycle.Collect), outcome: Succeeded, proven: true, beingDeleted: true}, collecting},
		"a result after a refused delete":   {deleting, situation{status: hasResult, outcome: Succeeded, proven: true, reported: Failed}, collecting},
		"a recovery after a refused delete": {deleting, situation{status: goesOn, reported: GaveWay}, running},
		"a deletion is final":               {deleted, situation{status: hasResult, needsSetUp: true, outcome: Succeeded}, deleted},
	}
	for name, tc := range cases {
		assert.Equal(t, tc.want, nextPhase(tc.from, tc.situation, now), name)
	}
}
