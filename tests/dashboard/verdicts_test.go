//go:build browser

package dashboard

import (
	"fmt"
	"net/http"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	oneRow        = `{"x": [[1, 2, 3, 4]]}`
	rowsSignature = "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, -1]}]\n"
	// picky fails on a 0, and refuses what is below.
	picky = `class Model:
    def predict(self, inputs):
        if inputs["x"][0, 0] < 0:
            raise ValueError("too small")
        return {"y": inputs["x"] * (1 / float(inputs["x"][0, 0]))}
`
)

// loading is picky with a load of one statement.
func loading(statement string) string {
	return "import time\n" + picky + "    def load(self, context):\n        " + statement + "\n"
}

func ensembleOf(model string) string {
	return fmt.Sprintf("inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\nsteps: {look: {model: %s, inputs: {x: x}}}\noutputs: [{name: y, from: look.y}]\n", model)
}

// troubled is a mesh in which each model has a trouble of its own, and a page that shows it.
type troubled struct {
	*mesh.Mesh
	page *browser.Page
}

func (m troubled) visit(model, state string) {
	m.page.Visit("#/models/" + model)
	m.page.AwaitText("h1", model+state)
}

// callSteadily starts calls at a fixed pace, whatever becomes of them, until the test ends.
func (m troubled) callSteadily(t *testing.T, model string, pause time.Duration) {
	var calls sync.WaitGroup
	t.Cleanup(calls.Wait)
	calls.Go(func() {
		for ticks := time.Tick(pause); t.Context().Err() == nil; <-ticks {
			calls.Go(func() { m.Predict(model, oneRow) })
		}
	})
}

func (d dashboard) tellsWhatIsWrong(t *testing.T) {
	folder := mesh.Folder(t, map[string]string{
		"picky/model.yaml": rowsSignature, "picky/model.py": picky,
		"late/model.yaml": rowsSignature, "late/model.py": loading("time.sleep(600)"),
		"half/model.yaml": rowsSignature, "half/1/model.py": picky, "half/2/model.py": loading("raise KeyError('no weights')"),
		"dormant/model.yaml": rowsSignature + "scale: {min: 0, max: 1}", "dormant/model.py": picky,
		"stuck/model.yaml":  ensembleOf("half"),
		"canary/model.yaml": "traffic: {1: 90, 2: 10}", "canary/1/model.yaml": ensembleOf("slow"), "canary/2/model.yaml": ensembleOf("batcher"),
	})
	mesh.AddSleeper(t, folder, "slow", 250*time.Millisecond)
	mesh.AddSleeper(t, folder, "narrow", 250*time.Millisecond, "queue: {max_requests: 2}")
	mesh.AddSleeper(t, folder, "batcher", 150*time.Millisecond, "batch: {max_rows: 64}")
	m := troubled{Mesh: mesh.New(t)}
	m.Push(folder)
	m.Gateway()
	m.Start("model", "picky", "late", "half", "slow", "narrow", "batcher")
	m.Start("ensemble")
	m.Start("agent", "--scale-down-after", "1s")
	for range 59 {
		require.Equal(t, http.StatusAccepted, m.Post("/api/models/late/tasks", oneRow).Status)
	}
	require.Equal(t, http.StatusAccepted, m.Post("/api/models/dormant/tasks?delay=1h", oneRow).Status)
	for _, model := range []string{"picky", "slow", "narrow", "batcher", "canary"} {
		mesh.Until(t, model+" is served", func() bool { return m.Queues(model).State == "idle" })
	}
	m.callSteadily(t, "batcher", time.Second/30)
	m.callSteadily(t, "narrow", time.Second/30)
	traffic := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("canary?version=1", oneRow) })
	m.page = d.browser.Open(t, m.HTTP+"/")

	m.badInputIsNoFault(t)
	m.showsWhyNothingAnswers(t)
	m.showsOverload(t)
	m.drawsEachVersion(t)
	assert.Empty(t, traffic.Stop())
	m.keepsAFailedPush(t)
}

func (m troubled) badInputIsNoFault(t *testing.T) {
	m.visit("picky", "Idle")
	m.Predict("picky", `{"x": [[-1]]}`)
	m.page.AwaitText(".finding .active", "1 invalid_input")
	assert.Equal(t, "pickyServing", m.page.Text("h1"))
	m.Predict("picky", `{"x": [[0]]}`)
	m.page.AwaitText(".finding .bad", "1 model_failed")
	assert.Equal(t, "pickyErrors", m.page.Text("h1"))
}

func (m troubled) showsWhyNothingAnswers(t *testing.T) {
	m.visit("late", "Loading")
	m.page.AwaitText(".finding .warn", "late is still loading59 waiting")
	m.visit("half", "Load failed")
	m.page.AwaitText(".finding .bad", "no weights")
	m.visit("stuck", "A step cannot run")
	m.page.AwaitText(".finding .bad", "stuck cannot run its step lookIt calls half version 2, which failed to load")
	m.visit("dormant", "Scaled to zero")
	assert.Empty(t, m.page.Texts(".finding"))
	m.page.AwaitText(".tiles", "Tasks waiting1")
}

