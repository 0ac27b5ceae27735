package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/graph"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/tensor"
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
	required := slices.Clone(in.condition)
	for k, v := range in.sources {
		if node.Model != "" && !e.optional(i, node.Sources[k].Name) {
			required = append(required, v)
		}
	}
	var ready bool
	err := firstFailure(required)
	if err == nil && node.Model == "" {
		ready, err = e.membersReady(i, in.sources)
	} else {
		ready = !slices.ContainsFunc(in.sources, unsettled)
	}
	switch {
	case err != nil:
		e.settle(i, outcome{phase: failed, err: err}, after)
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

func (e *Evaluation) optional(step int, input string) bool {
	info, _ := tensor.FindInfo(e.Models.Version(step).Inputs, input)
	return info.Optional
}

func unsettled(v value) bool { return v.phase < answered }

func firstFailure(values []value) error {
	for _, v := range values {
		if v.phase == failed {
			return v.err
		}
	}
	return nil
}

// membersReady applies a combine's quorum, row by row. Skipped members do not count against it.
func (e *Evaluation) membersReady(i int, members []value) (bool, error) {
	node, s := &e.Graph.Nodes[i], &e.steps[i]
	open := 0
	for _, member := range members {
		if unsettled(member) {
			open++
		}
	}
	failure := firstFailure(members)
	if node.Quorum == 0 {
		return open == 0, failure
	}
	fewest := fewestAnswers(members)
	switch {
	case failure != nil && fewest+open < node.Quorum:
		return false, e.atStep(i, belowQuorum(node, members))
	case open == 0:
		return true, nil
	case fewest < node.Quorum:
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

// fewestAnswers is how many members have answered for the row that has the fewest.
func fewestAnswers(members []value) int {
	whole := 0
	var perRow []int
	for _, member := range members {
		if member.phase != answered {
			continue
		}
		if member.Has == nil {
			whole++
		} else if perRow == nil {
			perRow = make([]int, len(member.Has))
		}
		for row, has := range member.Has[:min(len(member.Has), len(perRow))] {
			if has {
				perRow[row]++
			}
		}
	}
	if perRow == nil {
		return whole
	}
	return whole + slices.Min(perRow)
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
			if reason, code = "failed: "+failure.Message, cmp.Or(code, failure.Code); code != failure.Code {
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
