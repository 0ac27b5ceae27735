package modeldir_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestOnlyALargeONNXModelOnTheCPULeavesInstancesToTheCPUs(t *testing.T) {
	large := tree{"m/model.onnx": onnxFile(tensor.Shape{-1, 4}, "weights.bin"), "m/weights.bin": strings.Repeat("w", spec.LargeWeights)}
	for yaml, want := range map[string]int{
		"":                                       0,
		"batch: false":                           0,
		"service: preprocess":                    0,
		"instances: 1":                           1,
		"instances: 3":                           3,
		"ordered: true":                          1,
		"gpu: {memory: 1GiB}":                    1,
		"gpu: {exclusive: true, optional: true}": 1,
	} {
		files := maps.Clone(large)
		files["m/model.yaml"] = yaml
		require.Equal(t, want, files.version(t).Instances, yaml)
	}
	large["m/weights.bin"] = "few"
	require.Equal(t, 1, large.version(t).Instances)
}
