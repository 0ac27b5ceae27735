package serving

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/graph/graphtest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func graphBranches(t *testing.T, dir string) graphPart {
	watched := fixture.AddProbe(t, dir, "watched")
	steps := []string{
		`cheap:  {model: double, inputs: {x: x}}`,
		`costly: {model: watched, inputs: {x: cheap.y}, when: "cheap.y[0] > (parameters.above ?? 10)"}`,
		`after:  {model: double, inputs: {x: costly.y}}`,
	}
	graphAdd(t, dir, "gappy", "{name: cheap, from: cheap.y}, {name: after, from: after.y}", steps...)
	graphAdd(t, dir, "cascade", "{name: y, from: all.output}", append(steps, `all: {combine: first, of: [after.y, cheap.y]}`)...)
	graphAdd(t, dir, "own", "{name: y, from: all.y}", append(steps, `all: {model: blend, inputs: {x: x, extra: after.y}}`)...)
	graphAdd(t, dir, "around", "{name: y, from: all.output}", `inner: {model: gappy, inputs: {x: x}}`, `all: {combine: first, of: [inner.after, x]}`)
	return func(t *testing.T, m *mesh.Mesh) {
		require.Equal(t, []int{2, 4}, graphColumn(t, m.Predict("cascade", graphBody(1, 2))))
		require.Equal(t, []int{1}, graphColumn(t, m.Predict("around", graphBody(1))))
		require.NotContains(t, graphOutputs(t, graphInfer(t, m, "gappy", graphtest.Request{X: []graphtest.Row{{1}}})), "after")
		require.Len(t, graphOutputs(t, graphInfer(t, m, "gappy", graphtest.Request{X: []graphtest.Row{{9}}, Outputs: []string{"cheap"}})), 1)
		require.Empty(t, watched.Runs(t))

		require.Equal(t, []int{2, 48, 4, 56}, graphColumn(t, m.Predict("cascade", graphBody(1, 6, 2, 7))))
		require.Equal(t, []int{2, 16}, graphColumn(t, m.Predict("cascade?param.above=3", graphBody(1, 2))))
		require.Equal(t, [][]float64{{12, 14}, {4}}, watched.Runs(t))
		mesh.RequireError(t, m.Predict("gappy", graphBody(1, 6)), 500, "model_failed", "add a combine")
		mesh.RequireError(t, m.Predict("cascade?param.above=high", graphBody(1)), 400, "invalid_input", `step "costly"`)

		require.Equal(t, []int{101, 54, 102}, graphColumn(t, m.Predict("own", graphBody(1, 6, 2))))
		require.Equal(t, []int{106}, graphColumn(t, m.Predict("own?param.broken=true", graphBody(6))))
	}
}

