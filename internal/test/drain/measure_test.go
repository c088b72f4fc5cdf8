package main

import (
	"encoding/xml"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/scanjob/scanjob/internal/test/slotlog"
)

func TestTableAndPictureShowTheRowsThatRan(t *testing.T) {
	scan := func(name string, created, ended int64) slotlog.Scan {
		at := func(second int64) slotlog.Moment {
			return slotlog.Moment{Time: time.Unix(second, 0), Revision: uint64(second)}
		}
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "scan-" + name + "-hash"}}
		return slotlog.Scan{Job: job, Created: at(created), Ended: at(ended), Succeeded: !isOfBadTarget(job.Name)}
	}
	trial := func(bad int, scans ...slotlog.Scan) result {
		var counted requests
		counted.writes.Store(2 * int64(len(scans)))
		r, err := measure(workload{scans: 2, bad: bad, slots: 1, cutoff: 20 * time.Second}, scans, &counted)
		require.NoError(t, err)
		return r
	}
	clean := func(took int64) result { return trial(0, scan("a", 100, 101), scan("b", 102, 100+took)) }
	behind := []slotlog.Scan{scan("bad-0", 100, 104), scan("a", 105, 107), scan("b", 109, 110)}

	rows, err := chooseRows("library,1s:pull", "none,pull,secret")
	require.NoError(t, err)
	rows[0].trials = []result{clean(4)}
	rows[1].trials = []result{clean(9), clean(3), clean(5)}
	rows[2].trials = []result{trial(1, behind...)}
	rows[4].trials = []result{trial(1, behind[:2]...)}

	assert.Equal(t, tableHead+
		"| None | the limit | 1 | 4.0 s | 1.00 | 1.00 | 1 | 1.00 s | - | 2.00 | 0 |\n"+
		"| None | scanjob | 3 | 5.0 s | 1.00 | 1.25 | 1 | 1.00 s | - | 2.00 | 0 |\n"+
		"| Cannot be pulled | scanjob | 1 | 10.0 s | 2.00 | 2.50 | 1 | 2.00 s | 4.00 s | 2.00 | 0 |\n"+
		"| Cannot be pulled | list and count, 1 s retry | 1 | cut off at 20 s, with 1 of 2 done | - | over 5.00 | 1 | - | 4.00 s | 2.00 | 0 |\n",
		table(rows))
	assert.Equal(t, []step{{0, 1}, {4 * time.Second, 0}, {5 * time.Second, 1}}, steps(behind, time.Unix(100, 0), 6*time.Second))

	drawn := picture(finished(rows))
	assert.NoError(t, xml.Unmarshal([]byte(drawn), new(struct{})))
	assert.Contains(t, drawn, "1 targets that cannot be pulled")
	assert.NotContains(t, drawn, "Secret")
	assert.NotContains(t, drawn, "%!")
}

func TestFlagsChooseTheTrials(t *testing.T) {
	cases := map[string]struct{ ways, faults, want, wantErr string }{
		"the limit runs unasked, and only clean": {ways: "library", faults: "pull", want: "[limit:none library:pull limit:none library:pull]"},
		"a slow way runs once, behind its own fault": {
			ways: "30s:never,library,limit", faults: "none", want: "[limit:none library:none 30s:never limit:none library:none]",
		},
		"a row with its own workload brings its clean run": {
			ways: "library", faults: "podquota", want: "[library:max2 library:podquota library:max2 library:podquota]",
		},
		"unknown way":            {ways: "fast", faults: "none", wantErr: `no way "fast"`},
		"unknown fault":          {ways: "limit", faults: "oom", wantErr: `no fault "oom"`},
		"unknown fault of a way": {ways: "1s:oom", faults: "none", wantErr: `no fault "oom"`},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			rows, err := chooseRows(tc.ways, tc.faults)
			if tc.wantErr != "" {
				require.ErrorContains(t, err, tc.wantErr)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, tc.want, fmt.Sprint(trialOrder(rows, 2)))
		})
	}
}

func TestEveryBadTargetMustShowTheFault(t *testing.T) {
	f := fault{eventReason: "Failed", eventText: "secret"}
	event := func(pod, message string) corev1.Event {
		return corev1.Event{Reason: "Failed", Message: message, InvolvedObject: corev1.ObjectReference{Name: pod}}
	}
	events := []corev1.Event{event("scan-bad-0-x", "no secret"), event("scan-bad-1-x", "no image"), event("scan-bad-10-x", "no secret")}
	assert.NoError(t, f.confirm(events, 1))
	assert.ErrorContains(t, f.confirm(events, 2), "bad-1")
}
