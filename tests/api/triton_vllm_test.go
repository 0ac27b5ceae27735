package api

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
	"github.com/jetinfer/jetinfer/tests/internal/standin"
)

func TestTritonsVLLMBackendIsAnEngine(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"llm/config.pbtxt": `backend: "vllm" instance_group [{count: 1 kind: KIND_MODEL}]`,
		"llm/1/model.json": `{"model": "facebook/opt-125m"}`,
		"llm/model.yaml":   "extends: config.pbtxt\n" + standin.Config(t),
	}))
	require.Contains(t, pyclient.Run(t, clientScript("triton_vllm.py"), m.GRPC), "passed")

	generate := func(body string) mesh.Answer { return m.Post("/v2/models/llm/generate", body) }
	sent := mesh.Decode[map[string]any](t, generate(`{"text_input": "say=body", "exclude_input_in_output": true,
		"sampling_parameters": "{\"top_k\": 5}", "parameters": {"stream": false, "temperature": 0, "stop": "\n", "min_p": 0.5}}`))
	require.JSONEq(t, `{"model": "llm", "prompt": "say=body", "max_tokens": 16, "temperature": 0, "stop": ["\n"], "min_p": 0.5, "top_k": 5,
		"stream": true, "stream_options": {"include_usage": true}}`, sent["text_output"].(string))
	require.Regexp(t, `^data: .*"text_output":"pid=\d+"}\s+data: .*"text_output":" 1"}`,
		m.Post("/v2/models/llm/generate_stream", `{"text_input": "hi", "stream": true}`).Body)
	for body, text := range map[string]string{
		`{"text_input": "hi", "stream": true, "exclude_input_in_output": false}`: "cannot be false",
		`{"text_input": "hi", "sampling_parameters": "hot"}`:                     "JSON object",
		`{"text_input": "hi", "lora_name": "sheep"}`:                             `"lora_name" is not supported`,
		`{"text_input": ["a", "b"]}`:                                             "one value",
		`{"stream": false}`:                                                      `"text_input" is missing`,
	} {
		mesh.RequireError(t, generate(body), 400, "invalid_input", text)
	}
	require.Contains(t, m.Predict("llm", `{"text_input": "hi", "stream": false}`).Body, `"text_output":"hipid=`)
	require.Contains(t, m.Post("/v1/chat/completions", `{"model": "llm", "messages": [{"role": "user", "content": "hi"}]}`).Body, `"content":"pid=`)
}
