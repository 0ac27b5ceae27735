package serving

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func awaitObstacle(t *testing.T, m *mesh.Mesh, model string, want status.Obstacle) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("the obstacle of %s is %q", model, want), func() bool { return m.Queues(model).Obstacle == want })
}

func TestCallersBehindALongTaskAreToldAndCountAsDemand(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixed, scaled := fixture.AddErrand(t, dir, "fixed"), fixture.AddErrand(t, dir, "scaled", "scale: {min: 1, max: 2}")
	fixture.AddErrandChain(t, dir, "chain", fixed, fixed)
	m := mesh.Up(t, dir)
	ids := []string{fixture.TaskSubmit(t, m, "fixed", "hold on"), fixture.TaskSubmit(t, m, "scaled", "hold on")}
	awaitObstacle(t, m, "fixed", status.HeldByTasks)
	awaitObstacle(t, m, "scaled", status.HeldByTasks)
	require.Equal(t, 1, m.Queues("scaled").DesiredReplicas, "nobody waits yet")

	for _, model := range []string{"fixed", "chain", "scaled"} {
		mesh.RequireError(t, m.Predict(model+"?timeout=50ms", fixture.ErrandBody("hello")), http.StatusGatewayTimeout, "deadline_exceeded", "busy with a long task")
	}
	output, _ := m.Run("status")
	require.Regexp(t, `\nfixed .* long tasks hold every instance\n`, output)

	awaitReplicas(t, m, "scaled", 2) // For the caller who has given up.
	require.Equal(t, http.StatusOK, m.Predict("scaled", fixture.ErrandBody("hello")).Status)
	fixed.Release(t, "hold on")
	scaled.Release(t, "hold on")
	for _, id := range ids {
		fixture.TaskEnds(t, m, id, task.Succeeded, 1)
	}
	awaitObstacle(t, m, "fixed", "")
}

