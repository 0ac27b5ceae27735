package engine

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// group is rows of a step for which the same inputs are present.
type group struct {
	rows   selection
	inputs []tensor.Tensor
	// parts is how many calls it takes.
	parts int
}

// call runs a model step for the rows that its condition and its required inputs leave.
func (e *Evaluation) call(i int, in operands) {
	rows, err := e.match(i, in.condition)
	for k, v := range in.sources {
		if err == nil && !rows.empty() && v.Has != nil && !e.optional(i, e.Graph.Nodes[i].Sources[k].Name) {
			rows, err = rows.and(v.Has)
		}
	}
	if err == nil && rows.empty() {
		e.report(i, outcome{phase: skipped})
		return
	}
	if err == nil && rows != nil {
		e.change(func(after *effects) { e.confine(i, rows, after) })
	}
	var groups []group
	if err == nil {
		groups, err = e.groupRows(i, rows, in.sources)
	}
	if err == nil {
		err = e.send(i, rows, groups)
	}
	if err != nil {
		e.fail(i, err)
	}
}

// divide cuts the rows into parts, each of which a source has either wholly or not at all.
func divide(rows selection, sources []value) ([]selection, error) {
	parts := []selection{rows}
	for _, v := range sources {
		if v.phase != answered || v.Has == nil {
			continue
		}
		lacks := make(selection, len(v.Has))
		for row, has := range v.Has {
			lacks[row] = !has
		}
		var divided []selection
		for _, part := range parts {
			for _, side := range []selection{v.Has, lacks} {
				rows, err := part.and(side)
				if err != nil {
					return nil, err
				}
				if !rows.empty() {
					divided = append(divided, rows)
				}
			}
		}
		parts = divided
	}
	return parts, nil
}

// groupRows gives one group, unless an optional input has only some of the rows.
func (e *Evaluation) groupRows(i int, rows selection, sources []value) ([]group, error) {
	parts, err := divide(rows, sources)
	if err != nil {
		return nil, err
	}
	if v := e.Models.Version(i); len(parts) > 1 && (v.RunsOnce() || e.Graph.Nodes[i].Stream) {
		return nil, infer.Errorf(infer.ModelFailed, "%v takes one call for a request, but an optional input has only some rows; fill them in with a combine", v)
	}
	groups := make([]group, len(parts))
	for g, part := range parts {
		groups[g].rows = part
		for k, v := range sources {
			if v.phase == answered && (v.Has == nil || v.Has[slices.Index(part, true)]) {
				name := e.Graph.Nodes[i].Sources[k].Name
				info, _ := tensor.FindInfo(e.Models.Version(i).Inputs, name)
				groups[g].inputs = append(groups[g].inputs, e.Graph.Fit(part.pick(v.Partial), tensor.Info{Name: name, Shape: info.Shape, AnyRank: info.AnyRank}))
			}
		}
	}
	if rows != nil && !slices.ContainsFunc(sources, func(v value) bool { return v.phase == answered && rows.covers(v.Partial) }) {
		return nil, errUnrelatedRows(rows)
	}
	return groups, nil
}

func (e *Evaluation) send(i int, rows selection, groups []group) error {
	var calls [][]tensor.Tensor
	for g := range groups {
		parts := e.split(i, groups[g].inputs)
		groups[g].parts, calls = len(parts), append(calls, parts...)
	}
	if len(calls) == 0 {
		e.report(i, outcome{phase: answered, outputs: tensor.Empty(e.Models.Version(i).Outputs)})
		return nil
	}
	typed := e.Models.Version(i).Typed != nil
	done := func(answers [][]tensor.Tensor, err error) {
		var outputs []tensor.Tensor
		if err == nil {
			outputs, err = rejoin(groups, answers, typed)
		}
		if typed {
			outputs = tensor.Unbox(outputs)
		}
		if err != nil {
			e.fail(i, err)
		} else {
			e.report(i, outcome{phase: answered, outputs: outputs, has: rows})
		}
	}
	if !e.wants(i, nil) {
		return nil
	}
	var cancel func(error)
	if len(calls) > 1 {
		cancel = fanOut(e.Models, i, calls, done)
	} else {
		var err error
		cancel, err = e.Models.Call(i, calls[0], func(outputs []tensor.Tensor, err error) { done([][]tensor.Tensor{outputs}, err) })
		if err != nil {
			return err
		}
	}
	if !e.wants(i, cancel) {
		cancel(errWithdrawn)
	}
	return nil
}

