package graphtest

import (
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Expected is what a request must come to.
type Expected struct {
	// Open means that the manual promises nothing: rows do not line up, or timing may choose.
	Open  bool
	Fails bool
	// Outputs lacks those that are left out.
	Outputs map[string][]Row
	// Members lists who answered, for each combine that gives a result if it runs.
	Members map[string][]string
	// Idle names the steps whose models must not be called.
	Idle []string
}

type state int

const (
	answered state = iota
	skipped
	failed
	open
)

// value is a source. has marks the rows that it holds, or was to hold if it failed, and is nil for all.
type value struct {
	state state
	rows  []Row
	has   []bool
}

func (v value) holds(row int) bool { return v.has == nil || v.has[row] }

// only gives the value for the rows that keep picks.
func (v value) only(keep func(row int) bool) value {
	has := make([]bool, len(v.rows))
	for row := range has {
		has[row] = v.holds(row) && keep(row)
	}
	switch {
	case !slices.Contains(has, false):
		return v
	case !slices.Contains(has, true):
		return value{state: skipped}
	}
	return value{rows: v.rows, has: has}
}

type evaluator struct {
	Case
	request Request
	values  map[string]value
	members map[string][]string
}

// Evaluate runs the steps that the request needs, one after another.
func (c Case) Evaluate(request Request) Expected {
	e := evaluator{c, request, map[string]value{"x": {rows: request.X}}, map[string][]string{}}
	want := Expected{Outputs: map[string][]Row{}, Members: e.members}
	for name, source := range c.From {
		if len(request.Outputs) > 0 && !slices.Contains(request.Outputs, name) {
			continue
		}
		switch v := e.value(source); {
		case v.state == open:
			want.Open = true
		case v.state == failed || v.has != nil:
			want.Fails = true
		case v.state == answered:
			want.Outputs[name] = v.rows
		}
	}
	for _, step := range c.Steps {
		if v, needed := e.values[step.Name]; !needed || v.state == skipped {
			want.Idle = append(want.Idle, step.Name)
		}
	}
	return want
}

func (e evaluator) value(source string) value {
	name, _, _ := strings.Cut(source, ".")
	if _, known := e.values[name]; !known && name != "" {
		step := e.Steps[slices.IndexFunc(e.Steps, func(s Step) bool { return s.Name == name })]
		if step.Model != "" {
			e.values[name] = e.call(step)
		} else {
			e.values[name] = e.combine(step)
		}
	}
	return e.values[name]
}

// picked is the rows that the step's condition matches. Its has is nil if there is no condition.
func (e evaluator) picked(step Step) value {
	if step.asksParameter && !e.request.On {
		return value{state: skipped}
	}
	v := e.value(step.reads)
	if v.state != answered {
		return v
	}
	return v.only(func(row int) bool { return v.rows[row][0] >= step.threshold })
}

// narrow leaves of v the rows that were picked.
func narrow(v, picked value) value {
	switch {
	case v.state == skipped || picked.state == skipped:
		return value{state: skipped}
	case picked.has == nil:
		return v
	case len(picked.has) != len(v.rows):
		return value{state: open}
	}
	return v.only(picked.holds)
}

func (e evaluator) call(step Step) value {
	x, picked, extra := e.value(step.Inputs["x"]), e.picked(step), value{state: skipped}
	if step.model.TakesExtra {
		extra = e.value(step.Inputs["extra"])
	}
	switch {
	case x.state == open || picked.state == open || extra.state == open:
		return value{state: open}
	case x.state == failed && picked.state == failed && !slices.Equal(x.has, picked.has):
		return value{state: open}
	case x.state == failed:
		return x
	case picked.state == failed:
		return picked
	}
	x = narrow(x, picked)
	if x.state != answered {
		return x
	}
	if extra.state == answered && len(extra.rows) != len(x.rows) {
		return value{state: open}
	}
	return run(step.model, x, extra)
}

// run calls the model once for the rows with extra, and once for those without.
func run(model Model, x, extra value) value {
	if x.has == nil && (extra.state != answered || extra.has == nil) {
		if y, ok := model.Run(x.rows, extra.rows); ok {
			return value{rows: y}
		}
		return value{state: failed}
	}
	result := value{rows: make([]Row, len(x.rows)), has: x.has}
	for _, with := range []bool{true, false} {
		var places []int
		var xs, extras []Row
		for row := range x.rows {
			if x.holds(row) && with == (extra.state == answered && extra.holds(row)) {
				places, xs = append(places, row), append(xs, x.rows[row])
				if with {
					extras = append(extras, extra.rows[row])
				}
			}
		}
		if len(places) == 0 {
			continue
		}
		y, ok := model.Run(xs, extras)
		if !ok || len(y) != len(xs) {
			return value{state: failed, has: x.has}
		}
		for i, row := range places {
			result.rows[row] = y[i]
		}
	}
	return result
}

func (e evaluator) combine(step Step) value {
	var members []value
	var names []string
	for _, source := range step.Of {
		members = append(members, e.value(source))
		if e.value(source).state == answered {
			names = append(names, source)
		}
	}
	picked := e.picked(step)
	count, linedUp := countRows(members)
	switch {
	case picked.state == open || !linedUp:
		return value{state: open}
	case picked.state == failed || !quorate(step, members, count):
		return value{state: failed}
	case len(names) == 0:
		return value{state: skipped}
	}
	all := value{rows: make([]Row, count)}
	result := all.only(func(row int) (held bool) {
		all.rows[row], held = combineRow(step, members, row)
		return held
	})
	result = narrow(result, picked)
	if result.state == answered {
		e.members[step.Name] = names
	}
	return result
}

// countRows is 1 if no member tells.
func countRows(members []value) (count int, linedUp bool) {
	var counts []int
	for _, member := range members {
		switch {
		case member.state == open:
			return 0, false
		case member.state == answered:
			counts = append(counts, len(member.rows))
		case member.has != nil:
			counts = append(counts, len(member.has))
		}
	}
	if len(counts) == 0 {
		return 1, true
	}
	return counts[0], slices.Min(counts) == slices.Max(counts)
}

// quorate reports whether every row that lost a member to a failure can do without it. No rows count as one.
func quorate(step Step, members []value, count int) bool {
	for row := range max(count, 1) {
		answers, lost := 0, false
		for _, member := range members {
			if member.state == answered && member.holds(row) {
				answers++
			}
			lost = lost || member.state == failed && member.holds(row)
		}
		if lost && (step.Quorum == 0 || answers < step.Quorum) {
			return false
		}
	}
	return true
}

func combineRow(step Step, members []value, row int) (result Row, ok bool) {
	var rows []Row
	var sums [4]float64
	var total float64
	for k, member := range members {
		if member.state != answered || !member.holds(row) {
			continue
		}
		weight := 1.0
		if step.Weights != nil {
			weight = step.Weights[k]
		}
		rows, total = append(rows, member.rows[row]), total+weight
		for i := range sums {
			sums[i] += weight * float64(member.rows[row][i])
		}
	}
	if len(rows) == 0 {
		return result, false
	}
	top := func(r Row) float32 { return slices.Max(r[:]) }
	class := func(r Row) int { return slices.Index(r[:], top(r)) }
	var votes [4]int
	for _, r := range rows {
		votes[class(r)]++
	}
	result = rows[0]
	for _, r := range rows {
		if step.Combine == spec.CombineBest && top(r) > top(result) || step.Combine == spec.CombineVote && votes[class(r)] > votes[class(result)] {
			result = r
		}
	}
	if step.Combine == spec.CombineMean {
		for i, sum := range sums {
			result[i] = float32(sum / total)
		}
	}
	return result, true
}
