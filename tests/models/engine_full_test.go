//go:build full

package models

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

const (
	smolName = "SmolLM2-135M-Instruct"
	smolID   = "hf://HuggingFaceTB/" + smolName
	capital  = `"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0, "max_tokens": 7`
	// paris is what transformers itself answers.
	paris = "The capital of France is Paris."
)

// convertSmol returns the path of a GGUF file.
func convertSmol(t *testing.T) string {
	log, dir := slog.New(slog.NewTextHandler(t.Output(), nil)), t.TempDir()
	client := hub.NewClient(log)
	files, err := client.Resolve(t.Context(), smolID, []string{"config.json", "tokenizer*.json", "model.safetensors"})
	require.NoError(t, err)
	for _, file := range files {
		local, err := client.Fetch(t.Context(), file)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(local, filepath.Join(dir, file.Path)))
	}
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"gguf==0.19.0"}}, log)
	require.NoError(t, err)
	target := filepath.Join(t.TempDir(), "smol (f16).gguf")
	output, err := mesh.Tie(t, exec.Command(python, mesh.Path("tests/testdata/engines/to_gguf.py"), dir, target)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return target
}

func TestLlamaCpp(t *testing.T) {
	t.Setenv(engine.LlamaVariable, cmp.Or(os.Getenv(engine.LlamaVariable), mesh.Path("bin/llama/bin/llama-server")))
	t.Setenv("LLAMA_ARG_THREADS", "1") // Its threads spin, which on a busy machine is far slower.
	weights := convertSmol(t)
	t.Run("tools and embeddings", func(t *testing.T) { llamaCallsToolsAndEmbeds(t, weights) })
	m, model := mesh.Up(t, weights), "smol-f16"
	m.Broker.Await(`engine=llama.cpp concurrency=4`)
	requireRealEngine(t, m, model, 4)
	require.Contains(t, pyclient.Run(t, mesh.Path("tests/testdata/clients/openai_llama.py"), m.HTTP, model), "passed")

	answer := passThrough(t, m, model, "messages", "{"+capital+"}")
	require.Equal(t, paris, answer.Get("content.0.text").Str, answer.Raw)
	require.Positive(t, answer.Get("usage.output_tokens").Int())
	const schema = `{"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": ["Oslo"]}}}`
	require.Contains(t, engineText(t, m, model, "{"+capital+`, "response_format": `+schema+"}"), `"Oslo"`)
	mesh.RequireError(t, m.Predict(model, `{"openai_route": "embeddings", "openai_body": {"input": "a"}}`), http.StatusBadRequest, "invalid_input", "answered 501")
	mesh.RequireError(t, m.Predict(model, `{"openai_route": "chat/completions", "openai_body": {`+capital+`, "tools": [{}]}}`), http.StatusBadRequest, "invalid_input", "no place for")
	requireEnginesEnd(t, m)
}

func llamaCallsToolsAndEmbeds(t *testing.T, weights string) {
	dir := mesh.Folder(t, map[string]string{
		"agent/model.yaml": `args: [--chat-template-file, "{dir}/tools.jinja"]`, "agent/tools.jinja": mesh.Read(t, "tests/testdata/engines/tools.jinja"),
		"embed/model.yaml": "args: [--embeddings, --pooling, mean, --ctx-size, '512']",
	})
	for _, model := range []string{"agent", "embed"} {
		require.NoError(t, os.Link(weights, filepath.Join(dir, model, "smol.gguf")))
	}
	m := mesh.Up(t, dir)
	// So small a model calls a tool only after examples.
	const (
		question = `{"role": "user", "content": "Weather?"}`
		call     = `{"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Paris\"}"}}]}`
		tool     = `{"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris"]}}, "required": ["city"]}}}`
		image    = `{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]}`
	)
	answer := passThrough(t, m, "agent", "chat/completions",
		`{"messages": [`+strings.Repeat(question+","+call+",", 3)+question+`], "tools": [`+tool+`], "tool_choice": "required", "temperature": 0, "max_tokens": 60}`)
	require.Equal(t, "weather", answer.Get("choices.0.message.tool_calls.0.function.name").Str, answer.Raw)
	require.JSONEq(t, `{"city": "Paris"}`, answer.Get("choices.0.message.tool_calls.0.function.arguments").Str)
	mesh.RequireError(t, m.Predict("agent", image), http.StatusBadRequest, "invalid_input", "reads only text")

	require.Equal(t, "[576,576]", passThrough(t, m, "embed", "embeddings", `{"input": ["a cat", "a dog"]}`).Get("[data.0.embedding.#,data.1.embedding.#]").Raw)
	shortened := m.Predict("embed", `{"openai_route": "embeddings", "openai_body": {"input": "a cat", "dimensions": 8}}`)
	mesh.RequireError(t, shortened, http.StatusBadRequest, "invalid_input", "cannot shorten")
}

