package serving

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func graphLimits(t *testing.T, dir string) graphPart {
	flaky := fixture.AddProbe(t, dir, "flaky")
	graphAddAlias(t, dir, "mute", "")
	graphAdd(t, dir, "again", "{name: y, from: a.y}", `a: {model: flaky, inputs: {x: x}, retries: 2}`)
	graphAdd(t, dir, "brief", "{name: y, from: a.y}", `a: {model: mute, inputs: {x: x}, timeout: 20ms, retries: 1}`)
	graphAdd(t, dir, "late", "{name: y, from: b.y}", `a: {model: mute, inputs: {x: x}, timeout: 400ms}`,
		`any: {combine: first, of: [a.y, x], quorum: 1, wait: 1h}`, `b: {model: mute, inputs: {x: any.output}}`)
	return func(t *testing.T, m *mesh.Mesh) {
		mesh.RequireError(t, m.Predict("again", graphBody(-2)), 500, "model_failed", "the probe broke")
		mesh.RequireError(t, m.Predict("again", graphBody(-1)), 400, "invalid_input", "-1 is not allowed")
		require.Equal(t, [][]float64{{-2}, {-2}, {-2}, {-1}}, flaky.Runs(t))
		mesh.RequireError(t, m.Predict("brief", graphBody(1)), 504, "deadline_exceeded", `step "a" of ensemble "brief"`)

		// On a busy machine the gateway's own deadline may pass before the step's error reaches it.
		var left []string
		mesh.Until(t, "the last step runs out of time", func() bool {
			answer := m.Predict("late?timeout=1s", graphBody(1))
			mesh.RequireError(t, answer, 504, "deadline_exceeded", "")
			left = regexp.MustCompile(`step \\"b\\".* within (\w+);`).FindStringSubmatch(answer.Body)
			return left != nil
		})
		remaining, err := time.ParseDuration(left[1])
		require.NoError(t, err)
		require.LessOrEqual(t, remaining, 600*time.Millisecond)
		fixture.AwaitLive(t, fixture.JetStreamOf(t, m), "mute", 0)
	}
}

func graphLeaving(t *testing.T, dir string) graphPart {
	graphAddAlias(t, dir, "vacant", "queue: {timeout: 1h}")
	graphAdd(t, dir, "inner", "{name: y, from: a.y}", "a: {model: vacant, inputs: {x: x}}\nqueue: {timeout: 1h}")
	graphAdd(t, dir, "outer", "{name: y, from: all.output}", `a: {model: vacant, inputs: {x: x}}`, `b: {model: inner, inputs: {x: x}}`,
		"all: {combine: mean, of: [a.y, b.y]}\nqueue: {timeout: 1h}")
	return func(t *testing.T, m *mesh.Mesh) {
		js := fixture.JetStreamOf(t, m)
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.HTTP+"/api/models/outer/predict", strings.NewReader(graphBody(1)))
		require.NoError(t, err)
		ended := make(chan error, 1)
		go func() {
			response, err := http.DefaultClient.Do(request)
			if err == nil {
				err = response.Body.Close()
			}
			ended <- err
		}()
		fixture.AwaitLive(t, js, "vacant", 2)
		leave()
		require.ErrorIs(t, <-ended, context.Canceled)
		for _, model := range []string{"vacant", "inner", "outer"} {
			fixture.AwaitLive(t, js, model, 0)
		}
	}
}

func graphVersions(t *testing.T, dir string) graphPart {
	graphAddAlias(t, dir, "gate", "")
	const step = `a: {model: double, inputs: {x: x}}`
	graphAdd(t, dir, "moving/1", "{name: y, from: a.y}", step)
	graphAdd(t, dir, "steady", "{name: y, from: b.y}", `a: {model: gate, inputs: {x: x}}`, `b: {model: moving, inputs: {x: a.y}}`)
	return func(t *testing.T, m *mesh.Mesh) {
		answer := m.Send("steady", graphBody(1))
		fixture.AwaitLive(t, fixture.JetStreamOf(t, m), "gate", 1)
		next := t.TempDir()
		graphAdd(t, next, "moving/1", "{name: y, from: a.y}", step)
		graphAdd(t, next, "moving/2", "{name: y, from: b.y}", step, `b: {model: double, inputs: {x: a.y}}`)
		m.Push(next)
		mesh.Becomes(t, "version 2 answers", func() int { return graphColumn(t, m.Predict("moving", graphBody(1)))[0] }, 4, 2)
		m.Start("model", "gate")
		require.Equal(t, []int{4}, graphColumn(t, <-answer))
		require.Equal(t, []int{8}, graphColumn(t, m.Predict("steady", graphBody(1))))
	}
}

