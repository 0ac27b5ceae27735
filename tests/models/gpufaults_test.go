package models

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

// crampedModel has room for four rows, and fails as PyTorch does.
const crampedModel = `
import os, time

class OutOfMemoryError(RuntimeError): pass

class Model:
    broken = False

    def predict(self, inputs, parameters):
        rows = inputs["text"].tolist()
        while b"hold" in rows and not os.path.exists(parameters["release"]):
            time.sleep(0.01)
        self.broken |= b"fatal" in rows
        if self.broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if len(rows) > 4 or b"huge" in rows:
            raise OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return {"echo": rows}
`

func TestFaultsOfAGPU(t *testing.T) {
	t.Parallel()
	control := t.TempDir()
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"cramped/model.py": crampedModel,
		"cramped/model.yaml": fmt.Sprintf(`
inputs: [{name: text, datatype: BYTES, shape: [-1]}]
outputs: [{name: echo, datatype: BYTES, shape: [-1]}]
batch: {max_rows: 32}
tasks: {attempts: 1}
parameters: {release: %q}
`, control+"/release"),
	}))

	ids := []string{fixture.TaskSubmit(t, m, "cramped", "hold")}
	mesh.Until(t, "the first task runs", func() bool { return fixture.TaskStatus(t, m, ids[0]).State == task.Running })
	for i := range 16 {
		ids = append(ids, fixture.TaskSubmit(t, m, "cramped", fmt.Sprint(i)))
	}
	mesh.Write(t, control, map[string]string{"release": ""})
	for _, id := range ids {
		fixture.TaskEnds(t, m, id, task.Succeeded, 1)
	}
	m.Broker.Await(`lowering this instance's row limit" .*model=cramped version=1 from=32 to=[34]`)

	many := slices.Repeat([]string{"a", "b", "c"}, 10)
	require.Equal(t, many, mesh.Output[[]string](t, m.Predict("cramped", fixture.ErrandBody(many...)), "echo"))
	mesh.RequireError(t, m.Predict("cramped", fixture.ErrandBody("huge")), http.StatusInternalServerError, "model_failed", "a single row does not fit")

	mesh.RequireError(t, m.Predict("cramped", fixture.ErrandBody("fatal")), http.StatusInternalServerError, "model_crashed", "fatal CUDA error")
	require.Equal(t, []string{"a"}, mesh.Output[[]string](t, m.Predict("cramped", fixture.ErrandBody("a")), "echo"))
	require.NotContains(t, m.Broker.Output(), "several requests in a row")
}

func TestTheRunnerCommand(t *testing.T) {
	t.Parallel()
	output, exitCode := mesh.Run(t, "runner")
	require.Equal(t, 1, exitCode)
	require.Contains(t, output, "only jetinfer itself starts this command")

	// Only the child opens the library.
	missing := filepath.Join(t.TempDir(), "missing.so")
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{
		"double/model.onnx": mesh.Read(t, "shared/runtime/onnx/testdata/fixed.onnx"), "double/model.yaml": "gpu: {memory: 1GiB}",
	}))
	m.Start(gpus.With("JETINFER_ONNXRUNTIME="+missing, "model", "double")...).Await("cannot load ONNX Runtime from " + regexp.QuoteMeta(missing))
}
