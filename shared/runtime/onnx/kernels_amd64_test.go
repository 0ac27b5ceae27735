package onnx_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

func TestWhichDevicesSuit(t *testing.T) {
	t.Setenv("JETINFER_ONNXRUNTIME", "")
	for capability, suits := range map[gpu.Capability]bool{0: true, 61: false, 70: false, 75: true, 87: true, 90: true, 100: false, 103: false, 120: true} {
		require.Equal(t, suits, onnx.Runtime{}.Suits(capability) == nil, capability)
	}
	t.Setenv("JETINFER_ONNXRUNTIME", "another build")
	require.NoError(t, onnx.Runtime{}.Suits(70))
}
