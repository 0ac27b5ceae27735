package serving

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/graph/graphtest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	graphCount    = 16
	graphRequests = 12
)

// graphAdd writes an ensemble whose input x has four columns.
func graphAdd(t *testing.T, dir, name, outputs string, steps ...string) {
	mesh.Write(t, dir, map[string]string{name + "/model.yaml": fmt.Sprintf(
		"inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]\noutputs: [%s]\nsteps:\n  %s\n", outputs, strings.Join(steps, "\n  "))})
}

// graphAddBlend writes a Python combiner, which adds its optional input to x.
func graphAddBlend(t *testing.T, dir string) {
	mesh.Write(t, dir, map[string]string{
		"blend/model.py": "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x'] + inputs.get('extra', 100)}\n",
		"blend/model.yaml": `
inputs:  [{name: x, datatype: FP32, shape: [-1, 4]}, {name: extra, datatype: FP32, shape: [-1, 4], optional: true}]
outputs: [{name: y, datatype: FP32, shape: [-1, 4]}]
batch: {max_rows: 2}`,
	})
}

// graphModels says what double, probe and blend compute.
func graphModels() []graphtest.Model {
	add := func(x, extra []graphtest.Row) ([]graphtest.Row, bool) {
		y := slices.Clone(x)
		if extra == nil {
			extra = slices.Repeat([]graphtest.Row{{100, 100, 100, 100}}, len(x))
		}
		for row := range y {
			for i := range y[row] {
				y[row][i] += extra[row][i]
			}
		}
		return y, true
	}
	probe := func(x, _ []graphtest.Row) ([]graphtest.Row, bool) {
		has := func(value float32) bool {
			return slices.ContainsFunc(x, func(row graphtest.Row) bool { return slices.Contains(row[:], value) })
		}
		if has(-3) {
			x = append(x[:1:1], x...)
		}
		y, _ := add(x, x)
		return y, !has(-1) && !has(-2)
	}
	return []graphtest.Model{
		{Name: "double", Run: func(x, _ []graphtest.Row) ([]graphtest.Row, bool) { return add(x, x) }},
		{Name: "probe", Run: probe},
		{Name: "blend", TakesExtra: true, Run: add},
	}
}

func graphAddCase(t *testing.T, dir, name string, c graphtest.Case) {
	var steps []string
	for _, step := range c.Steps {
		var keys map[string]any
		require.NoError(t, json.Unmarshal([]byte(fixture.GraphJSON(t, step.Step)), &keys))
		delete(keys, "name")
		if step.Wait > 0 {
			keys["wait"] = step.Wait.String()
		}
		steps = append(steps, step.Name+": "+strings.ReplaceAll(fixture.GraphJSON(t, keys), `\u003e`, ">"))
	}
	graphAdd(t, dir, name, fmt.Sprintf("{name: last, from: %s}, {name: other, from: %s}", c.From["last"], c.From["other"]), steps...)
}

// graphInfer calls /v2, which can ask for outputs and send no rows.
func graphInfer(t *testing.T, m *mesh.Mesh, model string, request graphtest.Request) mesh.Answer {
	values, outputs := []float32{}, []map[string]string{}
	for _, row := range request.X {
		values = append(values, row[:]...)
	}
	for _, name := range request.Outputs {
		outputs = append(outputs, map[string]string{"name": name})
	}
	return m.Post("/v2/models/"+model+"/infer", fmt.Sprintf(
		`{"inputs": [{"name": "x", "datatype": "FP32", "shape": [%d, 4], "data": %s}], "outputs": %s, "parameters": {"on": %t}}`,
		len(request.X), fixture.GraphJSON(t, values), fixture.GraphJSON(t, outputs), request.On))
}

func graphOutputs(t *testing.T, answer mesh.Answer) map[string][]graphtest.Row {
	type output struct {
		Name string
		Data []float32
	}
	outputs := map[string][]graphtest.Row{}
	for _, o := range mesh.Decode[struct{ Outputs []output }](t, answer).Outputs {
		outputs[o.Name] = []graphtest.Row{}
		for row := range slices.Chunk(o.Data, 4) {
			outputs[o.Name] = append(outputs[o.Name], graphtest.Row(row))
		}
	}
	return outputs
}

