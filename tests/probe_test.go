package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// probe is a copy of testdata/probe: a Python model that doubles x, notes its runs, and can be held.
type probe struct{ name, notes string }

// addProbe writes a probe below dir. keys are further lines of its model.yaml.
func addProbe(t *testing.T, dir, name string, keys ...string) probe {
	p := probe{name: name, notes: t.TempDir()}
	mesh.Write(t, filepath.Join(dir, name), map[string]string{
		"model.py": mesh.Read(t, "tests/testdata/probe/model.py"),
		"model.yaml": fmt.Sprintf(`
inputs:  [{name: x, datatype: FP32, shape: [-1, -1]}]
outputs: [{name: y, datatype: FP32, shape: [-1, -1]}]
parameters: {notes: %q}
%s`, p.notes, strings.Join(keys, "\n")),
	})
	return p
}

// runs has, for each run that has begun, the first number of each of its rows.
func (p probe) runs(t *testing.T) [][]float64 {
	text, _ := os.ReadFile(filepath.Join(p.notes, "runs")) // The first run creates it.
	var runs [][]float64
	for line := range strings.Lines(string(text)) {
		if strings.HasSuffix(line, "\n") {
			runs = append(runs, nil)
			require.NoError(t, json.Unmarshal([]byte(line), &runs[len(runs)-1]))
		}
	}
	return runs
}

func (p probe) awaitRuns(t *testing.T, n int) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("%s has begun %d runs", p.name, n), func() bool { return len(p.runs(t)) >= n })
}

// hold returns once the model is busy with a row of 0, which it stays until release.
func (p probe) hold(t *testing.T, m *mesh.Mesh) <-chan mesh.Answer {
	t.Helper()
	before := len(p.runs(t))
	answer := m.Send(p.name+"?param.hold=true", rowOf(0))
	p.awaitRuns(t, before+1)
	return answer
}

func (p probe) release(t *testing.T) { mesh.Write(t, p.notes, map[string]string{"released": ""}) }

// addONNX copies models of testdata/models below dir.
func addONNX(t *testing.T, dir string, names ...string) {
	for _, name := range names {
		require.NoError(t, os.CopyFS(filepath.Join(dir, name), os.DirFS(mesh.Path("tests/testdata/models", name))))
	}
}

// addChain writes an ensemble that passes x through the models in turn. Each step is named by its model and place.
func addChain(t *testing.T, dir, name string, models ...string) {
	steps, source := "", "x"
	for i, model := range models {
		steps += fmt.Sprintf("  %s%d: {model: %[1]s, inputs: {x: %[3]s}}\n", model, i, source)
		source = fmt.Sprintf("%s%d.y", model, i)
	}
	mesh.Write(t, dir, map[string]string{name + "/model.yaml": fmt.Sprintf(
		"inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\nsteps:\n%soutputs: [{name: y, from: %s}]\n", steps, source)})
}

func rowOf(x int) string { return fmt.Sprintf(`{"x": [[%d]]}`, x) }

// wideRow is a body with one row of n ones.
func wideRow(n int) string { return `{"x": [[1` + strings.Repeat(",1", n-1) + `]]}` }

// requireRow requires that y is the one given row.
func requireRow(t *testing.T, answer mesh.Answer, want ...float64) {
	t.Helper()
	require.Equal(t, [][]float64{want}, mesh.Output[[][]float64](t, answer, "y"))
}

// requireWideRow requires that y is one row of n times value. It prints none of them.
func requireWideRow(t *testing.T, answer mesh.Answer, n int, value string) {
	t.Helper()
	require.Equal(t, 200, answer.Status, "%.300s", answer.Body)
	require.True(t, strings.Contains(answer.Body, "[["+value+strings.Repeat(","+value, n-1)+"]]"), "%.300s", answer.Body)
}

func jetStreamOf(t *testing.T, m *mesh.Mesh) jetstream.JetStream {
	js, err := jetstream.New(m.Connect())
	require.NoError(t, err)
	return js
}

// awaitStored waits until a stream holds n messages.
func awaitStored(t *testing.T, js jetstream.JetStream, name string, n int) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("stream %s holds %d messages", name, n), func() bool {
		stream, err := js.Stream(t.Context(), name)
		return err == nil && stream.CachedInfo().State.Msgs == uint64(n)
	})
}

// awaitLive waits until a model's live queue holds n requests, running ones included.
func awaitLive(t *testing.T, js jetstream.JetStream, model string, n int) {
	t.Helper()
	awaitStored(t, js, wire.StreamName(infer.Live, model), n)
}

// awaitNoPayloads requires that oversized tensors have passed both ways, and that none stays behind.
func awaitNoPayloads(t *testing.T, js jetstream.JetStream) {
	t.Helper()
	awaitStored(t, js, "OBJ_"+wire.RequestsBucket().Bucket, 0)
	awaitStored(t, js, "OBJ_"+wire.RepliesBucket().Bucket, 0)
}

// shareMesh runs a subtest beside the others on the same mesh.
func shareMesh(t *testing.T, m *mesh.Mesh, name string, test func(*testing.T, *mesh.Mesh)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, m.For(t))
	})
}
