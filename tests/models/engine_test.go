package models

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
	"github.com/jetinfer/jetinfer/tests/internal/standin"
)

const engineCaller = `class Model:
    def load(self, context):
        self.llm = context.model("llm")

    def predict(self, question: str) -> list[str]:
        messages = [{"role": "user", "content": question}]
        return [self.llm.predict(messages=messages)["text"], *(part["text"] for part in self.llm.stream(prompt=question))]
`

func TestEngine(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"llm/model.yaml":    standin.Config(t, "--slots", "2") + "parameters: {top_k: 7}\n",
		"frail/model.yaml":  fmt.Sprintf("command: [%q, --socket, '{socket}', --name, other, --slots, '1', --child]\n", standin.Binary(t)),
		"stuck/model.yaml":  standin.Config(t) + "timeout: 300ms\n",
		"idle/model.yaml":   standin.Config(t) + "scale: {min: 0, max: 1}\n",
		"chain/model.yaml":  "inputs: [{name: q, datatype: BYTES, shape: [-1]}]\nsteps:\n  ask: {model: llm, inputs: {prompt: q}}\noutputs: [{name: a, from: ask.text}]\n",
		"caller/model.py":   engineCaller,
		"caller/model.yaml": "typed: true\n",
		// A call from load outwaits the queue.timeout of a callee that is still loading.
		"late/model.yaml": standin.Config(t, "--load-time", "3s") + "queue: {timeout: 1s}\n",
		"early/model.py": "class Model:\n    def load(self, context):\n        self.said = context.model('late').predict(prompt='hi')['text']\n" +
			"    def predict(self, x: int) -> str:\n        return self.said\n",
	}))
	require.Contains(t, m.Predict("early", `{"x": 1}`).Body, " 1 2 3")
	require.NotContains(t, m.Broker.Output(), "did not answer within")
	for name, run := range map[string]func(*testing.T, *mesh.Mesh){
		"is an ordinary model": engineIsOrdinary, "passes through": enginePassesThrough, "keeps to its slots": engineKeepsToSlots,
		"dies": engineDies, "hangs": engineHangs,
	} {
		t.Run(name, func(t *testing.T) { run(t, m) })
	}
}

func engineIsOrdinary(t *testing.T, m *mesh.Mesh) {
	pid := standin.PID(t, engineText(t, m, "llm", promptOf("hello")))
	whole := fmt.Sprintf("pid=%d 1 2 3", pid)
	outputs := fmt.Sprintf(`{"text": %q, "finish_reason": "stop", "input_token_count": 2, "output_token_count": 4}`, whole)
	const chat = `{"messages": [{"role": "user", "content": "two words"}]}`
	requireOutputs(t, outputs, m.Predict("llm", chat))
	requireOutputs(t, outputs, fixture.AskNATS(m.Connect(), "llm", chat))
	id := mesh.Decode[task.Status](t, fixture.TaskPost(m, "llm", chat)).ID
	fixture.TaskFinal(t, m, id)
	requireOutputs(t, outputs, m.Get("/api/tasks/"+id+"/result"))

	text, last := openEngineStream(t, m, "llm", chat).rest()
	require.Equal(t, whole, text)
	require.JSONEq(t, `{"text": "", "finish_reason": "stop", "input_token_count": 2, "output_token_count": 4}`, last.Get("outputs").Raw)

	rows := m.Predict("llm", `[{"prompt": "a", "max_tokens": 2}, {"messages": [{"role": "user", "content": "b"}]}, {"prompt": "tokens=1"}]`)
	require.Equal(t, []int{2, 4, 1}, mesh.Output[[]int](t, rows, "output_token_count"))
	require.Equal(t, []string{"length", "stop", "stop"}, mesh.Output[[]string](t, rows, "finish_reason"))
	require.Equal(t, "text,finish_reason,input_token_count,output_token_count,error\n"+whole+",stop,1,4,\n", runBatch(t, m, "llm", ".csv", "prompt\nhello\n"))
	require.Contains(t, m.Predict("chain", `{"q": ["hello"]}`).Body, whole)
	parts := mesh.Output[[]string](t, m.Predict("caller", `{"question": "hello"}`), "output")
	require.Equal(t, []string{whole, whole}, []string{parts[0], strings.Join(parts[1:], "")})

	sent := engineText(t, m, "llm", `{"prompt": "say=body", "temperature": 0.5, "stop": "x", "seed": 9007199254740993}`)
	require.JSONEq(t, `{"model": "llm", "prompt": "say=body", "temperature": 0.5, "stop": ["x"], "seed": 9007199254740993, "top_k": 7, "max_tokens": 256,
		"stream": true, "stream_options": {"include_usage": true}}`, sent)
	require.Contains(t, sent, "9007199254740993")
	mesh.RequireError(t, m.Predict("llm", `{}`), http.StatusBadRequest, "invalid_input", `give either "messages"`)
	mesh.RequireError(t, m.Predict("llm", promptOf("status=400")), http.StatusBadRequest, "invalid_input", "refused; as asked")
	require.NotEqual(t, pid, standin.PID(t, engineText(t, m, "idle", promptOf("from zero"))))
}

