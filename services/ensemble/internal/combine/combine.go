// Package combine merges the answers of an ensemble's members.
package combine

import (
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// Apply computes a combine step. members are in the order of step.Of.
func Apply(step spec.Step, members []tensor.Tensor) (tensor.Tensor, error) {
	first := members[0]
	for i, member := range members {
		if member.Datatype != first.Datatype || !member.Datatype.IsFloat() || !slices.Equal(member.Shape, first.Shape) {
			return tensor.Tensor{}, infer.Errorf(infer.ModelFailed, "%s needs floats of one type and shape, but %s is %v %v and %s is %v %v",
				step.Combine, step.Of[0], first.Datatype, first.Shape, step.Of[i], member.Datatype, member.Shape)
		}
	}
	var values []float64
	switch step.Combine {
	case spec.CombineMean:
		values = mean(members, step.Weights)
	case spec.CombineBest:
		values = best(members)
	default:
		return tensor.Tensor{}, infer.Errorf(infer.Unsupported, "this jetinfer does not know combine %q", step.Combine)
	}
	return tensor.FromFloat64s(spec.CombineOutput, first.Datatype, first.Shape, values), nil
}

func mean(members []tensor.Tensor, weights []float64) []float64 {
	sums, total := make([]float64, members[0].Shape.Elements()), 0.0
	for m, member := range members {
		weight := 1.0
		if len(weights) > 0 {
			weight = weights[m]
		}
		if weight == 0 {
			continue // Its NaN or infinity must not count either.
		}
		total += weight
		for i, value := range member.Float64s() {
			sums[i] += weight * value
		}
	}
	for i := range sums {
		sums[i] /= total
	}
	return sums
}

func best(members []tensor.Tensor) []float64 {
	chosen := members[0].Float64s()
	if len(chosen) == 0 {
		return chosen
	}
	width := len(chosen) / members[0].Rows()
	for _, member := range members[1:] {
		values := member.Float64s()
		for start := 0; start < len(chosen); start += width {
			if row, held := values[start:start+width], chosen[start:start+width]; top(row) > top(held) {
				copy(held, row)
			}
		}
	}
	return chosen
}

// top is the highest score of a row. A row with a NaN loses to any other.
func top(row []float64) float64 {
	if highest := slices.Max(row); !math.IsNaN(highest) {
		return highest
	}
	return math.Inf(-1)
}
