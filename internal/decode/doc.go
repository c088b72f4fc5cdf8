// Package decode reads YAML and JSON, as people and their tools write them,
// into Go structs by their JSON tags. [Config] refuses unknown keys; [Object],
// which serves cluster dumps, passes over them.
//
// # What is forgiven
//
//   - UTF-8 or UTF-16, with or without a byte order mark, and any line end.
//   - Comments, "---" markers, anchors, merge keys and an indented block.
//   - In JSON, comments of all three kinds and a comma after the last member.
//   - Field names, Kubernetes enumerations and the standard resource names in
//     any letter case. Other map keys keep their case.
//   - Quoted numbers and booleans, and whole numbers written as 3.0 or 1e+06.
//     Null leaves a field unset, and so does "" where no string is wanted.
//   - Durations as 90s, 1h30m, 7d, 1d12h, 2w or a number of seconds.
//   - A bare true, no, 1.10 or 010 where a string is wanted stays that text.
//   - In a config, a list of tolerations in any form that [Tolerations] reads.
//
// # What is refused
//
// One error names every bad field, with its path and line: a key given twice
// in any letter case, a value of the wrong type or out of range, a fraction for
// a count, and a number such as 010 that may be octal or decimal. In a config,
// so are an unknown key, a misspelt enumeration and a second document.
//
// # Limits
//
//	a config                        4 MiB
//	a JSON stream                   16 GiB, read item by item
//	one item of a list              64 MiB; in JSON, 2,000,000 keys and values
//	one YAML document or item       64 MiB, and 1,000,000 entries of lists and maps,
//	                                counted by their marks, even inside strings
//	YAML comments                   1,000,000 lines
//	YAML anchors and aliases        1,000,000 keys and values
//	nesting                         200 levels
//	what aliases add                4 MiB and four times the input's size,
//	                                at 16 bytes a value plus its text
//	bad fields named in one error   100; the rest are counted
package decode

const (
	mib = 1 << 20

	// MaxConfigBytes is the size of the largest config.
	MaxConfigBytes = 4 * mib
	// MaxJSONBytes is the size of the largest JSON stream.
	MaxJSONBytes int64 = 16 << 30

	maxItemBytes  = 64 * mib
	maxItemValues = 2_000_000
	maxDepth      = 200
	maxProblems   = 100

	maxYAMLEntries       = 1_000_000
	maxTagDirectiveBytes = 128

	aliasAllowance = 4 * mib
	aliasPerByte   = 4
	aliasValueCost = 16
)
