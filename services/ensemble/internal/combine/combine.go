// Package combine merges the answers of an ensemble's members, row by row.
package combine

import (
	"bytes"
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Member is one that has answered.
type Member struct {
	// Index is its place in the step's Of.
	Index int
	tensor.Partial
}

// Apply computes a combine step from one or more members, in the order of Of. The
// result has the rows that any member has.
func Apply(step spec.Step, members []Member) (tensor.Partial, error) {
	members = fitEmpty(members)
	if err := check(step, members); err != nil {
		return tensor.Partial{}, err
	}
	first := members[0]
	result := tensor.Partial{Tensor: tensor.Tensor{Name: spec.CombineOutput, Datatype: first.Datatype, Shape: first.Shape}}
	rows := make([][]row, len(members))
	for i, member := range members {
		rows[i] = splitRows(step, member)
	}
	has, kept := make([]bool, first.AllRows()), 0
	candidates := make([]row, 0, len(members))
	for r := range has {
		candidates = candidates[:0]
		for i, member := range members {
			if member.Has == nil || member.Has[r] {
				candidates, rows[i] = append(candidates, rows[i][0]), rows[i][1:]
			}
		}
		has[r] = len(candidates) > 0
		if has[r] {
			data, err := combineRow(step.Combine, first.Datatype, candidates)
			if err != nil {
				return tensor.Partial{}, err
			}
			result.Data = append(result.Data, data...)
			kept++
		}
	}
	if len(first.Shape) > 0 {
		result.Shape = first.Shape.WithRows(kept)
	}
	if kept < len(has) {
		result.Has = has
	}
	return result, nil
}

// fitEmpty lets members of no rows learn the shape of a row from each other.
func fitEmpty(members []Member) []Member {
	if members[0].Rows() > 0 {
		return members
	}
	members = slices.Clone(members)
	for i := range members {
		for _, other := range members {
			members[i].Tensor = members[i].FitEmpty(other.Shape)
		}
	}
	return members
}

func check(step spec.Step, members []Member) error {
	first := members[0]
	for _, member := range members {
		if err := spec.CheckRows(member.Tensor); err != nil {
			return err
		}
		scalars := len(first.Shape) == 0 && len(member.Shape) == 0 && first.Datatype == member.Datatype
		if !scalars && !first.Stacks(member.Tensor) || member.AllRows() != first.AllRows() {
			return infer.Errorf(infer.ModelFailed, "%s needs members of one type and shape, but %s is %v %v and %s is %v %v",
				step.Combine, step.Of[first.Index], first.Datatype, first.WholeShape(), step.Of[member.Index], member.Datatype, member.WholeShape())
		}
	}
	if !first.Datatype.IsFloat() && (step.Combine == spec.CombineMean || step.Combine == spec.CombineBest) {
		return infer.Errorf(infer.ModelFailed, "%s needs floats, but %s is %v", step.Combine, step.Of[first.Index], first.Datatype)
	}
	return nil
}

// row is one member's answer for one row.
type row struct {
	data []byte
	// values is data as numbers, if it is floats.
	values []float64
	// scored means that values are the scores of classes.
	scored bool
	weight float64
}

func splitRows(step spec.Step, member Member) []row {
	weight := 1.0
	if len(step.Weights) > 0 {
		weight = step.Weights[member.Index]
	}
	var values []float64
	if member.Datatype.IsFloat() && step.Combine != spec.CombineFirst {
		values = member.Float64s()
	}
	rows := make([]row, member.Rows())
	for i, data := range member.RowData() {
		width := len(values) / len(rows)
		rows[i] = row{data: data, values: values[i*width : (i+1)*width], scored: width > 1, weight: weight}
	}
	return rows
}

func combineRow(combine spec.Combine, datatype tensor.Datatype, rows []row) ([]byte, error) {
	switch combine {
	case spec.CombineMean:
		return mean(datatype, rows)
	case spec.CombineBest:
		return pick(rows, func(r row) float64 { return top(r.values) }), nil
	case spec.CombineVote:
		return pick(rows, func(r row) float64 { return votes(r, rows) }), nil
	case spec.CombineFirst:
		return rows[0].data, nil
	default:
		return nil, infer.Errorf(infer.Unsupported, "this jetinfer does not know combine %q", combine)
	}
}

func mean(datatype tensor.Datatype, rows []row) ([]byte, error) {
	sums, total := make([]float64, len(rows[0].values)), 0.0
	for _, r := range rows {
		if r.weight == 0 {
			continue // Its NaN or infinity must not count either.
		}
		total += r.weight
		for i, value := range r.values {
			sums[i] += r.weight * value
		}
	}
	if total == 0 {
		return nil, infer.Errorf(infer.ModelFailed, "only members of weight 0 answered")
	}
	for i := range sums {
		sums[i] /= total
	}
	return tensor.FromFloat64s("", datatype, nil, sums).Data, nil
}

// pick returns the row with the highest merit, and the first of them on a tie.
func pick(rows []row, merit func(row) float64) []byte {
	chosen, highest := rows[0], merit(rows[0])
	for _, r := range rows[1:] {
		if m := merit(r); m > highest {
			chosen, highest = r, m
		}
	}
	return chosen.data
}

// top is the highest score of a row. A row with a NaN loses to any other.
func top(scores []float64) float64 {
	if len(scores) == 0 || math.IsNaN(slices.Max(scores)) {
		return math.Inf(-1)
	}
	return slices.Max(scores)
}

// votes counts the rows that give the same answer as r. Scores with a NaN give none.
func votes(r row, rows []row) float64 {
	class := func(r row) int { return slices.Index(r.values, slices.Max(r.values)) }
	count := 0.0
	for _, other := range rows {
		if r.scored && class(r) >= 0 && class(r) == class(other) || !r.scored && bytes.Equal(r.data, other.data) {
			count++
		}
	}
	return count
}
