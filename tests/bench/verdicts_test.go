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
	// separate, if set, takes the bound's place for separate processes.
	separate float64
}

// reportOnly, as goal.separate, sets no bound.
const reportOnly = -1

// verdict gives a layout's ratio with its bound.
func (g goal) verdict(layout string, ratio float64) string {
	bound := max(g.atLeast, g.atMost)
	if layout == separateLayout && g.separate != 0 {
		bound = g.separate
	}
	relation, met := "at least", ratio >= bound
	if g.atMost > 0 {
		relation, met = "at most", ratio <= bound
	}
	switch {
	case bound == reportOnly:
		return fmt.Sprintf("%.2f×", ratio)
	case met:
		return fmt.Sprintf("%.2f×, met (%s %g×)", ratio, relation, bound)
	default:
		return fmt.Sprintf("%.2f×, **missed** (%s %g×)", ratio, relation, bound)
	}
}

// verdicts are the rows of the final table.
type verdicts [][]string

func (v *verdicts) judge(g goal, measured scores) {
	var rivals, results []string
	for _, layout := range layouts() {
		rival := g.best(measured, layout)
		ours, ok := measured[on(g.what, layout)]
		if !ok || rival == "" {
			results = append(results, "not measured")
			continue
		}
		rivals, results = append(rivals, rival), append(results, g.verdict(layout, ours/measured[rival]))
	}
	if len(rivals) == 0 {
		rivals = []string{strings.ReplaceAll(strings.Join(g.against, ", "), "%s", "jetinfer")}
	}
	*v = append(*v, append([]string{g.work, strings.Join(slices.Compact(rivals), "; ")}, results...))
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
	printTable([]string{"Work", "Against", "`up`", "Separate processes"}, *v)
}
