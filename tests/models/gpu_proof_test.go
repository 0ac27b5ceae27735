package models

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

const noKernels = "CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available for execution on the device"

// gpuLookup is an ONNX model that gives the ids 0 to 2 the values 10 to 12.
func gpuLookup() string {
	g := onnxtest.New()
	table := tensor.New("", tensor.Shape{3}, []float32{10, 11, 12})
	return g.Output("y", g.Op("Gather", table, g.Input("ids", tensor.Int64, "n")), tensor.FP32, "n").File()
}

func gpuRequireLookups(t *testing.T, m *mesh.Mesh, model string) {
	t.Helper()
	mesh.RequireError(t, m.Predict(model, `{"ids": [1, 3]}`), 400, "invalid_input", "index 3 is out of range; it must be from -3 to 2")
	require.Equal(t, []float64{12, 10}, mesh.Output[[]float64](t, m.Predict(model, `{"ids": [2, 0]}`), "y"))
}

// Each model's memory leads it to one device, by the tightest fit.
func TestGPUsAreProvenAtLoad(t *testing.T) {
	t.Parallel()
	const sound, kernelless, miscounting = 0, 1, 2
	gpus := nvmlstub.New(t,
		nvmlstub.Device{Memory: 3 * nvmlstub.GiB}, nvmlstub.Device{Memory: 9 * nvmlstub.GiB, Capability: 70}, nvmlstub.Device{Memory: 10 * nvmlstub.GiB})
	gpus.Break(kernelless, noKernels)
	gpus.Break(miscounting, "")
	variables := gpus.With(gpus.ONNXRuntime())

	report, exitCode := mesh.Run(t, append(variables, "doctor", "--gpu")...)
	require.Equal(t, 1, exitCode, report)
	for _, line := range []string{
		`note +system +jetinfer \S+ \(commit \w+\) on Linux`, `ok +cuda +driver 570.0 starts, and supports CUDA up to 12.8`,
		`ok +inference +` + nvmlstub.UUID(sound) + ` gave the right answer`,
		`fail +inference .*` + nvmlstub.UUID(kernelless) + ` \(Stand-in GPU, compute capability 7.0\).*no kernel image`,
		`fail +inference .*` + nvmlstub.UUID(miscounting) + `.*gave \[0 -4.5625 .*the right answer is \[5.6875 -4.5625 `,
	} {
		require.Regexp(t, line, report)
	}

	g := onnxtest.New()
	files := map[string]string{
		"hopeless/model.onnx": g.Output("y", g.Op("Reshape", g.Input("x", tensor.FP32, 1, 4), []int{3}), tensor.FP32, 3).File(),
		"plain/model.yaml":    "gpu: {memory: 1GiB}",
		"tuned/model.yaml":    "gpu: {memory: 2GiB}\nonnx: {tf32: true, cuda: {prefer_nhwc: true, cudnn_conv_algo_search: EXHAUSTIVE}}",
		"modest/model.yaml":   "gpu: {memory: 4GiB, optional: true}",
		"needy/model.yaml":    "gpu: {memory: 10GiB}",
	}
	for _, name := range []string{"plain", "tuned", "modest", "needy"} {
		files[name+"/model.onnx"] = gpuLookup()
	}
	m, up := gpuUp(t, variables, mesh.Folder(t, files))

	require.Equal(t, nvmlstub.UUID(sound), gpuAwaitRevision(t, m, up, "plain", gpuHolds).Device)
	gpuRequireLookups(t, m, "plain")
	gpuAwaitRevision(t, m, up, "tuned", gpuHolds)
	require.Subset(t, gpus.ProviderOptions(sound), []string{
		"arena_extend_strategy=kSameAsRequested cudnn_conv_algo_search=HEURISTIC gpu_mem_limit=536870912 use_tf32=0",
		"arena_extend_strategy=kSameAsRequested cudnn_conv_algo_search=EXHAUSTIVE gpu_mem_limit=1610612736 prefer_nhwc=1 use_tf32=1",
	})

	require.Equal(t, "cpu", gpuAwaitRevision(t, m, up, "modest", gpuHolds).Device)
	up.Await(`using the CPU, since the GPU is optional.*model=modest.*no kernel image`)
	require.Equal(t, []float64{11}, mesh.Output[[]float64](t, m.Predict("modest", `{"ids": [1]}`), "y"))
	gpuAwaitReport(t, m, up, "it has given the device back", func(r status.Report) bool { return len(r.GPUs[kernelless].Holders) == 0 })

	require.Contains(t, gpuAwaitRevision(t, m, up, "needy", gpuFailed).Error, "the right answer is")
	require.Contains(t, gpuAwaitRevision(t, m, up, "hopeless", gpuFailed).Error, "every request would fail")
	require.NotEqual(t, 200, m.Get("/v2/models/hopeless/ready").Status)
}

func TestGPUWhoseCUDADoesNotStart(t *testing.T) {
	t.Parallel()
	variables := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB}).With(nvmlstub.CUDAFails(999))
	g := newGPUModels(t)
	g.write("needy", gpuLarge(1))
	g.write("modest", gpuModel{keys: "gpu: {memory: 1GiB, optional: true}", adds: 2})
	mesh.Write(t, filepath.Join(g.dir, "engine"), map[string]string{"model.yaml": "command: [absent, \"{port}\"]\ngpu: {memory: 1GiB}"})
	m, up := gpuUp(t, variables, g.dir)

	for _, model := range []string{"needy", "engine"} {
		require.Regexp(t, `CUDA does not start \(error 999.*nvidia-modprobe`, gpuAwaitRevision(t, m, up, model, gpuFailed).Error)
	}
	require.Equal(t, "cpu", gpuAwaitRevision(t, m, up, "modest", gpuHolds).Device)
	_, device := gpuAsk(t, m, "modest")
	require.Empty(t, device)
	report, _ := m.Run(append(variables, "PATH=", "doctor")...)
	require.Regexp(t, `warn +cuda +no model can use a GPU with driver 570.0: CUDA does not start.*\n +Fix: see that /dev/nvidia-uvm`, report)
}
