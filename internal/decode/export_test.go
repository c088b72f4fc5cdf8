package decode

import "fmt"

// Limits gives the limits in the manual's words and order.
func Limits() []string {
	return []string{
		fmt.Sprintf("%d MiB", maxConfigBytes/mib),
		fmt.Sprintf("%d GiB", maxJSONBytes>>30),
		fmt.Sprintf("%d GiB", maxYAMLBytes>>30),
		fmt.Sprintf("%d MiB", maxTreeBytes/mib),
		fmt.Sprintf("%d MiB", maxItemBytes/mib),
		fmt.Sprint(maxItemValues),
		fmt.Sprintf("%d levels", maxDepth),
		fmt.Sprintf("%d MiB and %d times the input's size", aliasAllowance/mib, aliasPerByte),
	}
}
