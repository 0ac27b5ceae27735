package serving

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// addMean writes an ensemble that gives x to two models at once, as steps `left` and `right`, and averages them.
func addMean(t *testing.T, dir, name, left, right string) {
	mesh.Write(t, dir, map[string]string{name + "/model.yaml": fmt.Sprintf(`
inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]
steps:
  left:  {model: %s, inputs: {x: x}}
  right: {model: %s, inputs: {x: x}}
  both:  {combine: mean, of: [left.y, right.y]}
outputs: [{name: y, from: both.output}]
`, left, right)})
}

func TestEnsembleRequests(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	first, second := fixture.AddProbe(t, dir, "first"), fixture.AddProbe(t, dir, "second")
	failing, crowded := fixture.AddProbe(t, dir, "failing"), fixture.AddProbe(t, dir, "crowded", "batch: {max_rows: 64}")
	fixture.AddProbe(t, dir, "absent")
	fixture.AddChain(t, dir, "twice", "double", "double")
	addMean(t, dir, "nested", "double", "twice")
	addMean(t, dir, "parallel", "first", "second")
	addMean(t, dir, "doomed", "absent", "failing")
	fixture.AddChain(t, dir, "crowd", "crowded", "double")
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	m.Start("ensemble")
	m.Start("model", "double", "first", "second", "failing", "crowded")

	fixture.ShareMesh(t, m, "chains, means and nested ensembles give each caller its own answer", func(t *testing.T, m *mesh.Mesh) {
		var answers []<-chan mesh.Answer
		for x := range 300 { // More than one replica takes on at once.
			answers = append(answers, m.Send("nested", fixture.RowOf(x)))
		}
		for x, answer := range answers {
			fixture.RequireRow(t, <-answer, float64(3*x))
		}
	})

	fixture.ShareMesh(t, m, "branches run in parallel, with the request's parameters", func(t *testing.T, m *mesh.Mesh) {
		answer := m.Send("parallel?param.hold=true&param.factor=5", fixture.RowOf(1))
		first.AwaitRuns(t, 1)
		second.AwaitRuns(t, 1)
		first.Release(t)
		second.Release(t)
		fixture.RequireRow(t, <-answer, 5)
	})

	fixture.ShareMesh(t, m, "a failed step ends the request at once, and the other is withdrawn", func(t *testing.T, m *mesh.Mesh) {
		js := fixture.JetStreamOf(t, m)
		answer := m.Send("doomed?param.hold=true", fixture.RowOf(-2))
		fixture.AwaitLive(t, js, "absent", 1)
		failing.Release(t)
		mesh.RequireError(t, <-answer, 500, "model_failed", `step "right" of ensemble "doomed"`)
		mesh.RequireError(t, m.Predict("doomed", fixture.RowOf(-1)), 400, "invalid_input", `step "right" of ensemble "doomed"`)
		fixture.AwaitLive(t, js, "absent", 0)
		mesh.RequireError(t, m.Get("/v2/models/doomed/ready"), 503, "unavailable", `step "left"`)
	})

	fixture.ShareMesh(t, m, "one replica has many requests in progress", func(t *testing.T, m *mesh.Mesh) {
		answers := []<-chan mesh.Answer{crowded.Hold(t, m)}
		for x := 1; x <= 100; x++ {
			answers = append(answers, m.Send("crowd", fixture.RowOf(x)))
		}
		fixture.AwaitLive(t, fixture.JetStreamOf(t, m), "crowded", len(answers))
		crowded.Release(t)
		for x, answer := range answers {
			fixture.RequireRow(t, <-answer, float64(4*x))
		}
	})

	fixture.ShareMesh(t, m, "push checks the graph against the mesh and names the step", func(t *testing.T, m *mesh.Mesh) {
		for _, c := range []struct{ input, steps, want string }{
			{"FP32, shape: [-1, 4]", "odd: {model: double, inputs: {x: odd.y}}", "itself|cycle"},
			{"FP32, shape: [-1, 4]", "odd: {model: double, inputs: {x: z}}", `"z"`},
			{"FP32, shape: [-1, 4]", "odd: {model: missing, inputs: {x: x}}", `"missing"`},
			{"INT32, shape: [-1, 4]", "odd: {model: double, inputs: {x: x}}", "INT32"},
			{"FP32, shape: [-1, 4, 4]", "odd: {model: double, inputs: {x: x}}", `\[-1, 4, 4\]`},
		} {
			output, exitCode := m.Run("push", mesh.Folder(t, map[string]string{"broken/model.yaml": fmt.Sprintf(
				"inputs: [{name: x, datatype: %s}]\nsteps: {%s}\noutputs: [{name: y, from: odd.y}]\n", c.input, c.steps)}))
			require.Equal(t, 1, exitCode, output)
			require.Contains(t, output, "odd")
			require.Regexp(t, c.want, output)
		}
		require.Equal(t, 404, m.Get("/v2/models/broken").Status)
	})
}