func TestAStalledStreamMakesWayOnlyWhenOthersWait(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	for _, name := range []string{"direct", "step", "alone", "patient"} {
		f.AddStream(t, name, "")
	}
	f.AddSum(t, "slow", 1, "")
	f.AddEnsemble(t, "wrapped", "count", `a: {model: step, inputs: {count: count}}`, `{name: n, from: a.n}`)
	f.AddEnsemble(t, "working", "count", `a: {model: patient, inputs: {count: count}}, b: {model: slow, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	m := mesh.Up(t, f.Dir)
	const count = 100
	stall := func(model string) *fixture.FlowInbox {
		in := fixture.NewFlowInbox(t, m)
		in.Send(model, fixture.StreamBody(count), fixture.FlowParameters("name", model), "Jetinfer-Window", "1")
		f.AwaitRecords(t, model, 1)
		return in
	}
	// read acknowledges each response, and gives the last message.
	read := func(in *fixture.FlowInbox) string {
		for limit := mesh.Limit(t, "the stream ends"); ; limit() {
			msg := in.Message()
			if msg.Header.Get("Jetinfer-Final") != "" {
				return string(msg.Data)
			}
			if msg.Header.Get("Jetinfer-Frame") != "" {
				require.NoError(t, msg.Respond(nil))
			}
		}
	}

	// These two begin first, so they have been unread for longest.
	alone := stall("alone")
	working, _ := fixture.StreamByPredict(t, m, "working", 1, "name", "warm")
	require.Equal(t, "0 end", working.Rest())
	behindSlowStep := fixture.NewFlowInbox(t, m)
	behindSlowStep.Send("working", fixture.StreamBody(count), fixture.FlowParameters("name", "working", "hold", true))
	f.AwaitRecords(t, "working", 2)
	behindWorking := fixture.NewFlowInbox(t, m)
	behindWorking.Send("patient", fixture.StreamBody(1), "{}")

	stalled := map[string]*fixture.FlowInbox{"direct": stall("direct"), "step": stall("wrapped")}
	for model, in := range stalled {
		next, _ := fixture.StreamByPredict(t, m, model, 2)
		require.Equal(t, "0 1 end", next.Rest())
		require.Contains(t, read(in), "was not read for 5s while other requests waited")
	}

	require.Empty(t, read(alone), "nobody waited")
	f.Release(t, "working")
	require.Equal(t, fixture.FlowCount(0, count)+"end", behindSlowStep.Stream().Rest(), "a slow step is no stall")
	require.Equal(t, "0 end", behindWorking.Stream().Rest())
}

// addGatedLoad writes a model whose load waits for the file that is named after its replica's number, and fails if that is a folder.
func addGatedLoad(t *testing.T, dir, name, keys string) (control string) {
	control = t.TempDir()
	mesh.Write(t, filepath.Join(dir, name), map[string]string{
		"model.yaml": "inputs: [{name: x, datatype: INT64, shape: [-1]}]\noutputs: [{name: n, datatype: INT64, shape: [-1]}]\n" + keys,
		"model.py": fmt.Sprintf(`
import os, pathlib, time

class Model:
    def load(self, context):
        control, replica = pathlib.Path(%q), str(os.getppid())
        with open(control / "replicas", "a") as record:
            record.write(replica + "\n")
        gate = control / str(list(dict.fromkeys((control / "replicas").read_text().split())).index(replica) + 1)
        while not gate.exists():
            time.sleep(0.01)
        if gate.is_dir():
            raise RuntimeError("no weights")

    def predict(self, inputs):
        return {"n": inputs["x"]}
`, control),
	})
	return control
}

func TestCallsWaitForALoadButNotForOneThatHasFailed(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	control := addGatedLoad(t, f.Dir, "gated", "")
	f.AddEnsemble(t, "wrapped", "x", `a: {model: gated, inputs: {x: x}}`, `{name: n, from: a.n}`)
	m := mesh.New(t)
	m.Push(f.Dir)
	gateway := m.Gateway()
	m.Replica("ensemble", "wrapped")
	m.Start("model", "gated")
	awaitObstacle(t, m, "gated", status.StillLoading)
	mesh.Until(t, "a timeout says that it loads", func() bool {
		answer := m.Predict("gated?timeout=50ms", fixture.SumBody(1))
		mesh.RequireError(t, answer, http.StatusGatewayTimeout, "deadline_exceeded", "")
		return strings.Contains(answer.Body, "is still loading")
	})

	waiting := []<-chan mesh.Answer{m.Send("gated", fixture.SumBody(1)), m.Send("wrapped", fixture.SumBody(1))}
	mesh.Until(t, "both wait", func() bool { return m.Queues("gated").InFlight == 2 })
	require.NoError(t, os.Mkdir(filepath.Join(control, "1"), 0o700))
	for _, answer := range waiting {
		mesh.RequireError(t, <-answer, http.StatusServiceUnavailable, "unavailable", "failed to load")
	}
	mesh.RequireError(t, m.Predict("gated", fixture.SumBody(1)), http.StatusServiceUnavailable, "unavailable", "failed to load")
	gateway.Stop()
	require.Contains(t, string(fixture.RequestNATS(t, m.Connect(), "jetinfer.infer.gated", fixture.SumBody(1), nil).Data), "failed to load")

	m.Gateway()
	m.Start("model", "gated")
	awaitObstacle(t, m, "gated", status.StillLoading)
	answer := m.Send("gated", fixture.SumBody(7))
	mesh.Until(t, "the call waits for the second replica", func() bool { return m.Queues("gated").InFlight == 1 })
	mesh.Write(t, control, map[string]string{"2": ""})
	require.Equal(t, "7", fixture.FlowDecode(t, (<-answer).Body).String())
}

func TestALoadThatNeverEndsDoesNotFreezeScaling(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	control := addGatedLoad(t, dir, "gated", "scale: {min: 0, max: 2}\nqueue: {timeout: 5m}")
	mesh.Write(t, control, map[string]string{"2": ""})
	m := mesh.New(t)
	m.Push(dir)
	m.Gateway()
	agent := m.Start("agent", "--scale-down-after", "0s")
	require.Equal(t, "7", fixture.FlowDecode(t, m.Predict("gated", fixture.SumBody(7)).Body).String())
	agent.Await(`msg="draining a replica"`)
	require.Equal(t, 2, countStarts(agent, "gated"))
}
