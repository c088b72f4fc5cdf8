// Package quota reads the API server's refusals for a ResourceQuota, which have
// no status reason of their own.
package quota

import "regexp"

var (
	refusal = regexp.MustCompile(`(exceeded|status unknown for) quota.*`)
	name    = regexp.MustCompile(`^[a-z ]+ quota: ([^,\s]+)`)
	usage   = regexp.MustCompile(`, used: \S*,`)
)

// Refused reports whether message says that a quota is used up or not yet counted.
// Both pass with time. A quota's "must specify" does not, so it is no such refusal.
func Refused(message string) bool { return refusal.MatchString(message) }

// Words returns the part of a refusal that stays the same from one try to the next:
// the quota, the request and the limit, without the refused object's name or the
// current usage. It is empty unless Refused is true.
func Words(message string) string { return usage.ReplaceAllString(refusal.FindString(message), ",") }

// Name returns the name of the quota in a refusal, or "" if there is none.
func Name(message string) string {
	if match := name.FindStringSubmatch(Words(message)); match != nil {
		return match[1]
	}
	return ""
}
