package models

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

const gpuSignature = `
inputs: [{name: x, datatype: INT64, shape: [-1]}]
outputs: [{name: n, datatype: INT64, shape: [-1]}, {name: device, datatype: BYTES, shape: [1]}]
`

// gpuSource notes each load, takes its memory, and adds its own number to x.
const gpuSource = `import os, time
import vram

class Model:
    def load(self, context):
        self.p = context.parameters
        with open(self.p["notes"], "a") as notes:
            print(self.p["name"], file=notes)
        vram.allocate(self.p["takes"])
        while os.path.exists(f"{self.p['notes']}.stall-{self.p['adds']}"):
            time.sleep(0.02)
        if self.p["adds"] < 0:
            raise RuntimeError("these weights are broken")

    def answer(self, n):
        time.sleep(0.03)
        return {"n": n, "device": [os.environ.get("CUDA_VISIBLE_DEVICES", "")]}

`

const (
	gpuPredict  = "    def predict(self, inputs):\n        return self.answer(inputs['x'] + self.p['adds'])\n"
	gpuStream   = "    def predict(self, inputs):\n        while True:\n            yield self.answer(inputs['x'])\n"
	gpuSequence = "    def predict(self, inputs, state):\n        state['n'] = state.get('n', 0) + inputs['x']\n        return self.answer(state['n'])\n"
)

// gpuModel is a Python model that takes memory on a GPU.
type gpuModel struct {
	// keys are more lines of model.yaml, and takes is the GiB that it allocates when it loads.
	keys  string
	takes int
	// adds tells revisions apart. A negative one fails to load.
	adds    int
	predict string
}

// gpuLarge needs most of an 8 GiB device.
func gpuLarge(adds int) gpuModel { return gpuModel{keys: "gpu: {memory: 6GiB}", takes: 6, adds: adds} }

type gpuModels struct {
	t          *testing.T
	dir, notes string
	// vram is the source of the module that takes memory.
	vram string
}

func newGPUModels(t *testing.T) gpuModels {
	return gpuModels{t, t.TempDir(), filepath.Join(t.TempDir(), "loads"), nvmlstub.VRAM}
}

// write makes a model, or one of its versions, and returns that folder.
func (g gpuModels) write(folder string, model gpuModel) string {
	if model.predict == "" {
		model.predict = gpuPredict
	}
	parameters := fmt.Sprintf("parameters: {name: %q, notes: %q, takes: %d, adds: %d}\n", folder, g.notes, model.takes, model.adds)
	dir := filepath.Join(g.dir, folder)
	mesh.Write(g.t, dir, map[string]string{
		"model.py": gpuSource + model.predict, "vram.py": g.vram, "model.yaml": gpuSignature + parameters + model.keys,
	})
	return dir
}

// stall keeps the revisions with a number from finishing their load.
func (g gpuModels) stall(adds int) (resume func()) {
	path := fmt.Sprintf("%s.stall-%d", g.notes, adds)
	require.NoError(g.t, os.WriteFile(path, nil, 0o644))
	return func() { require.NoError(g.t, os.Remove(path)) }
}

// loads lists the folders in the order in which they were loaded.
func (g gpuModels) loads() []string {
	notes, _ := os.ReadFile(g.notes)
	return strings.Fields(string(notes))
}

// gpuUp runs `up` on a broker of the test's, with variables.
func gpuUp(t *testing.T, variables []string, dir string, flags ...string) (*mesh.Mesh, *mesh.Process) {
	m := mesh.New(t)
	up := m.Start(slices.Concat(variables, []string{"JETINFER_GRPC=127.0.0.1:0", "up", dir, "--http", "127.0.0.1:0"}, flags)...)
	up.Await(`jetinfer is ready`)
	m.HTTP = up.Await(`HTTP +(\S+)\n`)
	return m, up
}

// gpuAsk sends 0, and returns the answer with the device that computed it.
func gpuAsk(t *testing.T, m *mesh.Mesh, model string) (n int, device string) {
	t.Helper()
	answer := m.Predict(model, fixture.SumBody(0))
	return mesh.Output[[]int](t, answer, "n")[0], mesh.Output[[]string](t, answer, "device")[0]
}

func gpuRequireAnswer(t *testing.T, m *mesh.Mesh, model string, want int) {
	t.Helper()
	n, _ := gpuAsk(t, m, model)
	require.Equal(t, want, n)
}

func gpuTraffic(t *testing.T, m *mesh.Mesh, model string) *mesh.Traffic {
	return mesh.StartTraffic(t, 2, func() mesh.Answer { return m.Predict(model, fixture.SumBody(0)) })
}

// gpuAwaitReport waits until a process's model service reports something, and returns that report.
func gpuAwaitReport(t *testing.T, m *mesh.Mesh, p *mesh.Process, what string, holds func(status.Report) bool) (found status.Report) {
	t.Helper()
	mesh.Until(t, what, func() bool {
		return slices.ContainsFunc(mesh.Decode[struct{ Replicas []status.Report }](t, m.Get("/api/replicas")).Replicas, func(r status.Report) bool {
			found = r
			return r.PID == p.PID() && r.Service == "model" && holds(r)
		})
	})
	return found
}

// gpuAwaitRevision waits until a model has one revision, for which something holds.
func gpuAwaitRevision(t *testing.T, m *mesh.Mesh, p *mesh.Process, model string, holds func(status.Revision) bool) status.Revision {
	t.Helper()
	return gpuAwaitReport(t, m, p, model+" is as expected", func(r status.Report) bool {
		return len(r.Models[model].Revisions) == 1 && holds(r.Models[model].Revisions[0])
	}).Models[model].Revisions[0]
}

func gpuHolds(r status.Revision) bool  { return r.State == status.Serving && r.Device != "" }
func gpuAwaits(r status.Revision) bool { return r.State == status.Serving && r.AwaitsGPU }
func gpuFailed(r status.Revision) bool { return r.State == status.Failed }