func graphQuorums(t *testing.T, dir string) graphPart {
	graphAddAlias(t, dir, "dead", "")
	slow := fixture.AddProbe(t, dir, "slow")
	members := []string{`a: {model: double, inputs: {x: x}}`, `b: {model: probe, inputs: {x: x}}`}
	const y = "{name: y, from: all.output}"
	graphAdd(t, dir, "jury", y, append(members, `c: {model: dead, inputs: {x: x}}`, `all: {combine: mean, of: [a.y, b.y, c.y], weights: [1, 3, 9], quorum: 2, wait: 10ms}`)...)
	graphAdd(t, dir, "either", y, append(members, `all: {combine: first, of: [b.y, a.y], quorum: 1, wait: 1h}`)...)
	graphAdd(t, dir, "strict", y, append(members, `c: {model: dead, inputs: {x: x}}`, `all: {combine: vote, of: [a.y, b.y, c.y], quorum: 3}`)...)
	mesh.Write(t, dir, map[string]string{"wide/model.yaml": `
inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]
steps: {a: {model: double, inputs: {x: x}}, c: {model: dead, inputs: {x: x}}, all: {combine: first, of: [c.y, a.y], quorum: 1}}
outputs: [{name: y, from: all.output}]`})
	graphAdd(t, dir, "hasty", y, members[0], `c: {model: slow, inputs: {x: x}}`, `all: {combine: best, of: [c.y, a.y], quorum: 1}`)
	return func(t *testing.T, m *mesh.Mesh) {
		js := fixture.JetStreamOf(t, m)
		requireMembers := func(answer mesh.Answer, y int, members ...string) {
			t.Helper()
			require.Equal(t, []int{y}, graphColumn(t, answer))
			require.Equal(t, map[string][]string{"all": members}, mesh.Decode[struct{ Members map[string][]string }](t, answer).Members)
		}
		requireMembers(m.Predict("jury?param.factor=6", graphBody(1)), 5, "a.y", "b.y")
		fixture.RequireWideRow(t, m.Predict("wide", fixture.WideRow(1<<18)), 1<<18, "2") // It goes through the buckets.
		fixture.AwaitLive(t, js, "dead", 0)
		requireMembers(m.Predict("either?param.factor=6", graphBody(1)), 6, "b.y", "a.y")
		requireMembers(m.Predict("either", graphBody(-2)), -4, "a.y")
		require.Contains(t, graphInfer(t, m, "jury", graphtest.Request{X: []graphtest.Row{{1}}}).Body, "b.y")

		id := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/jury/tasks", graphBody(1))).ID
		require.EqualValues(t, "succeeded", fixture.TaskFinal(t, m, id).State)
		requireMembers(m.Get("/api/tasks/"+id+"/result"), 2, "a.y", "b.y")
		mesh.Until(t, "the member's task is withdrawn", func() bool { return m.Queues("dead").Lanes[infer.Tasks].Waiting == 0 })

		below := m.Predict("strict", graphBody(-2))
		mesh.RequireError(t, below, 500, "model_failed", "the quorum of 3 cannot be reached")
		require.Regexp(t, `a\.y (answered|had not).*b\.y failed: .*the probe broke.*c\.y had not answered`, below.Body)
		mesh.RequireError(t, m.Predict("strict", graphBody(-1)), 400, "invalid_input", "-1 is not allowed")

		m.Replica("model", "slow")
		held := slow.Hold(t, m)
		requireMembers(m.Predict("hasty", graphBody(1)), 2, "a.y")
		fixture.AwaitLive(t, js, "slow", 1)
		slow.Release(t)
		fixture.RequireRow(t, <-held, 0)
	}
}

func graphRows(t *testing.T, dir string) graphPart {
	mesh.Write(t, dir, map[string]string{
		"detect/model.py": `import numpy as np
class Model:
    def predict(self, inputs):
        return {'y': np.arange(inputs['x'][0, 0], dtype='float32')[:, None].repeat(4, 1)}
`,
		"detect/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, 4]}]",
	})
	each := fixture.AddProbe(t, dir, "each", "batch: {max_rows: 100}")
	const find = `find: {model: detect, inputs: {x: x}}`
	graphAdd(t, dir, "crops", "{name: y, from: each.y, shape: [-1, 4]}", find, `each: {model: each, inputs: {x: find.y}}`)
	graphAdd(t, dir, "probed", "{name: y, from: each.y}", find, `each: {model: double, inputs: {x: find.y}}`)
	return func(t *testing.T, m *mesh.Mesh) {
		one, other := m.Start("model", "detect", "each"), m.Start("model", "each")
		one.AwaitNth(2, "msg=serving")
		other.Await("msg=serving")
		require.Empty(t, graphColumn(t, m.Predict("crops", graphBody(0))))
		require.Empty(t, each.Runs(t))

		want := make([]int, 700)
		for i := range want {
			want[i] = 2 * i
		}
		answer := m.Send("crops?param.hold=true", graphBody(len(want)))
		each.AwaitRuns(t, 2) // A replica runs one batch at a time.
		each.Release(t)
		require.Equal(t, want, graphColumn(t, <-answer))
		require.Len(t, each.Runs(t), 7)

		// The ensemble learns from a replica's report that the probe allowed batching.
		mesh.Until(t, "the rows go out in several calls", func() bool {
			answer := m.Predict("probed?timings=true", graphBody(len(want)))
			require.Equal(t, want, graphColumn(t, answer))
			return strings.Count(answer.Body, `"each"`) > 1
		})
		none := m.Predict("probed?timings=true", graphBody(0))
		require.Empty(t, graphColumn(t, none))
		require.NotContains(t, none.Body, `"each"`)
	}
}
