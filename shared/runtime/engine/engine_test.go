package engine

import (
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
)

func part(text string) string { return `{"messages": [{"role": "user", "content": [` + text + `]}]}` }

// guarded says what a refusal has, without and with fetch_urls.
var guarded = map[string][2]string{
	part(`{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}`):             {},
	part(`{"type": "input_audio", "input_audio": {"data": "/9j/AAAA", "format": "wav"}}`):         {},
	part(`{"type": "tool_use", "input": {"url": "https://a.example", "path": "x"}}`):              {},
	`{"tools": [{"function": {"parameters": {"url": "x"}}}], "response_format": {"path": "x"}}`:   {},
	part(`{"type": "image_url", "image_url": {"url": "https://a.example/a.png"}}`):                {"fetch_urls"},
	part(`{"type": "image", "source": {"type": "url", "url": "http://a.example/a.png"}}`):         {"fetch_urls"},
	part(`{"type": "image_url", "image_url": "file:///a.png"}`):                                   {"data: URL", "data: URL"},
	part(`{"type": "image_url", "image_url": {"url": "data:,", "\u0075rl": "a.png"}}`):            {"data: URL", "data: URL"},
	part(`{"type": "input_audio", "input_audio": {"data": "a.wav"}}`):                             {"data: URL", "data: URL"},
	`{"input": [{"image": "a.png"}]}`:                                                             {"data: URL", "data: URL"},
	`{"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}`:                                      {"engine's host", "engine's host"},
	`{"tools": [{"type": "mcp", "server_url": "https://a.example"}], "generation_config": null }`: {"engine's host", "engine's host"},
}

func TestGuard(t *testing.T) {
	for text, refusals := range guarded {
		var body fields
		require.NoError(t, json.Unmarshal([]byte(text), &body))
		for i, want := range refusals {
			if err := (&settings{FetchURLs: i == 1}).guard(body); want == "" {
				require.NoError(t, err, text)
			} else {
				require.ErrorContains(t, err, want, text)
			}
		}
	}
}

func TestStopTextsAreCutOff(t *testing.T) {
	for pieces, want := range map[string]string{"a|b E|N|D c|": "a|b ||||", "a E|N|x|E|": "a ||ENx||E", "é\n\n|": "é|"} {
		cutter, parts := newStopCutter([]byte(`["END", "\n\n"]`)), strings.Split(pieces, "|")
		for i, piece := range parts {
			event := openai.EngineEvent{Text: piece, Ends: i == len(parts)-1}
			data := cutter.cut(openai.Chat, []byte(`{"choices":[{"delta":{"content":`+string(raw(piece))+`}}]}`), &event)
			event, _ = openai.ReadEvent(openai.Chat, data)
			parts[i] = event.Text
		}
		require.Equal(t, strings.TrimRight(want, "|"), strings.TrimRight(strings.Join(parts, "|"), "|"))
	}
}

func TestWhatAnEngineWouldDisregardIsRefused(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/"+tokenizerFile, []byte(`{"eos_token": "<tool>", "chat_template": "{{ messages }}"}`), 0o600))
	require.True(t, (&plan{settings: settings{Engine: transformers}, dir: dir}).dropsTools(&process{}))
	require.False(t, (&plan{}).dropsTools(&process{templates: "{{ tools }}"}))
	require.False(t, (&plan{}).dropsTools(&process{}))
	for body, want := range map[string]string{
		`{"tools": [{}]}`: "no place for", `{"messages": [ ]}`: "is empty", `{"tools": [ ]}`: "", `{"tools": [{}], "tool_choice": "none"}`: "",
		`{"dimensions": 1}`: "gives 2", `{"dimensions": 2}`: "",
	} {
		for _, vector := range []string{`[1, 2]`, `"AAAAAAAAAAA="`} {
			rows, err := newRows(infer.Batch{Inputs: openai.EngineInputs(openai.Embeddings, []byte(body))})
			require.NoError(t, err)
			r, err := rows.request(0, &settings{noTools: true})
			if err == nil {
				err = r.checkDimensions([]byte(`{"data": [{"embedding": ` + vector + `}]}`))
			}
			if want == "" {
				require.NoError(t, err, body)
			} else {
				require.ErrorContains(t, err, want, body)
			}
		}
	}
}

