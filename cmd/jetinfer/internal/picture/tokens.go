package picture

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// shownKeys is how many of a model's keys get a line.
const shownKeys = 5

// tokens has a line for each model that reads or writes tokens, and below it one for each key that has used it most.
func (m Mesh) tokens() string {
	t := table{{"TOKENS", "IN", "OUT", "IN/S", "OUT/S", "OUT/S A STREAM", "FIRST P50", "FIRST P99"}}
	for _, q := range m.Queues {
		load := q.Tokens
		if load == nil {
			continue
		}
		var input, output int64
		var keys table
		for i, key := range load.Keys {
			input, output = input+key.Input, output+key.Output
			if i < shownKeys && (key.Key != "" || len(load.Keys) > 1) {
				keys = append(keys, []string{"  " + cmp.Or(key.Key, "(no key)"), strconv.FormatInt(key.Input, 10), strconv.FormatInt(key.Output, 10), "", "", "", "", ""})
			}
		}
		if more := len(load.Keys) - shownKeys; more > 0 {
			keys = append(keys, []string{fmt.Sprintf("  and %d more keys", more), "", "", "", "", "", "", ""})
		}
		speed := none
		if load.StreamRate > 0 {
			speed = number(load.StreamRate)
		}
		counts := []string{strconv.FormatInt(input, 10), strconv.FormatInt(output, 10), number(load.InputRate), number(load.OutputRate)}
		if len(load.Keys) == 0 { // The model streams, but does not count.
			counts = []string{none, none, none, none}
		}
		t = append(t, slices.Concat([]string{q.Model}, counts, []string{speed, milliseconds(load.FirstTokenP50MS), milliseconds(load.FirstTokenP99MS)}))
		t = append(t, keys...)
	}
	if len(t) == 1 {
		return ""
	}
	return t.String()
}
