// Package graphtest draws random ensembles, and says what they must answer by
// evaluating them one step at a time. It shares no code with the ensemble service.
package graphtest

import (
	"fmt"
	"time"

	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Row is one row of any tensor of a case, all of which are FP32 [-1, 4].
type Row = [4]float32

// Model takes x and gives y.
type Model struct {
	Name string
	// TakesExtra means that it also has the optional input `extra`, which Run gets as nil when it is absent.
	TakesExtra bool
	Run        func(x, extra []Row) (y []Row, ok bool)
}

// Step is a step, with what its When and Model mean.
type Step struct {
	spec.Step
	model Model
	// The condition is reads[0] >= threshold, or else the parameter `on` if asksParameter.
	reads         string
	threshold     float32
	asksParameter bool
}

// Case is an ensemble with the input x, in which each step comes after its sources.
type Case struct {
	Steps []Step
	// From gives the source of each output.
	From map[string]string
}

// Request is a request of a Case.
type Request struct {
	X []Row
	// On is the parameter `on`.
	On bool
	// Outputs is empty for all.
	Outputs []string
}

// Cases draws ensembles of the models. Quorums wait so long that timing does not choose their members.
func Cases(models []Model) *rapid.Generator[Case] {
	return rapid.Custom(func(t *rapid.T) Case {
		c, sources := Case{From: map[string]string{}}, []string{"x"}
		for i := range rapid.IntRange(2, 9).Draw(t, "steps") {
			step, output := drawStep(t, models, sources), ".y"
			step.Name = fmt.Sprint("s", i)
			if step.Model == "" {
				output = "." + spec.CombineOutput
			}
			c.Steps, sources = append(c.Steps, step), append(sources, step.Name+output)
		}
		c.From["last"], c.From["other"] = sources[len(sources)-1], rapid.SampledFrom(sources[1:]).Draw(t, "other")
		return c
	})
}

func drawStep(t *rapid.T, models []Model, sources []string) (step Step) {
	source := rapid.SampledFrom(sources)
	switch rapid.IntRange(0, 5).Draw(t, "condition") {
	case 2, 3:
		step.reads, step.threshold = source.Draw(t, "reads"), float32(rapid.IntRange(-1, 3).Draw(t, "threshold"))
		step.When = fmt.Sprintf("%s[0] >= %v", step.reads, step.threshold)
	case 4:
		step.When, step.asksParameter = "parameters.on == true", true
	}
	if len(sources) < 3 || rapid.Bool().Draw(t, "calls") {
		step.model = rapid.SampledFrom(models).Draw(t, "model")
		step.Model, step.Inputs = step.model.Name, map[string]string{"x": source.Draw(t, "x")}
		if step.model.TakesExtra {
			step.Inputs["extra"] = source.Draw(t, "extra")
		}
		return step
	}
	step.Combine = rapid.SampledFrom([]spec.Combine{spec.CombineMean, spec.CombineVote, spec.CombineBest, spec.CombineFirst}).Draw(t, "combine")
	step.Of = rapid.Permutation(sources).Draw(t, "of")[:rapid.IntRange(2, min(4, len(sources))).Draw(t, "members")]
	if step.Combine == spec.CombineMean && rapid.Bool().Draw(t, "weighted") {
		for range step.Of {
			step.Weights = append(step.Weights, float64(rapid.IntRange(1, 3).Draw(t, "weight")))
		}
	}
	step.Quorum = rapid.IntRange(0, len(step.Of)).Draw(t, "quorum")
	if step.Quorum > 0 {
		step.Wait = time.Hour
	}
	return step
}

// Requests draws requests of up to 7 rows of whole numbers from -3 to 6.
func Requests() *rapid.Generator[Request] {
	row := rapid.Custom(func(t *rapid.T) (row Row) {
		for i := range row {
			row[i] = float32(rapid.IntRange(0, 6).Draw(t, "value"))
		}
		row[0] = rapid.SampledFrom([]float32{0, 1, 2, 3, 4, 5, -1, -2, -3}).Draw(t, "first")
		return row
	})
	return rapid.Custom(func(t *rapid.T) Request {
		rows := rapid.SampledFrom([]int{3, 5, 2, 7, 1, 4, 0}).Draw(t, "rows")
		return Request{
			X: rapid.SliceOfN(row, rows, rows).Draw(t, "x"), On: rapid.Bool().Draw(t, "on"),
			Outputs: rapid.SampledFrom([][]string{{"last"}, nil, {"other"}}).Draw(t, "outputs"),
		}
	})
}
