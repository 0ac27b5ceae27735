//go:build gpu

package models

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// cudaVRAM takes real memory through the driver, which needs no framework.
const cudaVRAM = `import ctypes

def allocate(gibibytes):
    cuda = ctypes.CDLL("libcuda.so.1")
    count, context, address = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    def call(name, *arguments):
        if code := getattr(cuda, name)(*arguments):
            raise RuntimeError(f"{name} gave {code}")
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    assert count.value == 1, f"the model sees {count.value} devices"
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(gibibytes << 30))
`

// realGPU returns the first device, and the variables that make it a process's only one.
// Its tests do not run in parallel, and use the host's own reservations.
func realGPU(t *testing.T) (gpu.Device, []string) {
	host := gpu.Open()
	require.NotZero(t, host.Count(), "these tests need a GPU: %v", host.Problem())
	device := host.Devices()[0]
	require.NotNil(t, device.MemoryUsed)
	require.GreaterOrEqual(t, device.MemoryTotal-*device.MemoryUsed, int64(6<<30), "these tests need 6 GiB free")
	return device, []string{"CUDA_VISIBLE_DEVICES=" + device.UUID}
}

func TestRealGPUTurnsAndRollover(t *testing.T) {
	device, only := realGPU(t)
	takes := int((device.MemoryTotal-*device.MemoryUsed)>>30)/2 + 1 // CUDA itself refuses a second such model.
	large := func(adds int) gpuModel {
		return gpuModel{keys: fmt.Sprintf("gpu: {memory: %dGiB}", takes+1), takes: takes, adds: adds}
	}
	g, m := newGPUModels(t), mesh.New(t)
	g.vram = cudaVRAM
	g.write("a", large(1))
	g.write("b", large(2))
	m.Push(g.dir)
	m.Gateway()
	a := m.Start(append(only, "model", "a")...)
	require.Equal(t, device.UUID, gpuAwaitRevision(t, m, a, "a", gpuHolds).Device)
	gpuAwaitReport(t, m, a, "NVML shows the model's memory", func(r status.Report) bool { return *r.GPUs[0].MemoryUsed >= int64(takes)<<30 })

	b := m.Start(append(only, "model", "b")...)
	forA, forB := gpuTraffic(t, m, "a"), gpuTraffic(t, m, "b")
	for range 3 {
		forB.Await(5)
		forA.Await(5)
	}
	m.Push(g.write("a", large(3)))
	require.Contains(t, fixture.PuppetRefusal(t, m, "push", g.write("a", large(-1))), "these weights are broken")
	gpuRequireAnswer(t, m, "a", 3)
	require.Empty(t, slices.Concat(forA.Stop(), forB.Stop()))

	gpuRequireAnswer(t, m, "a", 3)
	a.Kill()
	gpuRequireAnswer(t, m, "b", 2)
	require.NotContains(t, a.Output()+b.Output(), "cuMemAlloc_v2 gave", "a model loaded before the memory was free")
}

func TestRealGPUAgreesWithTheCPU(t *testing.T) {
	device, only := realGPU(t)
	network := mesh.Read(t, filepath.Join("examples", "digits", "mlp", "model.onnx"))
	dir := mesh.Folder(t, map[string]string{
		"cpu/model.onnx": network, "cuda/model.onnx": network, "cuda/model.yaml": "gpu: {memory: 1GiB, exclusive: true}",
	})
	m, up := gpuUp(t, only, dir)
	require.Equal(t, device.UUID, gpuAwaitRevision(t, m, up, "cuda", gpuHolds).Device)
	input := mesh.Decode[struct{ Inputs []struct{ Name string } }](t, m.Get("/v2/models/cpu")).Inputs[0].Name
	body := fixture.GraphJSON(t, map[string]any{input: [][][][]float64{{slices.Repeat([][]float64{{0, 0, 0.5, 1, 1, 0.5, 0, 0}}, 8)}}})
	want := mesh.Output[[][]float64](t, m.Predict("cpu", body), "probabilities")[0]
	require.InDeltaSlice(t, want, mesh.Output[[][]float64](t, m.Predict("cuda", body), "probabilities")[0], 1e-5)
}

func TestRealGPUPassesTheDoctor(t *testing.T) {
	realGPU(t)
	report, exitCode := mesh.Run(t, "doctor", "--gpu")
	t.Log(report)
	require.Zero(t, exitCode)
	require.Contains(t, report, "gave the right answer")
}

func TestRealGPURefusesBadIndicesAndKeepsToItsMemory(t *testing.T) {
	device, only := realGPU(t)
	m, up := gpuUp(t, only, mesh.Folder(t, map[string]string{"lookup/model.onnx": gpuLookup(), "lookup/model.yaml": "gpu: {memory: 2GiB}"}))
	require.Equal(t, device.UUID, gpuAwaitRevision(t, m, up, "lookup", gpuHolds).Device)
	gpuRequireLookups(t, m, "lookup")
	now, _ := realGPU(t)
	require.Less(t, *now.MemoryUsed-*device.MemoryUsed, int64(2<<30))
}
