//go:build full && linux

package onnx_test

import (
	"debug/elf"
	"encoding/binary"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// The first run of this test puts 2.3 GB into the cache.
func TestTheGPUPackagesWithoutAGPU(t *testing.T) {
	variables, err := onnx.InstallGPULibrary(t.Context(), logger(t))
	require.NoError(t, err)
	dir := filepath.Dir(strings.TrimPrefix(variables[0], "JETINFER_ONNXRUNTIME="))
	for _, library := range []string{"libonnxruntime_providers_cuda.so", "libcudnn.so.9", "libcufft.so.12", "libnvrtc.so.13"} {
		ldd := exec.CommandContext(t.Context(), "ldd", filepath.Join(dir, library))
		ldd.Env = variables
		needs, err := ldd.Output()
		require.NoError(t, err)
		require.NotContains(t, strings.ReplaceAll(string(needs), "libcuda.so.1 => not found", ""), "not found")
	}

	if known := onnx.Kernels[runtime.GOARCH]; known != nil {
		require.Equal(t, known, kernelsIn(t, filepath.Join(dir, "libonnxruntime_providers_cuda.so")))
	}

	instance, err := onnx.StartChild(t.Context(), version(t, "fixed"), "testdata", child.Device{}, variables, logger(t))
	require.NoError(t, err)
	require.Len(t, run(t, instance, matrix("x", 1, 4)), 1)
	require.NoError(t, instance.Close())

	_, err = onnx.StartChild(t.Context(), version(t, "fixed"), "testdata", child.Device{UUID: "GPU-absent"}, variables, logger(t))
	t.Log(err)
	require.ErrorContains(t, err, "cannot compute on GPU-absent")
	require.Regexp(t, `libcuda\.so\.1|no CUDA-capable device|driver version is insufficient`, err.Error())
}

// kernelsIn lists the compute capabilities that a library has machine code for, and requires that it has no PTX.
func kernelsIn(t *testing.T, library string) (found []gpu.Capability) {
	const magic, machineCode = 0xba55ed50, 2
	file, err := elf.Open(library)
	require.NoError(t, err)
	defer file.Close()
	data, err := file.Section(".nv_fatbin").Data()
	require.NoError(t, err)
	le := binary.LittleEndian
	for len(data) >= 16 {
		if le.Uint32(data) != magic { // padding
			data = data[8:]
			continue
		}
		entries := data[16 : 16+le.Uint64(data[8:])]
		data = data[16+len(entries):]
		for ; len(entries) > 0; entries = entries[uint64(le.Uint32(entries[4:]))+le.Uint64(entries[8:]):] {
			require.EqualValues(t, machineCode, le.Uint16(entries))
			found = append(found, gpu.Capability(le.Uint32(entries[28:])))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
