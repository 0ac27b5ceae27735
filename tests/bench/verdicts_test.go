//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
)

// goal is a bound on the ratio of a figure of jetinfer's to that of the best of some other rows.
type goal struct {
	work string
	// what names jetinfer's rows, as for inLayouts.
	what string
	// against names the other rows. A name with %s is filled in with the layout.
	against []string
	// One of the bounds is set. With atMost, lower is better.
	atLeast, atMost float64
}

// verdicts are the rows of the final table.
type verdicts [][]string

func (v *verdicts) judge(g goal, measured scores) {
	bound := fmt.Sprintf("at least %g×", g.atLeast)
	if g.atMost > 0 {
		bound = fmt.Sprintf("at most %g×", g.atMost)
	}
	var rivals, results []string
	for _, layout := range layouts() {
		rival := g.best(measured, layout)
		ours, ok := measured[on(g.what, layout)]
		if !ok || rival == "" {
			results = append(results, "not measured")
			continue
		}
		ratio, outcome := ours/measured[rival], "**missed**"
		if ratio >= g.atLeast && (g.atMost == 0 || ratio <= g.atMost) {
			outcome = "met"
		}
		rivals, results = append(rivals, rival), append(results, fmt.Sprintf("%.2f×, %s", ratio, outcome))
	}
	if len(rivals) == 0 {
		rivals = []string{strings.ReplaceAll(strings.Join(g.against, ", "), "%s", "jetinfer")}
	}
	*v = append(*v, append([]string{g.work, strings.Join(slices.Compact(rivals), "; "), bound}, results...))
}

func (g goal) best(measured scores, layout string) (best string) {
	for _, name := range g.against {
		name = strings.ReplaceAll(name, "%s", layout)
		if score, ok := measured[name]; ok && (best == "" || (score < measured[best]) == (g.atMost > 0)) {
			best = name
		}
	}
	return best
}

func (v *verdicts) print() {
	fmt.Println("\n### Targets")
	printTable([]string{"Work", "Against", "Target", "`up`", "Separate processes"}, *v)
}