func TestTransformersEngine(t *testing.T) {
	t.Setenv(engine.LlamaVariable, "none")
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	m := mesh.Up(t, smolID)
	requireRealEngine(t, m, smolName, 1)
	require.Contains(t, m.Post("/v1/chat/completions", `{"model": "HuggingFaceTB/`+smolName+`", `+capital+"}").Body, paris)
	mesh.RequireError(t, m.Predict(smolName, "{"+capital+`, "response_format": {"type": "json_object"}}`), http.StatusBadRequest, "invalid_input", "does not implement")
	const image = `{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]}`
	mesh.RequireError(t, m.Predict(smolName, image), http.StatusBadRequest, "invalid_input", "reads only text")
	requireEnginesEnd(t, m)
}

func requireRealEngine(t *testing.T, m *mesh.Mesh, model string, slots int) {
	requireOutputs(t, fmt.Sprintf(`{"text": %q, "finish_reason": "length", "input_token_count": 37, "output_token_count": 7}`, paris), m.Predict(model, "{"+capital+"}"))
	text, _ := openEngineStream(t, m, model, "{"+capital+"}").rest()
	require.Equal(t, paris, text)
	require.Contains(t, engineText(t, m, model, `{"prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 3}`), "5")
	require.Equal(t, " 4, 5,", engineText(t, m, model, `{"prompt": "1, 2, 3,", "temperature": 0, "max_tokens": 12, "stop": " 6,"}`))
	answer := passThrough(t, m, model, "chat/completions", "{"+capital+"}")
	require.Equal(t, []any{model, paris, 44.0}, answer.Get("[model,choices.0.message.content,usage.total_tokens]").Value(), answer.Raw)
	answer = passThrough(t, m, model, "responses", `{"input": "What is the capital of France?", "temperature": 0, "max_output_tokens": 7}`)
	require.Equal(t, paris, answer.Get("output.0.content.0.text").Str, answer.Raw)
	mesh.RequireError(t, m.Predict(model, promptOf("%s", strings.Repeat("word ", 9000))), http.StatusBadRequest, "invalid_input", "tokens")

	// If the callers who leave kept their slots, the next would wait for thousands of tokens.
	var holders []engineStream
	for range slots {
		holders = append(holders, openEngineStream(t, m, model, `{"prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 8000}`))
	}
	for _, holder := range holders {
		holder.leave()
	}
	began := time.Now()
	engineText(t, m, model, `{"prompt": "1,", "max_tokens": 1}`)
	t.Log("an answer after all callers had left took", time.Since(began))
}

// requireEnginesEnd also requires that no process of the engine has a TCP socket that listens.
func requireEnginesEnd(t *testing.T, m *mesh.Mesh) {
	var family []int
	for next := []int{m.Broker.PID()}; len(next) > 0; next = next[1:] {
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", next[0]))
		for _, list := range lists {
			text, _ := os.ReadFile(list)
			for word := range strings.FieldsSeq(string(text)) {
				var pid int
				_, _ = fmt.Sscan(word, &pid)
				family, next = append(family, pid), append(next, pid)
			}
		}
	}
	require.GreaterOrEqual(t, len(family), 2, "a keeper and its engine")
	var listening []string
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(name)
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); fields[3] == "0A" {
				listening = append(listening, "socket:["+fields[9]+"]")
			}
		}
	}
	for _, pid := range family {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			require.False(t, slices.Contains(listening, target), descriptor)
		}
	}
	m.Broker.Kill()
	awaitGone(t, family...)
}
