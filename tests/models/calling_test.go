package models

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

// scriptSource runs the code that a request brings as the body of a function, with m for context.model. PUSH tells pushes apart.
const scriptSource = `import asyncio, concurrent.futures, os, pathlib, textwrap, threading, time
import numpy as np

PUSH = %d

async def until(path):
    while not os.path.exists(path): await asyncio.sleep(0.01)

class Model:
    def load(self, context):
        self.context = context

    async def predict(self, code: str) -> str:
        scope = {**globals(), "m": self.context.model, "context": self.context}
        exec("async def run():\n" + textwrap.indent(code, " "), scope)
        return str(await scope["run"]())
`

func plainScript(push int) string {
	return strings.NewReplacer("async ", "", "await asyncio", "time", "await ", "").Replace(fmt.Sprintf(scriptSource, push))
}

func scriptBody(code string, args ...any) string {
	body, _ := json.Marshal(map[string]string{"code": fmt.Sprintf(code, args...)})
	return string(body)
}

// inGroup raises the error of some work as asyncio.TaskGroup does, which Python 3.10 lacks.
func inGroup(work string) string {
	return "class ExceptionGroup(Exception): pass\ngroup = ExceptionGroup()\n" +
		"group.exceptions = await asyncio.gather(" + work + ", return_exceptions=True)\nraise group"
}

func callingModels() map[string]string {
	return map[string]string{
		"agent/model.py": fmt.Sprintf(scriptSource, 1),
		"plain/model.py": plainScript(1),
		"other/model.py": plainScript(1), "other/model.yaml": "service: preprocess",
		"kinds/model.py": `import pathlib
from collections.abc import Iterator
from typing import TypedDict
import numpy as np
from numpy.typing import NDArray

class Parts(TypedDict):
    words: list[str]
    doubled: NDArray[np.float32]
    blob: bytes

class Model:
    def predict(self, text: str, x: NDArray[np.float32], file: pathlib.Path) -> Iterator[Parts]:
        for word in text.split():
            yield {"words": [word, file.suffix], "doubled": x * 2, "blob": file.read_bytes()}
`,
		"double/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, 2]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, 2]}, {name: rows, datatype: INT64, shape: [-1]}]\nbatch: {max_rows: 8}",
		"double/model.py": `class Model:
    def predict(self, inputs):
        x = inputs["x"]
        if (x < 0).any(): raise ValueError("x is negative")
        return {"y": x * 2, "rows": [len(x)] * len(x)}
`,
		"merging/model.yaml": "batch: {max_rows: 8, max_wait: 50s}",
		"merging/model.py":   "class Model:\n    def predict_batch(self, n: list[int]) -> list[int]:\n        return [len(n)] * len(n)\n",
		"eager/model.py":     "class Model:\n    async def predict_batch(self, n: list[int]) -> list[int]:\n        return [len(n)] * len(n)\n",
		"twice/model.yaml": `inputs: [{name: x, datatype: FP32, shape: [-1, 2]}]
steps: {a: {model: double, inputs: {x: x}}, b: {model: double, inputs: {x: a.y}}}
outputs: [{name: y, from: b.y}]`,
	}
}

