package api

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

func TestTritonClientsLoadAndShareMemory(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, fixture.DoubleModel(t, ""), "--shared-memory", "--triton-metrics", "--server-name", "triton", "--keys",
		fixture.KeysFile(t, fixture.UsualKeys()+fixture.KeyEntry("scraper", "operator", "")))
	require.Contains(t, pyclient.Run(t, clientScript("triton_extensions.py"),
		strings.TrimPrefix(m.HTTP, "http://"), m.GRPC, fixture.KeyOf("admin"), fixture.KeyOf("shop"), fixture.KeyOf("scraper")), "passed")

	// Asking for statistics makes every process report.
	statistics := mesh.Decode[struct {
		Models []struct {
			Rows int `json:"inference_count"`
		} `json:"model_stats"`
	}](t, m.Do(http.MethodGet, "/v2/models/double/stats", "", fixture.Bearer("admin")...))
	require.Positive(t, statistics.Models[0].Rows)
	metrics := m.Do(http.MethodGet, "/metrics", "", fixture.Bearer("admin")...).Body
	for name, value := range map[string]int{"count": statistics.Models[0].Rows, "request_success": statistics.Models[0].Rows / 2, "pending_request_count": 0} {
		require.Contains(t, metrics, fmt.Sprintf("\nnv_inference_%s{model=\"double\",version=\"1\"} %d\n", name, value))
	}
	require.Regexp(t, `nv_inference_request_failure{model="double",reason="OTHER",version="1"} [1-9]`, metrics)
}

// indexStates has each model's state and reason in the repository's index.
func indexStates(t *testing.T, m *mesh.Mesh) map[string]string {
	states := map[string]string{}
	for _, entry := range mesh.Decode[[]struct{ Name, State, Reason string }](t, m.Post("/v2/repository/index", "")) {
		states[entry.Name] = strings.TrimSpace(entry.State + " " + entry.Reason)
	}
	return states
}

func TestUnloadingFreesAModelAndLosesNoTask(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	errand := fixture.AddErrand(t, dir, "errand", "instances: 1")
	fixture.AddErrandChain(t, dir, "chain", errand, errand)
	mesh.Write(t, dir, map[string]string{"errand/model.py": mesh.Read(t, "tests/testdata/errand/model.py") + "\n    def unload(self): print('freed')\n"})
	m := mesh.Up(t, dir)
	require.NotContains(t, m.Get("/metrics").Body, "nv_inference")
	proxied := mesh.At(t, m.NATS)
	gateway := proxied.Gateway("--allow-host", "models.example")
	mesh.RequireError(t, proxied.Post("/v2/repository/models/errand/unload", ""), 403, "forbidden", "--allow-unload")
	gateway.Stop()

	running := fixture.TaskSubmit(t, m, "errand", "hold")
	errand.Await(t, "hold", 1)
	queued := fixture.TaskSubmit(t, m, "chain", "queued")
	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/chain/unload", `{"parameters": {"unload_dependents": true}}`).Status)
	mesh.RequireError(t, m.Predict("errand", fixture.ErrandBody("live")), 404, "not_found", "is unloaded")
	m.Broker.AwaitNth(2, `no longer serving`)
	require.Equal(t, "UNLOADING unloaded", indexStates(t, m)["errand"], "a task is still running")
	errand.Release(t, "hold")
	fixture.TaskEnds(t, m, running, task.Succeeded, 1)
	mesh.Becomes(t, "the errand's state", func() string { return indexStates(t, m)["errand"] }, "UNAVAILABLE unloaded", "UNLOADING unloaded")
	m.Broker.Await(`freed`)
	later := fixture.TaskSubmit(t, m, "errand", "later")
	require.Contains(t, m.Push(dir), "errand (version 1): unchanged, and unloaded")

	m.Restart()
	require.Contains(t, m.Broker.Output(), "Unloaded errand, chain")
	require.Equal(t, map[string]string{"errand": "UNAVAILABLE unloaded", "chain": "UNAVAILABLE unloaded"}, indexStates(t, m))
	require.Equal(t, status.Unloaded, m.Queues("errand").Obstacle)
	require.Equal(t, task.Queued, fixture.TaskStatus(t, m, later).State)
	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/chain/load", "").Status)
	require.Equal(t, map[string]string{"errand": "READY", "chain": "READY"}, indexStates(t, m))
	fixture.TaskRequireEcho(t, m, later, "later")
	fixture.TaskRequireEcho(t, m, queued, "queued")

	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/errand/unload", "").Status)
	mesh.RequireError(t, m.Predict("chain", fixture.ErrandBody("live")), 503, "unavailable", "is unloaded")
	fixture.AddErrand(t, dir, "errand", "instances: 1") // Its notes are elsewhere, so it is a change.
	require.Contains(t, m.Push(dir), "errand (version 1): pushed; serving on 1 replica")
	require.Equal(t, http.StatusOK, m.Predict("chain", fixture.ErrandBody("live")).Status)
}

func TestAnUnloadSparesThoseWhoCallTheModel(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, second := fixture.AddErrand(t, dir, "first", "instances: 1"), fixture.AddErrand(t, dir, "second", "instances: 1")
	fixture.AddErrandChain(t, dir, "chain", first, second)
	mesh.Write(t, dir, map[string]string{
		"asker/model.yaml": "inputs: [{name: text, datatype: BYTES, shape: [-1]}]\noutputs: [{name: echo, datatype: BYTES, shape: [-1]}]\ninstances: 1\ntasks: {attempts: 1}",
		"asker/model.py": "class Model:\n    def load(self, context): self.chain = context.model('chain')\n" +
			"    def predict(self, inputs): return {'echo': self.chain.predict(text=inputs['text'])['echo']}\n",
	})
	m := mesh.Up(t, dir)
	live := make(chan mesh.Answer, 1)
	go func() { live <- m.Predict("chain", fixture.ErrandBody("hold")) }()
	first.Await(t, "hold", 1)
	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/second/unload", "").Status)

	waiting := fixture.TaskSubmit(t, m, "asker", "asked")
	first.Release(t, "hold")
	second.Release(t, "hold")
	answer := <-live
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	mesh.Until(t, "the task has met the unloaded model", func() bool { return strings.Contains(m.Get("/api/tasks/"+waiting).Body, "unavailable") })
	require.Equal(t, http.StatusOK, m.Post("/v2/repository/models/second/load", "").Status)
	fixture.TaskEnds(t, m, waiting, task.Succeeded, 1)
}
