package backends_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/backends"
)

const tensors = `max_batch_size: 8
input {name: "input__0" data_type: TYPE_FP32 dims: 4} output {name: "output__0" data_type: TYPE_FP32 dims: 1}
`

// read describes a model whose version has the given files. parameters are keys and values in turn.
func read(t *testing.T, config string, files []string, parameters ...string) (*spec.Version, error) {
	dir := filepath.Join(t.TempDir(), "m")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "1"), 0o755))
	for i := 0; i < len(parameters); i += 2 {
		config += fmt.Sprintf("\nparameters {key: %q value {string_value: %q}}", parameters[i], parameters[i+1])
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.pbtxt"), []byte(config), 0o644))
	for _, name := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "1", name), []byte(name), 0o644))
	}
	none := func(string) (*spec.Model, bool) { return nil, false }
	folders, err := modeldir.Load(t.Context(), dir, modeldir.Readers{modeldir.ONNX{}, backends.PyTorch{}, backends.FIL{}}, none, modeldir.Options{})
	if err != nil {
		return nil, err
	}
	return folders[0].Model.Latest(), nil
}

func TestFILTakesItsFileAndSettingsFromTheParameters(t *testing.T) {
	const config = `backend: "fil" instance_group {kind: KIND_GPU} ` + tensors
	files := []string{"model.txt", "xgboost.json"}
	v, err := read(t, config, files, "model_type", "xgboost_json", "is_classifier", "false", "output_class", "True", "threshold", "0.25")
	require.NoError(t, err)
	require.Equal(t, "xgboost.json", v.Entry)
	require.JSONEq(t, `{"type": "xgboost_json", "classifier": true, "probabilities": false, "threshold": 0.25, "threads": 0}`, string(v.With))
	require.Nil(t, v.GPU)

	for text, parameters := range map[string][]string{
		"needs the parameter is_classifier": {"model_type", "lightgbm"},
		"there is no xgboost.model":         {"is_classifier", "true"},
		`model_type is "catboost"`:          {"is_classifier", "true", "model_type", "catboost"},
		"Treelite checkpoint":               {"is_classifier", "true", "model_type", "treelite_checkpoint"},
		`predict_proba is "yes"`:            {"is_classifier", "true", "predict_proba", "yes"},
		`threshold is "nan"`:                {"is_classifier", "true", "threshold", "nan"},
	} {
		_, err := read(t, config, files, parameters...)
		require.ErrorContains(t, err, text)
	}
	_, err = read(t, config+`output {name: "proba" data_type: TYPE_FP32 dims: 2}`, files, "is_classifier", "true", "model_type", "lightgbm")
	require.ErrorContains(t, err, `output "proba" is not one of the fil backend's`)
}

func TestTorchScriptNeedsItsTensorsListed(t *testing.T) {
	for _, start := range []string{`platform: "pytorch_libtorch" `, `backend: "pytorch" `, ``} {
		v, err := read(t, start+tensors, []string{"model.pt"}, "INFERENCE_MODE", "false")
		require.NoError(t, err)
		require.JSONEq(t, `{"optimize": true, "inference_mode": false, "cudnn": true, "threads": 0}`, string(v.With))
		require.True(t, v.GPU.Optional)
	}
	_, err := read(t, `backend: "pytorch"`, []string{"model.pt"})
	require.ErrorContains(t, err, "must list the inputs and outputs")
}

func TestOtherBackendsSayHowToConvert(t *testing.T) {
	for platform, text := range map[string]string{"tensorrt_plan": "ONNX file that the engine was built from", "tensorflow_savedmodel": "tf2onnx"} {
		_, err := read(t, fmt.Sprintf("platform: %q ", platform)+tensors, []string{"model.plan"})
		require.ErrorContains(t, err, text)
	}
}