// graphAdmit has a decoder that makes 768 KiB of a small picture, before a model that has no replica yet.
func graphAdmit(t *testing.T, dir string) graphPart {
	graphAddAlias(t, dir, "narrow", "")
	graphAdd(t, dir, "few", "{name: y, from: a.y}", "a: {model: narrow, inputs: {x: x}}\nadmit: {max_requests: 3}")
	mesh.Write(t, dir, map[string]string{
		"decode/model.yaml": "runtime: preprocess\nop: image\nwith: {resize: [256, 256]}",
		"sink/model.py":     "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x'][:, 0, 0, :1]}\n",
		"sink/model.yaml":   "inputs: [{name: x, datatype: FP32, shape: [-1, 3, 256, 256]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, 1]}]",
		"light/model.yaml": `
inputs: [{name: image, datatype: BYTES, shape: [-1]}]
steps: {a: {model: decode, inputs: {image: image}}, b: {model: sink, inputs: {x: a.pixels}}}
outputs: [{name: y, from: b.y}]
admit: {max_bytes: 2MiB}`,
	})
	return func(t *testing.T, m *mesh.Mesh) {
		const backlog = 10
		m.Start("preprocess", "decode")
		js, picture := fixture.JetStreamOf(t, m), mesh.Read(t, "examples/digits/samples/7.png")
		var answers []<-chan mesh.Answer
		for x := range backlog {
			answers = append(answers, m.Send("few?timeout=5m", graphBody(x)), m.Send("light?timeout=5m", picture))
		}
		for _, c := range []struct {
			ensemble, model string
			admitted        int
		}{{"few", "narrow", 3}, {"light", "sink", 2}} {
			fixture.AwaitLive(t, js, c.ensemble, backlog)
			fixture.AwaitLive(t, js, c.model, c.admitted)
			mesh.Until(t, "the rest waits in the queue of "+c.ensemble, func() bool {
				return m.Queues(c.ensemble).Lanes[infer.Live].Waiting == int64(backlog-c.admitted)
			})
		}
		m.Start("model", "narrow", "sink")
		for _, answer := range answers {
			require.Len(t, graphColumn(t, <-answer), 1)
		}
	}
}

func graphTimings(t *testing.T, dir string) graphPart {
	graphAdd(t, dir, "part", "{name: y, from: b.y}", `a: {model: double, inputs: {x: x}}`, `b: {model: probe, inputs: {x: a.y}}`)
	graphAdd(t, dir, "timed", "{name: y, from: in.y}", `in: {model: part, inputs: {x: x}}`)
	return func(t *testing.T, m *mesh.Mesh) {
		require.NotContains(t, m.Predict("timed", graphBody(1)).Body, "timings")
		timings := mesh.Decode[struct{ Timings []infer.Timing }](t, m.Predict("timed?timings=true", graphBody(1))).Timings
		var calls []string
		for _, timing := range timings {
			calls = append(calls, fmt.Sprint(timing.Step, " ", timing.Model, " ", timing.Version))
			require.Positive(t, timing.QueueMS+timing.ComputeMS)
		}
		require.Equal(t, []string{" timed 1", "in part 1", "in/a double 1", "in/b probe 1"}, calls)

		// probe neither batches nor has several instances, so its callbacks keep their order.
		graphAwaitCallbacks(t, m, "part", "ordered", "2")
		traffic := mesh.StartTraffic(t, 1, func() mesh.Answer { return m.Predict("timed", graphBody(1)) })
		graphAwaitCallbacks(t, m, "timed", "pool", `[1-9]\d*`) // While the pool is busy, some run inline.
		require.Empty(t, traffic.Stop())
	}
}

func graphAwaitCallbacks(t *testing.T, m *mesh.Mesh, model, way, count string) {
	t.Helper()
	line := regexp.MustCompile(fmt.Sprintf(`jetinfer_ensemble_callbacks_total{model=%q,replica="[^"]+",way=%q} %s\n`, model, way, count))
	mesh.Until(t, "the metrics have "+line.String(), func() bool { return line.MatchString(m.Get("/metrics").Body) })
}

func TestInlineCallbacks(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	fixture.AddChain(t, dir, "chain", "double", "double")
	m := mesh.Up(t, dir, "--callbacks", "inline")
	fixture.RequireRow(t, m.Predict("chain", fixture.RowOf(1)), 4)
	graphAwaitCallbacks(t, m, "chain", "inline", "2")
	graphAwaitCallbacks(t, m, "chain", "pool", "0")
}
