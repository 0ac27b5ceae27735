//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"strings"
)

// graph is an ensemble from `x` to `y`. Its result is the source `last`.
type graph struct {
	name, model string
	steps       []string
	last        string
	// row is the shape of one row of x, which is four numbers by default.
	row string
}

func (g *graph) call(step, model string) {
	g.steps = append(g.steps, fmt.Sprintf("%s: {model: %s, inputs: {x: %s}}", step, model, g.last))
	g.last = step + ".y"
}

// average calls a model several times in parallel, and takes the mean.
func (g *graph) average(model string, times int) {
	source, members := g.last, make([]string, times)
	for i := range members {
		g.last = source
		g.call(fmt.Sprint("m", i), model)
		members[i] = g.last
	}
	g.steps = append(g.steps, fmt.Sprintf("mean: {combine: mean, of: [%s]}", strings.Join(members, ", ")))
	g.last = "mean.output"
}

func (g *graph) yaml() string {
	return fmt.Sprintf("inputs: [{name: x, datatype: FP32, shape: [-1, %s]}]\nsteps:\n  %s\noutputs: [{name: y, from: %s}]\n",
		cmp.Or(g.row, "4"), strings.Join(g.steps, "\n  "), g.last)
}

// chainOf returns the model.yaml of an ensemble that calls the models one after the other.
func chainOf(row string, models ...string) string {
	g := graph{row: row, last: "x"}
	for i, model := range models {
		g.call(fmt.Sprint("s", i), model)
	}
	return g.yaml()
}
