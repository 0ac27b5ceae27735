package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/graph/graphtest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// requestsPerGraph makes the most of each graph that is compiled.
const requestsPerGraph = 8

func drawCase(t *rapid.T) (c graphtest.Case, steps []spec.Step) {
	var all []graphtest.Model
	for _, m := range models() {
		all = append(all, m.Model)
	}
	c = graphtest.Cases(all).Draw(t, "case")
	for _, step := range c.Steps {
		steps = append(steps, step.Step)
	}
	return c, steps
}

// drawDelays gives few distinct delays, so that many callbacks run at the same moment.
func drawDelays(t *rapid.T) func(string, int) time.Duration {
	delays := rapid.SliceOfN(rapid.IntRange(0, 4), 7, 7).Draw(t, "delays")
	return func(_ string, n int) time.Duration { return time.Duration(delays[n%len(delays)]) * time.Millisecond }
}

func TestRandomGraphsAnswerAsASequentialEvaluatorDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, steps := drawCase(t)
		compiled := newStage(t, c.From, steps...).graph
		for range requestsPerGraph {
			request, s := graphtest.Requests().Draw(t, "request"), &stage{graph: compiled, delay: drawDelays(t)}
			rapid.SyncTest(t, func(t *rapid.T) {
				want := c.Evaluate(request)
				got, _ := s.run(t, request)
				for _, step := range want.Idle {
					require.NotContains(t, s.called, step)
				}
				if want.Open {
					return
				}
				if want.Fails {
					require.Error(t, got.Err)
					require.False(t, infer.HasCode(got.Err, infer.Cancelled), "a withdrawn step is blamed: %v", got.Err)
					return
				}
				require.NoError(t, got.Err)
				outputs := map[string][]row{}
				for _, output := range got.Outputs {
					outputs[output.Name] = rowsOf(output)
				}
				require.Equal(t, want.Outputs, outputs)
				for step, members := range got.Members {
					require.Equal(t, want.Members[step], members)
				}
			})
		}
	})
}

func TestRandomGraphsLeaveNothingWhenQuorumsAndCallersDoNotWait(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, steps := drawCase(t)
		for i := range steps {
			steps[i].Wait = min(steps[i].Wait, time.Duration(rapid.IntRange(0, 2).Draw(t, "wait"))*time.Millisecond)
		}
		compiled := newStage(t, c.From, steps...).graph
		for range requestsPerGraph {
			request, s := graphtest.Requests().Draw(t, "request"), &stage{graph: compiled, delay: drawDelays(t)}
			s.leave = time.Duration(rapid.IntRange(0, 8).Draw(t, "leave")) * time.Millisecond
			rapid.SyncTest(t, func(t *rapid.T) {
				if _, took := s.run(t, request); s.leave > 0 {
					require.LessOrEqual(t, took, s.leave)
				}
			})
		}
	})
}
