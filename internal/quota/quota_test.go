package quota

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRefusals(t *testing.T) {
	for message, words := range map[string]string{
		`jobs.batch "a" is forbidden: exceeded quota: q, requested: count/jobs.batch=1, used: count/jobs.batch=2, limited: count/jobs.batch=2`: "exceeded quota: q, requested: count/jobs.batch=1, limited: count/jobs.batch=2",
		`pods "a" is forbidden: exceeded quota: q, requested: cpu=1,pods=1, used: cpu=1500m,pods=2, limited: cpu=2,pods=2`:                     "exceeded quota: q, requested: cpu=1,pods=1, limited: cpu=2,pods=2",
		`pods "a" is forbidden: status unknown for quota: q, resources: pods`:                                                                  "status unknown for quota: q, resources: pods",

		`pods "a" is forbidden: failed quota: q: must specify limits.cpu for: scanner`: "",
		`insufficient quota to match these scopes: [{PriorityClass In [high]}]`:        "",
		`write /tmp/layer: disk quota exceeded`:                                        "",
	} {
		assert.Equal(t, words != "", Refused(message), message)
		assert.Equal(t, words, Words(message))
		assert.Equal(t, words != "", Name(message) == "q", message)
	}
}
