package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// operands is what a step had when it became ready.
type operands struct {
	// sources follow the node's Sources, and condition its Condition's.
	sources, condition []value
}

// consider starts, skips or fails a waiting step, if enough is known. A failure that it
// cannot do without decides at once. A skip waits for the rest, so that timing never chooses between the two.
func (e *Evaluation) consider(i int, after *effects) {
	s, node := &e.steps[i], &e.Graph.Nodes[i]
	if s.phase != waiting || s.demand == 0 {
		return
	}
	in := e.operands(node)
	required := e.required(i, in)
	var ready bool
	failure := firstFailure(required)
	err := failure.err
	if err == nil && node.Model == "" {
		ready, err = e.membersReady(i, in.sources)
	} else {
		ready = !slices.ContainsFunc(in.sources, unsettled)
	}
	switch {
	case err != nil && node.Model == "":
		e.settle(i, outcome{phase: failed, err: err}, after)
	case err != nil:
		e.settle(i, outcome{phase: failed, err: err, has: failure.Has}, after)
	case !ready || slices.ContainsFunc(required, unsettled):
	case slices.ContainsFunc(required, func(v value) bool { return v.phase == skipped }):
		e.settle(i, outcome{phase: skipped}, after)
	case node.Model == "":
		s.phase = running
		*after = append(*after, func() { e.combine(i, in) })
	default:
		s.phase = running
		*after = append(*after, func() { e.call(i, in) })
	}
}

func (e *Evaluation) operands(node *graph.Node) operands {
	in := operands{sources: make([]value, len(node.Sources))}
	for k, input := range node.Sources {
		in.sources[k] = e.value(input.Source)
	}
	if node.Condition != nil {
		for _, source := range node.Condition.Sources {
			in.condition = append(in.condition, e.value(source))
		}
	}
	return in
}

// required is the operands that a step cannot do without.
func (e *Evaluation) required(i int, in operands) []value {
	node := &e.Graph.Nodes[i]
	optional := func(input tensor.Info) bool { return input.Optional }
	if node.Model != "" && in.condition == nil && !slices.ContainsFunc(e.Models.Version(i).Inputs, optional) {
		return in.sources
	}
	required := slices.Clone(in.condition)
	for k, v := range in.sources {
		if node.Model != "" && !e.optional(i, node.Sources[k].Name) {
			required = append(required, v)
		}
	}
	return required
}

// confine notes the rows for which a running step was called. The steps that wait
// for it can have no others, so quorums need not wait for any of them on those.
func (e *Evaluation) confine(i int, rows selection, after *effects) {
	e.steps[i].has = rows
	for next := i + 1; next < len(e.steps); next++ {
		s, node := &e.steps[next], &e.Graph.Nodes[next]
		if node.Model == "" {
			e.consider(next, after)
		} else if s.phase == waiting {
			for _, v := range e.required(next, e.operands(node)) {
				if both, err := selection(s.has).and(v.Has); err == nil {
					s.has = both
				}
			}
		}
	}
}

func (e *Evaluation) optional(step int, input string) bool {
	info, _ := tensor.FindInfo(e.Models.Version(step).Inputs, input)
	return info.Optional
}

func unsettled(v value) bool { return v.phase < answered }

// firstFailure is the zero value if none has failed.
func firstFailure(values []value) value {
	for _, v := range values {
		if v.phase == failed {
			return v
		}
	}
	return value{}
}

// membersReady applies a combine's quorum, row by row. A member does not count against the rows that it skips.
func (e *Evaluation) membersReady(i int, members []value) (bool, error) {
	node, s := &e.Graph.Nodes[i], &e.steps[i]
	settled := !slices.ContainsFunc(members, unsettled)
	if node.Quorum == 0 {
		return settled, firstFailure(members).err
	}
	switch short, lost := tally(members, node.Quorum); {
	case lost:
		return false, e.atStep(i, belowQuorum(node, members))
	case settled:
		return true, nil
	case short:
		return false, nil
	case node.Wait == 0 || s.waited:
		return true, nil
	case s.grace == nil:
		s.grace = time.AfterFunc(node.Wait, func() {
			e.change(func(after *effects) {
				s.waited = true
				e.consider(i, after)
			})
		})
	}
	return false, nil
}

// tally reports whether some row is short of answers that may still come, and whether failures have cost one its quorum.
func tally(members []value, quorum int) (short, lost bool) {
	rows := 1
	for _, member := range members {
		rows = max(rows, len(member.Has))
	}
	for row := range rows {
		var in [failed + 1]int
		for _, member := range members {
			if row >= len(member.Has) || member.Has[row] {
				in[member.phase]++
			}
		}
		open := in[waiting] + in[running]
		short = short || open > 0 && in[answered] < quorum
		lost = lost || in[failed] > 0 && in[answered]+open < quorum
	}
	return short, lost
}

// belowQuorum has the code that its failed members share, so that bad input stays a 400.
func belowQuorum(node *graph.Node, members []value) error {
	var code infer.Code
	reasons := make([]string, len(members))
	for k, member := range members {
		var reason string
		switch {
		case member.phase == failed:
			failure := infer.AsError(member.err).Shortened()
			reason, code = "failed: "+failure.Message, cmp.Or(code, failure.Code)
			if code != failure.Code {
				code = infer.ModelFailed
			}
		case member.phase == skipped:
			reason = "was skipped"
		case unsettled(member):
			reason = "had not answered yet"
		case member.Has != nil:
			reason = fmt.Sprintf("answered %d of %d rows", member.Rows(), member.AllRows())
		default:
			reason = "answered"
		}
		reasons[k] = node.Of[k] + " " + reason
	}
	return infer.Errorf(code, "the quorum of %d cannot be reached; %s", node.Quorum, strings.Join(reasons, "; "))
}
