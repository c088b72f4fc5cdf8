package jobspec_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"sigs.k8s.io/yaml"

	"github.com/scanjob/scanjob/jobspec"
	"github.com/scanjob/scanjob/placement"
	pt "github.com/scanjob/scanjob/placement/placementtest"
)

type reportedCase struct {
	Source    string
	Target    placement.Target
	Placement placement.Config
	Nodes     []*corev1.Node
	Want      struct {
		Outcome                           []placement.Outcome
		LandsOn, TolerationKeysOnly, Says []string
	}
}

func TestReportedCases(t *testing.T) {
	files, err := filepath.Glob("testdata/reported/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			data, err := os.ReadFile(file)
			require.NoError(t, err)
			var c reportedCase
			require.NoError(t, yaml.UnmarshalStrict(data, &c))
			cfg := configFor(c.Target.Mode)
			cfg.Placement = c.Placement

			job, d, err := jobspec.Plan(c.Target, c.Nodes, cfg)
			require.NoError(t, err)
			require.Contains(t, c.Want.Outcome, d.Outcome, d.Message)
			for _, word := range c.Want.Says {
				assert.Contains(t, strings.ToLower(string(d.Reason)+" "+d.Message), strings.ToLower(word))
			}
			if d.Outcome != placement.Place {
				assert.Nil(t, job)
				return
			}
			landsOn := pt.LandsOn(job, c.Nodes)
			assert.NotEmpty(t, landsOn)
			assert.Subset(t, c.Want.LandsOn, landsOn)
			assert.Empty(t, apivalidation.ValidateObjectMeta(&job.ObjectMeta, true, apivalidation.NameIsDNSLabel, nil))
			for _, toleration := range job.Spec.Template.Spec.Tolerations {
				if c.Want.TolerationKeysOnly != nil {
					assert.Contains(t, c.Want.TolerationKeysOnly, toleration.Key)
				}
			}
		})
	}
}
