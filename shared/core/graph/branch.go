package graph

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// gaps says what conditions and optional inputs may leave of a step's answer.
type gaps struct {
	// absent means that it may be skipped, and partial that it may run on only some of the rows.
	absent, partial bool
}

func (g gaps) or(other gaps) gaps { return gaps{g.absent || other.absent, g.partial || other.partial} }

func gapsOf(forms []form) (g gaps) {
	for _, f := range forms {
		g = g.or(f.gaps)
	}
	return g
}

// branch checks a step's condition, if it has one, and returns the gaps that it makes.
func (c *compiler) branch(node *Node) (gaps, error) {
	if node.Condition == nil {
		return gaps{}, nil
	}
	read, err := c.checkCondition(node)
	if err != nil {
		return gaps{}, err
	}
	read = slices.DeleteFunc(read, func(f form) bool { return len(f.Shape) == 0 })
	rows := -1
	for i, f := range read {
		if other := slices.IndexFunc(read[:i], func(e form) bool { return !e.Shape[:1].Fits(f.Shape[:1]) }); other >= 0 {
			return gaps{}, atWhen(node.Step).errorf("it is judged per row, so dimension 0 must agree, but %v and %v", read[other], f)
		}
		rows = max(rows, f.Shape[0])
	}
	// With one row, or with scalars alone, the step runs whole or not at all.
	return gaps{absent: true, partial: len(read) > 0 && rows != 1}, nil
}

// checkPartial refuses a model that cannot take just some of the rows. An input of a
// fixed size beside one of any size is no obstacle, since it goes along whole.
func checkPartial(node *Node, version *spec.Version) error {
	var err error
	for i, input := range node.Sources {
		want, _ := tensor.FindInfo(version.Inputs, input.Name)
		if want.HasRows() {
			return nil
		}
		if err == nil && len(want.Shape) > 0 && want.Shape[0] > 1 {
			err = node.atSource(i).errorf("a when may leave only some of the rows, but input %q of %v takes %s; give it -1 as dimension 0",
				want.Name, version, describe(want))
		}
	}
	return err
}

// needsAnInput reports whether a combine is arithmetic on the ensemble's own inputs. Even if all
// of them are optional, stored ensembles promise its result, so a request must bring one.
func needsAnInput(node *Node) bool {
	return (node.Combine == spec.CombineMean || node.Combine == spec.CombineBest) &&
		!slices.ContainsFunc(node.Sources, func(input Input) bool { return input.Source.Step != EnsembleInput })
}

// skippedOutputs names the outputs that an inner ensemble leaves out when it skips a step.
func (c *compiler) skippedOutputs(v *spec.Version) []string {
	if v.Ensemble == nil || !slices.ContainsFunc(v.Outputs, func(info tensor.Info) bool { return info.Optional }) {
		return nil
	}
	if _, known := c.skipped[v]; !known {
		c.skipped[v] = nil
		// A broken one is reported when it is checked itself.
		if inner, err := compile(v, c.lookup, c.skipped); err == nil {
			c.skipped[v] = inner.absentOutputs
		}
	}
	return c.skipped[v]
}
