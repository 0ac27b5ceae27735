package models

import (
	"archive/zip"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestPythonRuntime(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("plain", "a")
	p.Write("cpu", "b", "service: preprocess", "instances: 2")
	p.Write("unloadable", "broken")
	mesh.Write(t, p.Path("casts"), map[string]string{
		"model.yaml": `
inputs: [{name: x, datatype: FP32, shape: [-1]}]
outputs:
  - {name: wide, datatype: FP32, shape: [2]}
  - {name: text, datatype: BYTES, shape: [1]}
  - {name: whole, datatype: INT32, shape: [1]}
`,
		"model.py": `
class Model:
    def predict(self, inputs, parameters):
        return {"wide": inputs["x"].astype("float64") / 2, "text": ["größe"], "whole": [parameters.get("whole", 3)]}
`})
	m := mesh.Up(t, p.Dir)

	t.Run("both services host it, and its prints are tagged", func(t *testing.T) {
		for model, service := range map[string]string{"plain": "model", "cpu": "preprocess"} {
			mesh.Decode[fixture.PuppetReply](t, m.Predict(model, fixture.PuppetCommand("complain")))
			tags := fmt.Sprintf("service=%s model=%s version=1", service, model)
			m.Broker.Await(`msg="complain \w rows 1" ` + tags + ` stream=stdout`)
			m.Broker.Await(`msg="a complaint" ` + tags + ` stream=stderr`)
		}
	})

	t.Run("each instance is a process", func(t *testing.T) {
		release := p.Raise("hold")
		answers := make(chan mesh.Answer, 2)
		for n := range 2 {
			go func() { answers <- m.Predict("cpu", fixture.PuppetCommand("hold")) }()
			m.Broker.AwaitNth(n+1, `msg="hold b`)
		}
		release()
		require.NotEqual(t, mesh.Decode[fixture.PuppetReply](t, <-answers).Outputs.PID, mesh.Decode[fixture.PuppetReply](t, <-answers).Outputs.PID)
	})

	t.Run("outputs are cast and checked", func(t *testing.T) {
		require.JSONEq(t, `{"model": "casts", "version": 1, "outputs": {"wide": [0.5, 1.5], "text": ["größe"], "whole": [3]}}`,
			m.Predict("casts", `{"x": [1, 3]}`).Body)
		mesh.RequireError(t, m.Predict("casts", `{"x": [1, 2, 3]}`), 500, "model_failed", `"wide"`)
		mesh.RequireError(t, m.Predict("casts?param.whole=1.5", `{"x": [1, 3]}`), 500, "model_failed", `whole`)
	})

	t.Run("an exception leaves the process alone", func(t *testing.T) {
		before := fixture.PuppetAsk(t, m, "plain")
		mesh.RequireError(t, m.Predict("plain", fixture.PuppetCommand("refuse")), 400, "invalid_input", "not this one")
		mesh.RequireError(t, m.Predict("plain", fixture.PuppetCommand("fail")), 500, "model_failed", "KeyError: 'a bug'")
		m.Broker.Await(`model\.py", line \d+, in fail`)
		require.Equal(t, before, fixture.PuppetAsk(t, m, "plain"))
	})

	t.Run("a load error shows the traceback, and takes no work", func(t *testing.T) {
		require.Regexp(t, `(?s)Not serving:.*model\.py", line \d+, in load.*RuntimeError: the weights are missing`, m.Broker.Stdout())
		require.Equal(t, 1, strings.Count(m.Broker.Stdout(), "failed to load"), m.Broker.Stdout())
		mesh.RequireError(t, m.Get("/v2/models/unloadable/ready"), 503, "unavailable", "failed to load")
		mesh.RequireError(t, m.Predict("unloadable", fixture.PuppetCommand("answer")), 503, "unavailable", "failed to load")
	})

	m.Broker.Stop()
	require.Equal(t, 2, strings.Count(m.Broker.Output(), `msg="unloading b"`))
}

func TestPythonRequirements(t *testing.T) {
	t.Parallel()
	var wheel strings.Builder
	archive := zip.NewWriter(&wheel)
	// In a fixed order, so that later runs find the environment in the cache.
	for _, entry := range []struct{ name, content string }{
		{"tags.py", "TAG = 'installed'\n"},
		{"tags-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tags\nVersion: 1.0\n"},
		{"tags-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
		{"tags-1.0.dist-info/RECORD", ""},
	} {
		file, err := archive.Create(entry.name)
		require.NoError(t, err)
		fmt.Fprint(file, entry.content)
	}
	require.NoError(t, archive.Close())
	p := fixture.NewPuppets(t)
	p.Write("m", "")
	mesh.Write(t, p.Path("m"), map[string]string{
		"identity.py": "from tags import TAG\n", "requirements.txt": "./tags-1.0-py3-none-any.whl\n", "tags-1.0-py3-none-any.whl": wheel.String(),
	})
	m := mesh.New(t)
	m.Push(p.Dir)
	m.Gateway()

	first := m.Start("JETINFER_PYTHON=", "model")
	first.Await(`msg=serving`)
	first.Stop()
	second := m.Start("JETINFER_PYTHON=", "model")
	second.Await(`msg=serving`)
	require.NotContains(t, second.Output(), "building a Python environment")
	require.Equal(t, "1:installed", fixture.PuppetAsk(t, m, "m").String())

	mesh.Write(t, p.Path("m"), map[string]string{"tags-1.0-py3-none-any.whl": "damaged"})
	require.Regexp(t, `(?s)installing the requirements.*tags`, fixture.PuppetRefusal(t, m, "push", p.Dir))
	second.Await(`(?s)building a Python environment.*tags.*cannot load`)
	require.Equal(t, "1:installed", fixture.PuppetAsk(t, m, "m").String())
}

func TestPythonPoisonFailsAlone(t *testing.T) {
	t.Parallel()
	for command, want := range map[string]struct {
		status     int
		code, text string
		// runs counts the batch of 4, its half, and the input alone, which may crash twice.
		runs int
	}{
		"refuse": {400, "invalid_input", "not this one", 3},
		"fail":   {500, "model_failed", "a bug", 3},
		"exit":   {500, "model_crashed", "exited with status 7", 4},
		"kill":   {500, "model_crashed", "SIGKILL", 4},
		"hang":   {500, "model_hung", "timeout of 2s", 3},
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			p := fixture.NewPuppets(t)
			p.Write("m", "a", "batch: {max_rows: 4, max_wait: 50s}", "timeout: 2s")
			m := mesh.Up(t, p.Dir)
			answers := make([]mesh.Answer, 4)
			var callers sync.WaitGroup
			for i, command := range []string{command, "answer", "answer", "answer"} {
				callers.Go(func() { answers[i] = m.Predict("m", fixture.PuppetCommand(command)) })
			}
			callers.Wait()
			mesh.RequireError(t, answers[0], want.status, want.code, want.text)
			for _, mate := range answers[1:] {
				require.Equal(t, "1:a", mesh.Decode[fixture.PuppetReply](t, mate).String())
			}
			require.Len(t, mesh.Output[[]string](t, m.Predict("m", `{"command": ["answer", "answer", "answer", "answer"]}`), "tag"), 4)
			m.Broker.Stop()
			require.Contains(t, m.Broker.Output(), `msg="`+command+` a rows 4"`)
			require.Equal(t, want.runs, strings.Count(m.Broker.Output(), `msg="`+command+` a rows`))
		})
	}
}