// wants reports whether a step's answer is still needed. If so, cancel is how it will be withdrawn.
func (e *Evaluation) wants(i int, cancel func(error)) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	wanted := !e.over && e.steps[i].phase == running
	if wanted {
		e.steps[i].cancel = cancel
	}
	return wanted
}

// split cuts a batching model's rows into batches, so that all its replicas share them. No rows need no call.
func (e *Evaluation) split(i int, inputs []tensor.Tensor) [][]tensor.Tensor {
	whole, batch := [][]tensor.Tensor{inputs}, e.Models.Version(i).Batch
	if batch == nil || len(inputs) == 0 || e.Graph.Nodes[i].Stream {
		return whole
	}
	rows := inputs[0].Rows()
	uneven := slices.ContainsFunc(inputs, func(t tensor.Tensor) bool { return len(t.Shape) == 0 || t.Rows() != rows })
	if rows > 0 && rows <= batch.MaxRows || uneven || tensor.DataSize(inputs) < rows || !e.Models.Batches(i) {
		return whole
	}
	var counts []int
	for left := rows; left > 0; left -= batch.MaxRows {
		counts = append(counts, min(left, batch.MaxRows))
	}
	parts := make([][]tensor.Tensor, len(counts))
	for _, input := range inputs {
		for p, part := range input.SplitRows(counts) {
			parts[p] = append(parts[p], part)
		}
	}
	return parts
}

// rejoin puts the answers to a step's calls back in the order of the rows. Those of a typed model need not be alike.
func rejoin(groups []group, answers [][]tensor.Tensor, typed bool) ([]tensor.Tensor, error) {
	if len(answers) == 1 && groups[0].rows == nil {
		return answers[0], nil
	}
	for _, answer := range answers {
		if !slices.EqualFunc(answer, answers[0], func(a, b tensor.Tensor) bool { return a.Name == b.Name && (typed || a.Stacks(b)) }) {
			return nil, infer.Errorf(infer.ModelFailed, "it ran on a part of the rows, and its outputs are not rows of one shape that can be put back")
		}
	}
	outputs := make([]tensor.Tensor, len(answers[0]))
	for o := range outputs {
		joined, rest := make([]tensor.Tensor, len(groups)), answers
		for g, group := range groups {
			parts := make([]tensor.Tensor, group.parts)
			for p := range parts {
				parts[p], rest = rest[0][o], rest[1:]
			}
			var err error
			joined[g], err = tensor.JoinCalls(parts)
			if err != nil {
				return nil, err
			}
			if got := joined[g].Rows(); group.rows != nil && got != group.rows.count() {
				return nil, infer.Errorf(infer.ModelFailed, "it ran on %d of %d rows and returned %d in %q; a step that `when` applies to must return one for each",
					group.rows.count(), len(group.rows), got, joined[g].Name)
			}
		}
		if slices.ContainsFunc(joined, func(t tensor.Tensor) bool { return !t.Stacks(joined[0]) }) {
			for g, t := range joined {
				joined[g] = tensor.Box(t.Name, t.Cells())
			}
		}
		outputs[o] = interleave(groups, joined)
	}
	return outputs, nil
}

func interleave(groups []group, joined []tensor.Tensor) tensor.Tensor {
	result := joined[0]
	if len(groups) == 1 {
		return result
	}
	rows := make([][][]byte, len(groups))
	for g := range groups {
		rows[g] = joined[g].RowData()
	}
	result.Data = make([]byte, 0, tensor.DataSize(joined))
	count := 0
	for row := range groups[0].rows {
		if g := slices.IndexFunc(groups, func(g group) bool { return g.rows[row] }); g >= 0 {
			result.Data, rows[g] = append(result.Data, rows[g][0]...), rows[g][1:]
			count++
		}
	}
	result.Shape = result.Shape.WithRows(count)
	return result
}