func TestCallingModels(t *testing.T) {
	t.Parallel()
	dir, notes := mesh.Folder(t, callingModels()), t.TempDir()
	m := mesh.Up(t, dir)
	run := func(t *testing.T, model, code string, args ...any) string {
		t.Helper()
		return mesh.Output[string](t, m.Predict(model, scriptBody(code, args...)), "output")
	}
	later := func(model, code string, args ...any) <-chan mesh.Answer {
		answer := make(chan mesh.Answer, 1)
		go func() { answer <- m.Predict(model, scriptBody(code, args...)) }()
		return answer
	}
	raise := func(name string) { mesh.Write(t, notes, map[string]string{name: "abc"}) }

	t.Run("values", func(t *testing.T) {
		raise("a.txt")
		for code, want := range map[string]string{
			`y = m("double").predict(x=np.ones((1, 2), "float32"))["y"]; return y.dtype, y.tolist()`: "(dtype('float32'), [[2.0, 2.0]])",
			`return m("double").predict(x=np.arange(4).reshape(2, 2))["y"].tolist()`:                 "[[0.0, 2.0], [4.0, 6.0]]",
			`return m("twice").predict(x=[[1, 2]])["y"].tolist()`:                                    "[[4.0, 8.0]]",
			`return m("other").predict(code="return 'ü'")`:                                           "{'output': 'ü'}",
			`return [(r["words"], r["doubled"].sum().item(), r["blob"]) for r in m("kinds").stream(text="a b", x=np.ones(500_000, "float32"), ` +
				`file=pathlib.Path("` + notes + `/a.txt"))]`: "[(['a', '.txt'], 1000000.0, b'abc'), (['b', '.txt'], 1000000.0, b'abc')]",
			`with open("` + notes + `/a.txt") as a, open(a.name, "rb") as b: return m("kinds").predict(text=a, x=[1], file=b)["words"]`: "[['abc', '.txt']]",
			`return m("kinds").predict(text="a b", x=[1], file=b"\xff")["blob"]`:                                                        `[b'\xff', b'\xff']`,
			`return list(concurrent.futures.ThreadPoolExecutor(8).map(lambda n: m("merging").predict(n=n)["output"], range(8)))[7]`:     "8",
			"try: m('double').predict(x=[[-1, 0]])\nexcept context.ModelError as error: return error.code":                              "invalid_input",
		} {
			require.Equal(t, want, run(t, "plain", "%s", code), code)
		}
		require.Equal(t, "['a', 'b']", run(t, "agent", `return [r["words"][0] async for r in m("kinds").astream(text="a b", x=[1], file=b"")]`))
	})

	t.Run("calls of many requests share a batch", func(t *testing.T) {
		var answers []<-chan mesh.Answer
		for range 8 {
			answers = append(answers, later("agent", `return (await m("merging").apredict(n=1))["output"]`))
		}
		for _, answer := range answers {
			require.Equal(t, "8", mesh.Output[string](t, <-answer, "output"))
		}
		const crowd = `return max(r["output"] for r in await asyncio.gather(*(m("eager").apredict(n=1) for _ in range(48)))) > 1`
		require.Equal(t, "True", run(t, "agent", crowd), "an async predict_batch always has a free place")
	})

	t.Run("tasks and idle threads may call", func(t *testing.T) {
		id := mesh.Decode[task.Status](t, fixture.TaskPost(m, "agent", scriptBody(`await m("double").apredict(x=[[1, 2]])`))).ID
		fixture.TaskEnds(t, m, id, task.Succeeded, 1)
		run(t, "plain", `threading.Thread(target=lambda: (until("%s/idle"), print("got", m("other").predict(code="return 7")["output"]))).start()`, notes)
		raise("idle")
		m.Broker.Await("got 7")
	})

	t.Run("errors", func(t *testing.T) {
		for _, c := range []struct {
			model, code string
			want        infer.Code
			text        string
		}{
			{"plain", `m("dubble").predict(x=1)`, infer.ModelFailed, `did you mean "double"?`},
			{"plain", `m("double").predict(x=[[-1, 0]])`, infer.InvalidInput, "x is negative"},
			{"plain", `m("other").predict(cod="")`, infer.InvalidInput, `did you mean "code"?`},
			{"plain", `m("other").predict(code="1 / 0")`, infer.ModelFailed, "ZeroDivisionError"},
			{"plain", `m("other").predict(code=object())`, infer.ModelFailed, "cannot be sent"},
			{"plain", `m("agent", timeout=0.05).predict(code="await until('never')")`, infer.DeadlineExceeded, `calling "agent"`},
			{"plain", `m("plain").predict(code="")`, infer.ModelFailed, "wait for each other"},
			{"plain", `m("other").predict(code="m('plain').predict(code='')")`, infer.ModelFailed, "wait for each other"},
			{"agent", inGroup(`m("double").apredict(x=[[-1, 0]])`), infer.InvalidInput, "x is negative"},
			{"agent", inGroup(`asyncio.to_thread(divmod, 1, 0)`), infer.ModelFailed, "ZeroDivisionError"},
			{"agent", `m("double").predict(x=[[1, 2]])`, infer.ModelFailed, "use apredict"},
			{"agent", `s = 's = %r; await m("agent").apredict(code=s %% s)'; await m("agent").apredict(code=s % s)`, infer.ModelFailed, "nest more than 32 deep"},
		} {
			mesh.RequireError(t, m.Predict(c.model, scriptBody("%s", c.code)), c.want.Status(), string(c.want), c.text)
		}
		m.Broker.Await(`a model that predict called refused its inputs`)
	})

	t.Run("two requests that wait for each other", func(t *testing.T) {
		const code = `open("%[1]s/%[2]s", "w"); until("%[1]s/%[3]s"); m("%[3]s").predict(code="")`
		first, second := later("plain", code, notes, "plain", "other"), later("other", code, notes, "other", "plain")
		require.Contains(t, (<-first).Body+(<-second).Body, "every place of other and plain is taken")
	})

	t.Run("timings and the graph show the calls", func(t *testing.T) {
		var steps []string
		for _, timing := range mesh.Decode[infer.Report](t, m.Predict("plain?timings=true", scriptBody(`m("twice").predict(x=[[1, 2]])`))).Timings {
			steps = append(steps, timing.Step)
		}
		require.Equal(t, []string{"", "twice", "twice/a", "twice/b"}, steps)
		mesh.Until(t, "the calls are reported", func() bool { return strings.Join(m.Queues("agent").Calls, " ") == "agent double eager kinds merging" })
	})

	t.Run("a caller who leaves cancels the calls", func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		body := scriptBody(`m("agent").predict(code="try: print('inner began'); await until('never')\nfinally: print('inner ended')")`)
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.HTTP+"/api/models/plain/predict", strings.NewReader(body))
		require.NoError(t, err)
		var calling sync.WaitGroup
		calling.Go(func() {
			_, err := http.DefaultClient.Do(request) //nolint:bodyclose // There is no answer.
			assert.ErrorIs(t, err, context.Canceled)
		})
		m.Broker.Await("inner began")
		leave()
		calling.Wait()
		m.Broker.Await("inner ended")
	})

	t.Run("a request sees one push", func(t *testing.T) {
		const ask = `return PUSH, m("other").predict(code="return PUSH")["output"]`
		old := later("plain", `print("before the push"); until("%s/pushed"); %s`, notes, ask)
		m.Broker.Await("before the push")
		mesh.Write(t, dir, map[string]string{"plain/model.py": plainScript(2), "other/model.py": plainScript(2)})
		m.Push(dir)
		require.Equal(t, "2", run(t, "other", "return PUSH"))
		raise("pushed")
		require.Equal(t, "(1, '1')", mesh.Output[string](t, <-old, "output"))
		require.Equal(t, "(2, '2')", run(t, "plain", ask))
	})

	t.Run("callers drain before their callees", func(t *testing.T) {
		run(t, "plain", `m("twice")`)
		fixture.TaskPost(m, "plain", scriptBody(`print("before the drain"); until("%s/draining"); print("drained", m("twice").predict(x=[[1, 2]])["y"].sum())`, notes))
		m.Broker.Await("before the drain")
		m.Broker.Signal(syscall.SIGINT)
		m.Broker.Await("stopping; a second signal")
		mesh.Until(t, "the gateway has stopped", func() bool { return m.Get("/v2/health/live").Status == 0 })
		raise("draining")
		m.Broker.Await("drained 12")
		require.Zero(t, m.Broker.Wait())
	})
}

func TestACalleeThatNeedsItsCallersGPU(t *testing.T) {
	t.Parallel()
	const keys = "gpu: {exclusive: true}"
	dir := mesh.Folder(t, map[string]string{"a/model.py": plainScript(1), "a/model.yaml": keys, "b/model.py": plainScript(1), "b/model.yaml": keys})
	m, _ := gpuUp(t, nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB}).With(), dir)
	mesh.RequireError(t, m.Predict("a", scriptBody(`m("b").predict(code="pass")`)), http.StatusInternalServerError, "model_failed", `"b" needs a GPU that "a" holds`)
}
