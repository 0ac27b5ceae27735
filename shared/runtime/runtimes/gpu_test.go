//go:build gpu

package runtimes_test

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

const models = "../onnx/testdata/"

// TestMain is also the child that a load starts.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == gpu.CheckCommand {
		gpu.Check(os.Stdout)
	} else if len(os.Args) < 2 || os.Args[1] != onnx.Command {
		m.Run()
	} else if err := onnx.Serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

// realGPU is the host's last GPU, which is not the one that CUDA would choose if there are several.
func realGPU(t *testing.T, memory int64) load.Device {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").Output()
	require.NoError(t, err, "this test needs an NVIDIA GPU")
	uuids := strings.Fields(string(output))
	require.NotEmpty(t, uuids, "this test needs an NVIDIA GPU")
	return load.Device{UUID: uuids[len(uuids)-1], Memory: memory}
}

func onnxVersion(t *testing.T, name string) *spec.Version {
	t.Helper()
	file, err := onnxfile.Read(models + name + ".onnx")
	require.NoError(t, err)
	return &spec.Version{Model: name, Number: 1, Runtime: spec.RuntimeONNX, Entry: name + ".onnx", Instances: 1, Inputs: file.Inputs, Outputs: file.Outputs}
}

func TestGPUComputesONNX(t *testing.T) {
	runner := loadOn(t, onnxVersion(t, "matmul"), models, realGPU(t, 256<<20))[0]
	outputs, err := runner.Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{
		tensor.New("a", tensor.Shape{2, 2}, []float32{1, 2, 3, 4}), tensor.New("b", tensor.Shape{2, 2}, []float32{5, 6, 7, 8}),
	}})
	require.NoError(t, err)
	require.Equal(t, []float64{19, 22, 43, 50}, outputs[0].Float64s())
}

// Only the CUDA provider has the limit, so this also shows that the CPU did not do the work.
func TestGPUOutOfMemoryIsHalved(t *testing.T) {
	const rows, columns, limit = 32, 1 << 18, 32 << 20 // each tensor alone takes the limit
	v := onnxVersion(t, "add")
	handler := batch.New(v, &spec.Batch{MaxRows: rows}, loadOn(t, v, models, realGPU(t, limit))[0], slog.New(slog.DiscardHandler))
	a := tensor.New("a", tensor.Shape{rows, columns}, slices.Repeat([]float32{1.5}, rows*columns))
	var reply infer.Reply
	handler.Handle([]*infer.Job{{
		Request: infer.Request{Inputs: []tensor.Tensor{a, a.Renamed("b")}}, Context: t.Context(), Emit: func(r infer.Reply) { reply = r },
	}})
	require.Nil(t, reply.Err)
	require.True(t, slices.Equal(slices.Repeat([]float32{3}, rows*columns), tensor.Values[float32](reply.Outputs[0])))
	require.Less(t, handler.Room(infer.Live), rows/2)
}

func TestGPUIsTheOnlyOneThatPythonSees(t *testing.T) {
	const probe = `[(cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(n)), cuda.cuDeviceGetUuid(uuid, 0), n.value, uuid.raw.hex())[3:]` +
		` for cuda, n, uuid in [(ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16))]][0]`
	device := realGPU(t, 0)
	want := fmt.Sprintf("(1, '%s')", strings.ReplaceAll(strings.TrimPrefix(device.UUID, "GPU-"), "-", ""))
	require.Equal(t, want, evaluate(t, spec.Version{Service: spec.ServiceModel, GPU: &spec.GPU{Exclusive: true}}, device, probe))
	require.Regexp(t, `^\(0, `, evaluate(t, spec.Version{Service: spec.ServicePreprocess}, load.Device{}, probe))
}