func graphRandom(t *testing.T, m *mesh.Mesh, cases map[string]graphtest.Case) {
	compared := 0
	for i, name := range slices.Sorted(maps.Keys(cases)) {
		for seed := range graphRequests {
			request := graphtest.Requests().Example(i*graphRequests + seed)
			want, answer := cases[name].Evaluate(request), graphInfer(t, m, name, request)
			switch {
			case want.Open:
				require.Contains(t, []int{200, 400, 500}, answer.Status, answer.Body)
			case want.Fails:
				require.Contains(t, []int{400, 500}, answer.Status, "%s %v: %s", name, request, answer.Body)
				require.NotContains(t, answer.Body, infer.Internal)
			default:
				require.Equal(t, want.Outputs, graphOutputs(t, answer), "%s %v", name, request)
				compared++
			}
		}
	}
	require.Greater(t, compared, graphCount*graphRequests/3)
}

// graphAwaitIdle waits until no queue, gauge or bucket holds anything.
func graphAwaitIdle(t *testing.T, m *mesh.Mesh) {
	js := fixture.JetStreamOf(t, m)
	mesh.Until(t, "every gauge is 0", func() bool {
		for line := range strings.Lines(m.Get("/metrics").Body) {
			for _, gauge := range []string{"gateway_pending", "queue_waiting", "queue_bytes", "batch_waiting", "worker_running", "ensemble_callbacks_waiting", "requests_in_flight"} {
				if strings.HasPrefix(line, "jetinfer_"+gauge+"{") && !strings.HasSuffix(line, " 0\n") {
					return false
				}
			}
		}
		return true
	})
	fixture.AwaitNoPayloads(t, js)
}

// TestGraphs has one mesh for all its parts, each of which writes its models and returns its test.
func TestGraphs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	fixture.AddProbe(t, dir, "probe")
	graphAddBlend(t, dir)
	cases := map[string]graphtest.Case{}
	for seed := range graphCount {
		name := fmt.Sprint("random", seed)
		cases[name] = graphtest.Cases(graphModels()).Example(seed)
		graphAddCase(t, dir, name, cases[name])
	}
	parts := map[string]graphPart{
		"branches": graphBranches(t, dir), "quorums": graphQuorums(t, dir), "rows": graphRows(t, dir), "limits": graphLimits(t, dir),
		"leaving": graphLeaving(t, dir), "versions": graphVersions(t, dir), "admit": graphAdmit(t, dir), "timings": graphTimings(t, dir),
		"random": func(t *testing.T, m *mesh.Mesh) { graphRandom(t, m, cases) },
	}
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	m.Start("ensemble")
	m.Start("model", "double", "probe", "blend", "watched", "flaky").AwaitNth(5, "msg=serving")
	t.Run("parts", func(t *testing.T) {
		for name, part := range parts {
			fixture.ShareMesh(t, m, name, part)
		}
	})
	graphAwaitIdle(t, m)
}

type graphPart = func(*testing.T, *mesh.Mesh)

// graphAddAlias writes a copy of the ONNX model double. No replica serves it until a test starts one.
func graphAddAlias(t *testing.T, dir, name, keys string) {
	mesh.Write(t, dir, map[string]string{name + "/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx"), name + "/model.yaml": "runtime: onnx\n" + keys})
}

// graphBody has a row for each x, whose other numbers are 0.
func graphBody(xs ...int) string {
	rows := make([]string, len(xs))
	for i, x := range xs {
		rows[i] = fmt.Sprintf("[%d,0,0,0]", x)
	}
	return `{"x": [` + strings.Join(rows, ",") + `]}`
}

// graphColumn is the first number of each row of y.
func graphColumn(t *testing.T, answer mesh.Answer) (column []int) {
	t.Helper()
	for _, row := range mesh.Output[[][]float64](t, answer, "y") {
		column = append(column, int(row[0]))
	}
	return column
}