func FuzzRequest(f *testing.F) {
	for text := range guarded {
		f.Add([]byte(text))
	}
	f.Add([]byte(`{"stream_options": 1, "n": 2, "temperature": 1e999}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		rows, err := newRows(infer.Batch{Inputs: openai.EngineInputs(openai.Chat, text), Parameters: `{"top_k":1}`})
		require.NoError(t, err)
		r, err := rows.request(0, &settings{Engine: transformers})
		if err == nil {
			text, err = r.encode("m")
		}
		if err != nil {
			require.True(t, infer.HasCode(err, infer.InvalidInput), err)
			return
		}
		require.True(t, json.Valid(text))
	})
}

func TestAWholeAnswerBecomesEvents(t *testing.T) {
	const answer = `{"object": "chat.completion", "usage": {"total_tokens": 3}, "choices": [{"index": 0, "finish_reason": "tool_calls",
		"message": {"role": "assistant", "content": null, "tool_calls": [{"id": "a"}, {"id": "b"}]}}]}`
	gatherer := openai.NewGatherer(openai.Chat)
	for _, event := range asEvents(openai.Chat, []byte(answer)) {
		require.NotContains(t, string(event), "\n")
		require.NoError(t, gatherer.Add(event))
	}
	gathered, err := gatherer.Answer()
	require.NoError(t, err)
	require.JSONEq(t, answer, string(gathered))
}

func ggufOf(numbers map[string]uint32, tensor string) []byte {
	le := binary.LittleEndian
	name := func(data []byte, text string) []byte {
		return append(le.AppendUint64(data, uint64(len(text))), text...)
	}
	data := le.AppendUint64(le.AppendUint64([]byte("GGUF\x03\x00\x00\x00"), 1), uint64(len(numbers)+1))
	data = name(le.AppendUint64(le.AppendUint32(le.AppendUint32(name(data, "tokens"), ggufArray), ggufString), 1), "a")
	for key, value := range numbers {
		data = le.AppendUint32(le.AppendUint32(name(data, key), ggufUint32), value)
	}
	return le.AppendUint64(le.AppendUint64(name(data, tensor), 0), 0)
}

func FuzzGGUF(f *testing.F) {
	f.Add(ggufOf(map[string]uint32{"bert.pooling_type": 1}, "cls.weight"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := readGGUF(fstest.MapFS{"a": {Data: data}}, "a"); err == nil {
			require.Equal(t, "GGUF", string(data[:4]))
		}
	})
}

func TestCommands(t *testing.T) {
	embedder := map[string]uint32{"bert.pooling_type": 1, "bert.context_length": 512}
	for want, c := range map[string]struct {
		settings
		concurrency int
		gguf        []byte
	}{
		"--parallel 2 --kv-unified --model DIR/w --alias m --host PRIVATE/api.sock": {settings{Engine: llamaCpp}, 2, ggufOf(nil, "t")},
		"--embeddings --batch-size 512 -ub 64 --model":                              {settings{Engine: llamaCpp, Args: []string{"-ub", "64"}}, 0, ggufOf(embedder, "t")},
		"--reranking --model": {settings{Engine: llamaCpp}, 0, ggufOf(nil, "cls.weight")},
		"serve DIR/w --tensor-parallel-size 2 --max-num-seqs 256 --gpu-memory-utilization 0.900 --disable-uvicorn-access-log " +
			"--chat-template DIR/t --served-model-name m --uds PRIVATE/api.sock": {settings{Engine: vllm, Args: []string{"--chat-template", "{dir}/t"}}, 0, nil},
		"sglang serve --model-path DIR/w --trust-remote-code --tensor-parallel-size 2 --max-running-requests 9 --log-level-http warning " +
			"--served-model-name m --host 127.0.0.1 --port": {settings{Engine: sglang, Trusted: true}, 9, nil},
	} {
		c.Weights = "w"
		v := &spec.Version{Model: "m", With: raw(c.settings), Concurrency: c.concurrency, GPU: &spec.GPU{Exclusive: true}}
		p, err := newPlan(load.Request{Version: v, Dir: t.TempDir(), Log: slog.Default()})
		require.NoError(t, err)
		p.device.UUID = "GPU-a,GPU-b"
		require.NoError(t, os.WriteFile(p.dir+"/w", c.gguf, 0o600))
		a, err := p.newAddress()
		require.NoError(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(a.private) })
		arguments, variables, _, err := p.command(a)
		require.NoError(t, err)
		line := strings.NewReplacer(p.dir, "DIR", a.private, "PRIVATE").Replace(strings.Join(arguments, " "))
		require.Contains(t, line, want)
		require.NotContains(t, line, a.key)
		require.Contains(t, variables, "CUDA_VISIBLE_DEVICES=GPU-a,GPU-b")
		info, err := os.Stat(a.private)
		require.NoError(t, err)
		require.EqualValues(t, 0o700, info.Mode().Perm())
	}
}

func TestExposure(t *testing.T) {
	for local, want := range map[string]string{
		"0100007F:1F90 0:0 0A": "", "00000000:1F90 0:0 0A": "0.0.0.0:8080", "00000000:1F91 0:0 0A": "", "0200000A:1F90 0:0 01": "",
		"00000000000000000000000001000000:1F90 0:0 0A": "", "00000000000000000000000000000000:1F90 0:0 0A": "[::]:8080",
	} {
		require.Equal(t, want, exposedIn("sl local_address rem_address st\n 0: "+local+"\n", 8080), local)
	}
}