func enginePassesThrough(t *testing.T, m *mesh.Mesh) {
	const hello = `"messages": [{"role": "user", "content": "hello"}]`
	for route, c := range map[string]struct{ body, path, want string }{
		"chat/completions": {`{` + hello + `, "tools": [{"function": {"name": "f"}}]}`, "choices.0.message.tool_calls.0.function.arguments", `^{"pid":\d+}$`},
		"completions":      {`{"prompt": "hello"}`, "choices.0.text", ` 1 2 3$`},
		"responses":        {`{"input": "hello"}`, "output.0.content.0.text", ` 1 2 3$`},
		"messages":         {`{` + hello + `}`, "content.0.text", ` 1 2 3$`},
		"embeddings":       {`{"input": ["a", "bcd"]}`, "data.1.embedding", `^\[3,1\]$`},
		"rerank":           {`{"query": "q", "documents": ["a", "bcd"]}`, "results.0.index", `^1$`},
	} {
		answer := passThrough(t, m, "frail", route, c.body)
		require.Regexp(t, c.want, answer.Get(c.path).String(), route)
		require.Equal(t, "frail", answer.Get("model").Str, "the engine's own name for it is other")
	}
	refused := m.Predict("llm", `{"openai_route": "slots/0", "openai_body": {}}`)
	mesh.RequireError(t, refused, http.StatusBadRequest, "invalid_input", "is no route")
	refused = m.Predict("llm", `{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:///picture.png"}}]}]}`)
	mesh.RequireError(t, refused, http.StatusBadRequest, "invalid_input", "must be a data: URL")
}

func engineKeepsToSlots(t *testing.T, m *mesh.Mesh) {
	holders := []engineStream{openEngineStream(t, m, "llm", promptOf("hang-after=1")), openEngineStream(t, m, "llm", promptOf("hang-after=1"))}
	waiting := m.Send("llm", promptOf("hello"))
	mesh.Until(t, "the third request is in the queue", func() bool {
		return m.Queues("llm").Lanes[infer.Live].Waiting == 1
	})
	holders[0].leave()
	require.Equal(t, http.StatusOK, (<-waiting).Status)
	holders[1].leave()
	mesh.Until(t, "the engine has let go of the callers who left", func() bool {
		return strings.Contains(engineText(t, m, "llm", promptOf("say=load")), "running=1 ")
	})
}

// engineFamily returns the engine's process and the one that it has started.
func engineFamily(t *testing.T, m *mesh.Mesh, model string) []int {
	load := engineText(t, m, model, promptOf("say=load"))
	child, _ := strconv.Atoi(regexp.MustCompile(`child=(\d+)`).FindStringSubmatch(load)[1])
	require.NotZero(t, child)
	return []int{standin.PID(t, load), child}
}

