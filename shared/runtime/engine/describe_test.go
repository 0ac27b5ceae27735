package engine_test

import (
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/format/modeldir/foldertest"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/pretrained"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

type files = foldertest.Files

// repository is a Hub with the files of one folder.
type repository struct {
	files
	dir string
}

func (r repository) Resolve(context.Context, string, []string) (pinned []spec.HubFile, _ error) {
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		pinned = append(pinned, spec.HubFile{Path: name, Repo: "a/b", RepoPath: name, Size: 1})
	}
	return pinned, nil
}

func (r repository) Fetch(_ context.Context, file spec.HubFile) (string, error) {
	return filepath.Join(r.dir, file.Path), nil
}

func describe(t *testing.T, local, remote files) (*spec.Version, error) {
	readers := modeldir.Readers{python.Runtime{}, pretrained.Runtime{}, engine.Runtime{}}
	folders, err := modeldir.Load(t.Context(), local.Write(t, "llm"), readers, nil, modeldir.Options{Hub: repository{remote, remote.Write(t, "llm")}, NoCode: true})
	if err != nil {
		return nil, err
	}
	return folders[0].Model.Versions[0], nil
}

var (
	gguf  = "GGUF\x03\x00\x00\x00" + string(make([]byte, 16))
	saved = files{"config.json": `{"architectures": ["LlamaForCausalLM"]}`, "model.safetensors": "w", "tokenizer.json": "{}"}
	byID  = files{"model.yaml": "source: hf://a/b\nruntime: transformers\n"}
)

func TestWhatAFolderBecomes(t *testing.T) {
	for name, c := range map[string]struct {
		local, remote   files
		engine, weights string
		kept            []string
	}{
		"a lone file": {local: files{"A.GGUF": gguf}, engine: "llama.cpp", weights: "A.GGUF", kept: []string{"A.GGUF"}},
		"parts and a projector": {
			local:  files{"a-00001-of-00002.gguf": gguf, "a-00002-of-00002.gguf": gguf, "mmproj-bf16.gguf": gguf, "mmproj-f16.gguf": gguf},
			engine: "llama.cpp", weights: "a-00001-of-00002.gguf", kept: []string{"a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "mmproj-f16.gguf"},
		},
		"a repository of GGUF files": {
			local: byID, remote: files{"a-Q4_K_M.gguf": "", "a-Q8_0.gguf": "", "config.json": saved["config.json"], "README.md": ""},
			engine: "llama.cpp", weights: "a-Q4_K_M.gguf", kept: []string{"a-Q4_K_M.gguf"},
		},
		"one of its files": {
			local: files{"model.yaml": "source: hf://a/b\nruntime: engine\nweights: a-Q8_0.gguf\n"}, remote: saved.With(files{"a-Q4_K_M.gguf": "", "a-Q8_0.gguf": ""}),
			engine: "llama.cpp", weights: "a-Q8_0.gguf", kept: []string{"a-Q8_0.gguf"},
		},
		"a saved folder": {local: saved.With(files{"model.yaml": "concurrency: 2"}), engine: "transformers", weights: ".", kept: []string{"config.json", "model.safetensors", "tokenizer.json"}},
		"a Hub id": {
			local: byID, remote: saved.With(files{"model.py": "", "requirements.txt": "", "a.gguf": "", "model.onnx": "", "pytorch_model.bin": ""}),
			engine: "transformers", weights: ".", kept: []string{"config.json", "model.safetensors", "tokenizer.json"},
		},
	} {
		v, err := describe(t, c.local, c.remote)
		require.NoError(t, err, name)
		var with struct{ Engine, Weights string }
		require.NoError(t, json.Unmarshal(v.With, &with))
		var kept []string
		for _, file := range v.Files {
			kept = append(kept, file.Path)
		}
		for _, file := range v.HubFiles {
			kept = append(kept, file.Path)
		}
		require.Equal(t, []any{spec.RuntimeEngine, c.engine, c.weights, c.kept}, []any{v.Runtime, with.Engine, with.Weights, kept}, name)
		require.True(t, v.GPU.Optional, name)
	}

	v, err := describe(t, saved.With(files{"model.yaml": "engine: vllm"}), nil)
	require.NoError(t, err)
	require.Equal(t, &spec.GPU{Exclusive: true}, v.GPU)
	v, err = describe(t, files{"a.gguf": gguf, "model.py": "", "model.yaml": "gpu: {memory: 1GiB, count: 2}"}, nil)
	require.NoError(t, err)
	require.Equal(t, []any{spec.RuntimePython, 2}, []any{v.Runtime, v.GPU.Count})
}

func TestMistakesSayWhatToDo(t *testing.T) {
	yaml := func(text string) files { return files{"a.gguf": gguf, "model.yaml": text} }
	for want, folder := range map[string]files{
		`several GGUF files \(a.gguf, b.gguf\)`: {"a.gguf": gguf, "b.gguf": gguf},
		`a-00002-of-00002.gguf is missing`:      {"a-00001-of-00002.gguf": gguf},
		`pointer of Git LFS`:                    {"a.gguf": "version https://git-lfs"},
		`cut short`:                             {"a.gguf": gguf[:20]},
		`did you mean "llama.cpp"`:              yaml("engine: llamacpp"),
		`did you mean "a.gguf"`:                 yaml("weights: aa.gguf"),
		`args has --host`:                       yaml("args: [--host=0.0.0.0]"),
		`args has --api_key`:                    yaml("args: [--api_key, k]"),
		`vllm needs config.json`:                yaml("engine: vllm"),
		`where to listen`:                       yaml("command: [server]"),
		`batch cannot be declared`:              yaml("batch: true"),
		`gpu.count is 0`:                        yaml("gpu: {exclusive: true, count: 0}"),
		"`trust_remote_code: true`":             saved.With(files{"tokenizer_config.json": `{"auto_map": {}}`}),
	} {
		_, err := describe(t, folder, nil)
		require.Error(t, err, want)
		require.Regexp(t, want, err.Error())
	}
}
