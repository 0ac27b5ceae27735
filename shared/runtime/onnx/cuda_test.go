//go:build full && linux

package onnx_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/child"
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

	instance, err := onnx.StartChild(t.Context(), version(t, "fixed"), "testdata", child.Device{}, variables, logger(t))
	require.NoError(t, err)
	require.Len(t, run(t, instance, matrix("x", 1, 4)), 1)
	require.NoError(t, instance.Close())

	_, err = onnx.StartChild(t.Context(), version(t, "fixed"), "testdata", child.Device{UUID: "GPU-absent"}, variables, logger(t))
	t.Log(err)
	require.ErrorContains(t, err, "cannot load fixed.onnx on GPU-absent")
	require.Regexp(t, `libcuda\.so\.1|no CUDA-capable device`, err.Error())
}