func engineDies(t *testing.T, m *mesh.Mesh) {
	family := engineFamily(t, m, "frail")
	text, last := openEngineStream(t, m, "frail", promptOf("die-after=2")).rest()
	require.Equal(t, fmt.Sprintf("pid=%d 1", family[0]), text)
	require.Equal(t, "model_crashed", last.Get("code").Str, last.Raw)
	awaitGone(t, family...)

	_, last = openEngineStream(t, m, "frail", promptOf("fail-after=1")).rest()
	require.Equal(t, "model_failed", last.Get("code").Str, last.Raw)
	_, last = openEngineStream(t, m, "frail", promptOf("cut-after=1")).rest()
	require.Contains(t, last.Get("error").Str, "before its answer was whole")
	mesh.RequireError(t, m.Predict("frail", promptOf("die-after=1")), http.StatusInternalServerError, "model_crashed", "killed by SIGKILL")
	engineFamily(t, m, "frail")
	require.Equal(t, 1+2, strings.Count(m.Broker.Output(), "replacing the engine, which was killed"), "one crash is forgiven, and no more")
}

func engineHangs(t *testing.T, m *mesh.Mesh) {
	mesh.RequireError(t, m.Predict("stuck", promptOf("hang-after=1")), http.StatusInternalServerError, "model_hung", "sent nothing")
	m.Broker.Await(`replacing the engine, which had sent nothing`)
}

func TestEngineReplicas(t *testing.T) {
	t.Parallel()
	gate := filepath.Join(t.TempDir(), "gate")
	config := standin.Config(t, "--slots", "1", "--child", "--gate", gate) + "gpu: {memory: 2GiB, count: 2}\n"
	dir, m := mesh.Folder(t, map[string]string{"llm/model.yaml": config}), mesh.New(t)
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB}, nvmlstub.Device{Memory: nvmlstub.GiB}, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	m.Push(dir)
	m.Gateway()
	start := func() *mesh.Process {
		replica := m.Start(gpus.With("model", "llm")...)
		replica.Await(`msg=serving`)
		return replica
	}
	first := start()
	require.Contains(t, engineText(t, m, "llm", promptOf("say=load")), "gpus="+nvmlstub.UUID(0)+","+nvmlstub.UUID(2))

	old := engineFamily(t, m, "llm")
	mesh.Write(t, dir, map[string]string{"llm/model.yaml": config + "args: [--tokens, '2']\n"})
	m.Push(dir)
	awaitGone(t, old...)
	require.Regexp(t, `^pid=\d+ 1$`, engineText(t, m, "llm", promptOf("after the roll-over")))

	// A request that has produced nothing goes to another replica, while the engine that died under it cannot restart.
	for _, streams := range []bool{true, false} {
		doomed := engineFamily(t, m, "llm")[0]
		body, answer := promptOf("hang-after=0 only-pid=%d", doomed), make(chan mesh.Answer)
		accept := map[bool]string{true: "text/event-stream", false: "application/json"}[streams]
		mesh.Until(t, "nothing runs", func() bool { return m.Queues("llm").Running == 0 })
		go func() { answer <- m.Post("/api/models/llm/predict", body, "Accept", accept) }()
		mesh.Until(t, "the request runs", func() bool { return m.Queues("llm").Running == 1 })
		second := start()
		require.NoError(t, os.WriteFile(gate, nil, 0o600))
		require.NoError(t, syscall.Kill(doomed, syscall.SIGKILL))
		require.NotEqual(t, doomed, standin.PID(t, (<-answer).Body))

		family := engineFamily(t, m, "llm")
		second.Stop()
		awaitGone(t, family...)
		require.NoError(t, os.Remove(gate))
	}
	family := engineFamily(t, m, "llm")
	first.Kill()
	awaitGone(t, family...)
}