func TestPythonSlownessIsNoHang(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("patient", "a")
	p.Write("strict", "b", "timeout: 1s")
	m := mesh.Up(t, p.Dir)

	t.Run("a caller's deadline", func(t *testing.T) {
		before := fixture.PuppetAsk(t, m, "patient")
		release := p.Raise("hold")
		mesh.RequireError(t, m.Predict("patient?timeout=1s", fixture.PuppetCommand("hold")), 504, "deadline_exceeded", "within 1s")
		m.Broker.Await(`msg="hold a`)
		release()
		require.Equal(t, before, fixture.PuppetAsk(t, m, "patient"))
	})

	t.Run("a load that outlasts the timeout", func(t *testing.T) {
		release := p.Raise("hold-load-b")
		mesh.RequireError(t, m.Predict("strict", fixture.PuppetCommand("hang")), 500, "model_hung", "timeout of 1s")
		m.Broker.AwaitNth(2, `msg="loading b"`)
		waiting := make(chan mesh.Answer, 1)
		go func() { waiting <- m.Predict("strict", fixture.PuppetCommand("answer")) }()
		mesh.RequireError(t, m.Predict("strict?timeout=1500ms", fixture.PuppetCommand("answer")), 504, "deadline_exceeded", "did not answer")
		release()
		require.Equal(t, "1:b", mesh.Decode[fixture.PuppetReply](t, <-waiting).String())
		require.Equal(t, 2, strings.Count(m.Broker.Output(), `msg="loading b"`))
	})
}

func TestPythonSickReplicaBacksOff(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "a")
	m := mesh.New(t)
	m.Push(p.Dir)
	m.Gateway("--direct", "off") // On the direct lane, the sick replica gets nothing more while the other has room.
	sick := m.Start("PUPPET_SICK="+filepath.Join(p.Control, "sick"), "model")
	sick.Await(`msg=serving`)
	for range 10 {
		mesh.RequireError(t, m.Predict("m", fixture.PuppetCommand("refuse")), 400, "invalid_input", "not this one")
	}
	require.NotContains(t, sick.Output(), "several requests in a row", "bad requests do not count")

	healthy := m.Replica("model", "m")
	cure := p.Raise("sick")
	failed, answered := 0, 0
	for limit := mesh.Limit(t, "the sick replica takes long pauses"); !strings.Contains(sick.Output(), "pause=1.6s") || answered < 100; limit() {
		if answer := m.Predict("m", fixture.PuppetCommand("answer")); answer.Status == http.StatusOK {
			answered++
		} else {
			if strings.Contains(sick.Output(), "fails every request") {
				failed++
			}
			mesh.RequireError(t, answer, 500, "model_failed", "the device is gone")
		}
	}
	// How many fail before the first pause depends on how soon the other replica offers to stand in. Each later one starts another pause.
	require.LessOrEqual(t, failed, strings.Count(sick.Output(), "fails every request")+3)

	cure()
	healthy.Stop()
	fixture.PuppetAsk(t, m, "m")
	sick.Await("the model works again")
}

func TestPythonDiesWithItsParent(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "a")
	m := mesh.Up(t, p.Dir)
	go m.Predict("m", `{"command": ["spawn", "hang"]}`)
	m.Broker.Await(`msg="hang a`)
	lock := flock.New(filepath.Join(p.Control, "lock"))
	defer lock.Close()
	free := func() bool {
		locked, err := lock.TryLock()
		require.NoError(t, err)
		return locked
	}
	require.False(t, free())
	m.Broker.Kill()
	mesh.Until(t, "the model and its subprocess have ended", free)
}
