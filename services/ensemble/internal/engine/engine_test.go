package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/graph/graphtest"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func call(name, model, x, when string) spec.Step {
	return spec.Step{Name: name, Model: model, Inputs: map[string]string{"x": x}, When: when}
}

func first(name string, quorum int, wait time.Duration, of ...string) spec.Step {
	return spec.Step{Name: name, Combine: spec.CombineFirst, Of: of, Quorum: quorum, Wait: wait}
}

func last(source string) map[string]string { return map[string]string{"last": source} }

// seconds makes the calls of each step take its number of seconds, and the others none.
func seconds(of map[string]int) func(string, int) time.Duration {
	return func(step string, _ int) time.Duration { return time.Duration(of[step]) * time.Second }
}

func TestWaitRunsFromTheQuorum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, last("all.output"), call("a", "turn", "x", ""), call("b", "turn", "x", ""), call("c", "turn", "x", ""),
			call("slow", "turn", "x", ""), call("d", "turn", "slow.y", ""), first("all", 2, 5*time.Second, "d.y", "c.y", "b.y", "a.y"))
		s.delay = seconds(map[string]int{"a": 1, "b": 10, "c": 14, "slow": 16})
		result, took := s.run(t, graphtest.Request{X: []row{{1}}})
		require.Equal(t, map[string][]string{"all": {"c.y", "b.y", "a.y"}}, result.Members)
		require.Equal(t, 15*time.Second, took)
		require.Equal(t, []string{"slow"}, s.withdrawn)
		require.NotContains(t, s.called, "d")
	})
}

func TestAQuorumIgnoresTheRowsThatAMemberSkips(t *testing.T) {
	const unsure = "x[0] > 0"
	for name, third := range map[string][]spec.Step{
		"slow":             {call("c", "whole", "x", unsure)},
		"failed":           {call("c", "broken", "x", unsure)},
		"behind a slow":    {call("before", "whole", "x", unsure), call("c", "turn", "before.y", "")},
		"behind a failure": {call("before", "broken", "x", unsure), call("c", "turn", "before.y", "")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStage(t, last("filled.output"), append(third, call("a", "turn", "x", unsure), call("b", "turn", "x", unsure),
					first("experts", 2, 0, "a.y", "b.y", "c.y"), first("filled", 0, 0, "experts.output", "x"))...)
				delays := map[string]int{"a": 1, "b": 2}
				if third[0].Model != "broken" {
					delays[third[0].Name] = 60
				}
				s.delay = seconds(delays)
				result, took := s.run(t, graphtest.Request{X: []row{{0, 5}, {1, 6}}})
				require.NoError(t, result.Err)
				require.Equal(t, []row{{0, 5}, {6, 0, 0, 1}}, rowsOf(result.Outputs[0]))
				require.Equal(t, 2*time.Second, took)
			})
		})
	}
}

func TestNoRowsFitWhateverTakesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, map[string]string{"last": "both.output", "other": "strict.y"},
			call("loose", "loose", "x", ""), call("strict", "whole", "loose.y", ""), first("both", 0, 0, "loose.y", "x"))
		result, _ := s.run(t, graphtest.Request{})
		require.NoError(t, result.Err)
		require.Equal(t, []string{"strict"}, s.called)
		for _, output := range result.Outputs {
			require.Equal(t, tensor.Shape{0, 4}, output.Shape)
		}
	})
}

func TestAFailedRequestStartsNoMoreSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, map[string]string{"last": "after.y", "other": "a.y"},
			call("a", "broken", "x", ""), spec.Step{Name: "after", Model: "blend", Inputs: map[string]string{"x": "x", "extra": "a.y"}})
		result, _ := s.run(t, graphtest.Request{X: []row{{1}}})
		require.ErrorContains(t, result.Err, `step "a" of ensemble "e": broken broke`)
		require.Equal(t, []string{"a"}, s.called)
	})
}

func TestManyRowsGoOutInBoundedCallsAndReturnInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, last("a.y"), call("a", "turn", "x", ""))
		s.delay = func(_ string, n int) time.Duration { return time.Duration(1000-n) * time.Millisecond }
		var x, want []row
		for i := range 501 {
			x, want = append(x, row{float32(i)}), append(want, row{3: float32(i)})
		}
		result, _ := s.run(t, graphtest.Request{X: x})
		require.Equal(t, want, rowsOf(result.Outputs[0]))
		require.Equal(t, 64, s.mostOut)
	})
}

func TestOutputsAreDroppedAfterTheirLastUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStage(t, last("c.y"), call("a", "turn", "x", ""), call("b", "turn", "a.y", ""), call("c", "turn", "b.y", ""))
		var held []int64
		s.delay = func(string, int) time.Duration {
			held = append(held, s.held.Load())
			return time.Second
		}
		s.run(t, graphtest.Request{X: []row{{1}}})
		require.Equal(t, []int64{0, 16, 16}, held)
	})
}
