package tolerations_test

import (
	"fmt"

	"github.com/scanjob/scanjob/tolerations"
)

func ExampleParse() {
	list, err := tolerations.Parse("pool=scans:NoSchedule, nvidia.com/gpu")
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, t := range list {
		fmt.Printf("%s %s %q %q\n", t.Key, t.Operator, t.Value, t.Effect)
	}

	_, err = tolerations.Parse(`[{"key": "pool", "efect": "NoSchedule"}]`)
	fmt.Println(err)
	// Output:
	// pool Equal "scans" "NoSchedule"
	// nvidia.com/gpu Exists "" ""
	// tolerations[0].efect: unknown key; the nearest known one is "effect" (line 1)
}