func (m troubled) showsOverload(t *testing.T) {
	m.visit("batcher", "Serving")
	m.page.Await(`!document.querySelector('.finding') && /Instances(9\d|100)%%/.test(document.querySelector('.columns').textContent)`)

	m.visit("narrow", "Errors")
	m.page.AwaitText(".finding", "queue_full")
	assert.Regexp(t, `p50([2-9]\d\d ms|[\d.]+ s)p99`, m.page.Text(".columns"), "most calls are refused at once, and the others take 250 ms or more")

	m.visit("slow", "Saturated")
	m.page.Await(`document.querySelector('.finding')?.textContent.includes('with ' + document.querySelector('.chart:nth-child(3) strong').textContent + ' waiting')`)
}

func (m troubled) drawsEachVersion(t *testing.T) {
	m.visit("canary", "Held up")
	assert.Equal(t, "v1", m.page.Text(".ensemble [aria-pressed=true]"))
	m.page.AwaitText("[data-step=look]", "Bottlenecklookslow")
	m.page.Click(`.ensemble [data-value="2"]`)
	m.page.AwaitText("[data-step=look]", "batcher")
	assert.NotContains(t, m.page.Text("[data-step=look]"), "Bottleneck")
}

func (m troubled) keepsAFailedPush(t *testing.T) {
	folder := mesh.Folder(t, map[string]string{"picky/model.yaml": rowsSignature, "picky/model.py": loading("raise OSError('no such file')")})
	_, exitCode := m.Run("push", folder)
	require.NotZero(t, exitCode)
	m.page.Visit("#/")
	m.page.AwaitText(".finding:first-child .bad", "The last push of picky failed")
	assert.Contains(t, m.page.Text(".finding"), "no such file")

	printed, _ := m.Run("status")
	for _, same := range []string{"error: The last push of picky failed", "error: stuck cannot run its step look", "warning: late is still loading", "scaled to zero"} {
		assert.Contains(t, printed, same)
	}
	mesh.Write(t, folder, map[string]string{"picky/model.py": picky})
	m.Push(folder)
	m.page.Await(`!document.querySelector('main').textContent.includes('The last push')`)
}

func (d dashboard) givesTheServersAllClear(t *testing.T) {
	folder := mesh.Folder(t, map[string]string{"-picky/model.yaml": rowsSignature, "-picky/model.py": picky})
	m := mesh.Up(t, folder, "--watch")
	page := d.browser.Open(t, m.HTTP+"/")
	bothSay := func(text string) (printed string) {
		t.Helper()
		page.AwaitText(".findings", text)
		printed, _ = m.Run("status")
		assert.Contains(t, printed, text)
		return printed
	}
	bothSay("Ready, and idle")

	require.NoError(t, os.Rename(folder, folder+"-moved"))
	assert.Contains(t, bothSay("The last push failed"), "no such file")
	require.NoError(t, os.Rename(folder+"-moved", folder))
	page.AwaitCount(".finding", 0)

	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/-picky/unload", "{}").Status)
	bothSay("Every model is unloaded")
	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/-picky/load", "{}").Status)

	// The call has ended before status begins to watch.
	mesh.RequireError(t, m.Predict("-picky", `{"x": [[0]]}`), http.StatusInternalServerError, "model_failed", "division")
	assert.Regexp(t, `\n-picky .* errors\n`, bothSay("Its only run failed, with model_failed"))
	page.AwaitText(`[data-row="-picky"]`, "Errors")
	require.Equal(t, http.StatusOK, m.Predict("-picky", oneRow).Status)
	page.Await(`!document.querySelector('.findings').textContent.includes('fails every run')`)
}

func (d dashboard) noticesAFreeze(t *testing.T) {
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{"double/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx")}))
	m.Replica("model", "double")
	gateway := m.Gateway()
	page := d.browser.Open(t, m.HTTP+"/")
	page.ExpectFailedRequests()
	page.AwaitText("main", "Ready, and idle")
	browser.Eval[bool](page, `{
		window.blamed = false;
		new MutationObserver(() => { blamed ||= /no replica/i.test(document.body.textContent); }).observe(document.body, {subtree: true, childList: true, characterData: true});
		true
	}`)
	frozen := func(process *mesh.Process, meanwhile func()) {
		process.Signal(syscall.SIGSTOP)
		defer process.Signal(syscall.SIGCONT)
		meanwhile()
	}
	frozen(gateway, func() {
		page.AwaitText(".connection", "No answer")
		page.AwaitText(".stale", "double")
	})
	page.AwaitText(".connection", "Live")
	frozen(m.Broker, func() {
		page.AwaitText(".outage", "broker")
		mesh.Until(t, "the replica's report has expired", func() bool { return m.Queues("double").Replicas == 0 })
		assert.EqualValues(t, "unknown", m.Queues("double").State)
	})
	page.AwaitText(".connection", "Live")
	assert.False(t, browser.Eval[bool](page, `blamed`))
}
