package engine

import (
	"slices"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/combine"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// selection marks the rows for which a step runs. Nil means all of them, however many there are.
type selection []bool

func (s selection) count() int {
	n := 0
	for _, has := range s {
		if has {
			n++
		}
	}
	return n
}

func (s selection) empty() bool { return s != nil && !slices.Contains(s, true) }

// and returns the rows that both have.
func (s selection) and(other selection) (selection, error) {
	if s == nil {
		return other, nil
	}
	if other == nil {
		return s, nil
	}
	if len(s) != len(other) {
		return nil, infer.Errorf(infer.ModelFailed, "its sources were picked from %d and from %d rows, which do not line up", len(s), len(other))
	}
	both := make(selection, len(s))
	for i := range both {
		both[i] = s[i] && other[i]
	}
	return both, nil
}

// covers reports whether the selection is one of p's rows. Other tensors, such as scalars, go along whole.
func (s selection) covers(p tensor.Partial) bool {
	return s != nil && len(p.Shape) > 0 && p.AllRows() == len(s)
}

func (s selection) pick(p tensor.Partial) tensor.Tensor {
	if s.covers(p) {
		return p.Pick(s)
	}
	return p.Tensor
}

// match judges a step's condition, for the rows that all of its sources have.
func (e *Evaluation) match(i int, sources []value) (rows selection, err error) {
	condition := e.Graph.Nodes[i].Condition
	if condition == nil {
		return nil, nil
	}
	all := -1
	for _, v := range sources {
		if len(v.Shape) == 0 {
			continue
		}
		if all >= 0 && v.AllRows() != all {
			return nil, infer.Errorf(infer.InvalidInput, "`when` reads tensors of %d and of %d rows", all, v.AllRows())
		}
		all = v.AllRows()
		rows, err = rows.and(v.Has)
		if err != nil {
			return nil, err
		}
	}
	if all == 0 || rows.empty() {
		return rows, nil
	}
	tensors, count := make([]tensor.Tensor, len(sources)), max(all, 1)
	for k, v := range sources {
		tensors[k] = rows.pick(v.Partial)
	}
	if rows != nil {
		count = rows.count()
	}
	matches, err := condition.Match(tensors, count, e.Parameters)
	if err != nil {
		return nil, err
	}
	return rows.narrow(matches), nil
}

// narrow keeps those of the selected rows that match. matches has one entry for each of them.
func (s selection) narrow(matches []bool) selection {
	if s == nil {
		if slices.Contains(matches, false) {
			return matches
		}
		return nil
	}
	narrowed := make(selection, len(s))
	for row, has := range s {
		if has {
			narrowed[row], matches = matches[0], matches[1:]
		}
	}
	return narrowed
}

func (e *Evaluation) combine(i int, in operands) {
	node := &e.Graph.Nodes[i]
	var members []combine.Member
	var names []string
	for k, v := range in.sources {
		if v.phase == answered {
			members, names = append(members, combine.Member{Index: k, Partial: v.Partial}), append(names, node.Of[k])
		}
	}
	rows, err := e.match(i, in.condition)
	if err == nil && (rows.empty() || len(members) == 0) {
		e.report(i, outcome{phase: skipped})
		return
	}
	var result tensor.Partial
	if err == nil {
		result, err = combine.Apply(node.Step, members)
	}
	if err == nil && rows != nil {
		result, err = restrict(result, rows)
	}
	switch {
	case err != nil:
		e.fail(i, err)
	case selection(result.Has).empty():
		e.report(i, outcome{phase: skipped})
	default:
		e.report(i, outcome{phase: answered, outputs: []tensor.Tensor{result.Tensor}, has: result.Has, members: names})
	}
}

func restrict(p tensor.Partial, rows selection) (tensor.Partial, error) {
	if !rows.covers(p) {
		return p, errUnrelatedRows(rows)
	}
	rows, err := rows.and(p.Has)
	return tensor.Partial{Tensor: rows.pick(p), Has: rows}, err
}

func errUnrelatedRows(rows selection) error {
	return infer.Errorf(infer.ModelFailed, "`when` picked %d of %d rows, but nothing that the step takes has %d rows", rows.count(), len(rows), len(rows))
}
