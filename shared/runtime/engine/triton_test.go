package engine_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
)

// readVLLM describes a model of Triton's vllm backend that has weights in 1/llama.
func readVLLM(t testing.TB, arguments string) (*spec.Version, error) {
	dir := filepath.Join(t.TempDir(), "llm")
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"config.pbtxt":              {Data: []byte(`backend: "vllm" instance_group [{count: 1 kind: KIND_MODEL}]`)},
		"1/model.json":              {Data: []byte(arguments)},
		"1/llama/config.json":       {Data: []byte(`{}`)},
		"1/llama/tokenizer.json":    {Data: []byte(`{}`)},
		"1/llama/model.safetensors": {Data: []byte(`weights`)},
	}))
	none := func(string) (*spec.Model, bool) { return nil, false }
	folders, err := modeldir.Load(t.Context(), dir, modeldir.Readers{modeldir.ONNX{}, engine.Runtime{}}, none, modeldir.Options{})
	if err != nil {
		return nil, err
	}
	return folders[0].Model.Latest(), nil
}

func TestModelJSONBecomesTheArgumentsOfVLLM(t *testing.T) {
	v, err := readVLLM(t, "\ufeff"+`{"model": "/models/llm/1/llama/", "disable_log_requests": true, "enforce_eager": "true", "enable_prefix_caching": false,
		"gpu_memory_utilization": 0.5, "tensor_parallel_size": 2, "seed": null, "cudagraph_capture_sizes": [1, 2], "limit_mm_per_prompt": {"image": 2}}`+"\r\n")
	require.NoError(t, err)
	require.JSONEq(t, `{"engine": "vllm", "weights": "llama", "weight_bytes": 7, "args": [
		"--cudagraph-capture-sizes", "1", "2", "--no-enable-prefix-caching", "--enforce-eager", "--generation-config", "vllm",
		"--gpu-memory-utilization", "0.5", "--limit-mm-per-prompt", "{\"image\":2}", "--tensor-parallel-size", "2"]}`, string(v.With))
	require.Equal(t, &spec.GPU{Exclusive: true, Count: 2}, v.GPU)

	for arguments, text := range map[string]string{
		`{"model": "facebook/opt-125m", "revision": "v1"}`: "hf://facebook/opt-125m@v1 cannot be read",
		`{"model": "/data/llama"}`:                         "move the weights there",
		`{"model": "llama", "port": 80}`:                   "--port",
		`{}`:                                               `no "model"`,
		`["llama"]`:                                        "must be a JSON object",
	} {
		_, err := readVLLM(t, arguments)
		require.ErrorContains(t, err, text)
		require.ErrorContains(t, err, "model.json")
	}
}

func FuzzModelJSON(f *testing.F) {
	for _, seed := range []string{`{"model": "llama", "a": [{}], "tensor_parallel_size": "x"}`, `{"model": "llm"}`, `null`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arguments string) {
		if v, err := readVLLM(t, arguments); err == nil {
			require.Equal(t, spec.RuntimeEngine, v.Runtime)
		}
	})
}
