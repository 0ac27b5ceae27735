package tests

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestVersionsRollOver(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m", "old", "warmup: warm-up.json", "batch: true")
	m := mesh.New(t)
	require.Contains(t, m.Push(p.dir), "no replica has loaded it yet")
	m.Gateway()
	replicas := []*mesh.Process{m.Replica("model", "m"), m.Replica("model", "m")}
	require.Contains(t, m.Push(p.dir), "m (version 1): unchanged")
	load := startPuppetLoad(t, m, "m")
	load.await("1:old")

	p.retag("m", "new")
	warmed := p.raise("hold-warm-new")
	push := m.Start("push", p.dir)
	for _, replica := range replicas {
		replica.Await(`msg="warm new`)
	}
	load.await("1:old")
	require.Zero(t, load.count("1:new"))

	// A request that is running at the switch ends on the revision that it began on.
	release := p.raise("hold")
	held := make(chan mesh.Answer, 1)
	go func() { held <- m.Predict("m?param.apart=true", puppetCommand("hold")) }()
	var busy *mesh.Process
	mesh.Until(t, "a replica runs the request", func() bool {
		for _, replica := range replicas {
			if strings.Contains(replica.Output(), `msg="hold old`) {
				busy = replica
			}
		}
		return busy != nil
	})
	warmed()
	require.Zero(t, push.Wait())
	require.Contains(t, push.Stdout(), "m (version 1): pushed; serving on 2 replicas")
	require.NotContains(t, busy.Output(), "unloading")
	release()
	require.Equal(t, "1:old", mesh.Decode[puppetReply](t, <-held).String())

	for _, replica := range replicas {
		replica.Await(`(?s)loading new.*msg=serving.*unloading old`)
	}
	load.await("1:new")
	load.finish()
}

func TestVersionsThatFailToLoadChangeNothing(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m/1", "good")
	p.write("other", "old")
	m := mesh.Up(t, p.dir)
	load := startPuppetLoad(t, m, "m")
	p.retag("other", "new")

	for _, version := range []string{"1", "2"} {
		p.write("m/"+version, "broken")
		output := puppetRefusal(t, m, "push", p.dir)
		require.Contains(t, output, `model "m" version `+version+` failed to load`)
		require.Regexp(t, `(?s)in load.*RuntimeError: the weights are missing.*nothing was changed`, output)
		puppetAwaitStates(t, m, "m", status.Serving)
		puppetAwaitStates(t, m, "other", status.Serving)
		load.await("1:good")
		require.Equal(t, "1:old", puppetAsk(t, m, "other").String())
		p.retag("m/"+version, "good")
	}
	mesh.RequireError(t, m.Predict("m?version=2", puppetCommand("answer")), 404, "not_found", "no version 2")

	m.Push(p.dir)
	load.await("2:good")
	load.finish()
}

func TestVersionsWaitForAReplicaThatAnswersLate(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m/1", "good")
	m := mesh.New(t)
	m.Push(p.dir)
	replica := m.Replica("model", "m")

	p.write("m/2", "broken")
	replica.Signal(syscall.SIGSTOP)
	push := m.Start("push", p.dir)
	push.Await(`listening for replicas`)
	replica.Signal(syscall.SIGCONT)
	require.Equal(t, 1, push.Wait())
	require.Contains(t, push.Output(), "the weights are missing")
}

func TestVersionsInterruptedPush(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m", "old")
	m := mesh.Up(t, p.dir)
	startPush := func(tag string) (push *mesh.Process, loaded func()) {
		p.retag("m", tag)
		loaded = p.raise("hold-load-" + tag)
		push = m.Start("push", p.dir)
		m.Broker.Await(`msg="loading ` + tag)
		return push, loaded
	}

	t.Run("by Ctrl-C", func(t *testing.T) {
		push, _ := startPush("interrupted")
		push.Signal(syscall.SIGINT)
		require.Equal(t, 130, push.Wait())
		require.Contains(t, push.Output(), "nothing was changed")
		puppetAwaitStates(t, m, "m", status.Serving)
		require.Equal(t, "1:old", puppetAsk(t, m, "m").String())
	})

	t.Run("by SIGKILL", func(t *testing.T) {
		push, loaded := startPush("killed")
		push.Kill()
		loaded()
		puppetAwaitStates(t, m, "m", status.Serving, status.Loaded)
		require.Equal(t, "1:old", puppetAsk(t, m, "m").String())
		p.retag("m", "old")
		m.Push(p.dir)
		m.Broker.Await(`unloading killed`)
	})

	t.Run("by another push", func(t *testing.T) {
		push, _ := startPush("overtaken")
		p.retag("m", "winner")
		m.Push(p.dir)
		require.Equal(t, 1, push.Wait())
		require.Contains(t, push.Output(), "changed by another push")
		require.NotContains(t, push.Output(), "WARN")
		require.Equal(t, "1:winner", puppetAsk(t, m, "m").String())
	})
}

func TestVersionsSideBySide(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m/1", "a")
	p.write("m/2", "b")
	p.write("m/3", "c")
	m := mesh.Up(t, p.dir)
	require.Equal(t, "3:c", puppetAsk(t, m, "m").String())
	require.Equal(t, "1:a", puppetAsk(t, m, "m?version=1").String())
	answer := m.Post("/v2/models/m/versions/2/infer", `{"inputs": [{"name": "command", "datatype": "BYTES", "shape": [1], "data": ["answer"]}]}`)
	require.Equal(t, "2", mesh.Decode[map[string]any](t, answer)["model_version"])

	mesh.Write(t, p.path("m"), map[string]string{"model.yaml": "traffic: {1: 90, 2: 10}"})
	m.Push(p.dir)
	mesh.Until(t, "the gateway splits calls", func() bool { return puppetAsk(t, m, "m").Version != 3 })
	counts := map[string]int{}
	for range 500 {
		counts[puppetAsk(t, m, "m").String()]++
	}
	require.Equal(t, 500, counts["1:a"]+counts["2:b"], counts)
	require.InDelta(t, 50, counts["2:b"], 40, "six standard deviations")
	require.Equal(t, "3:c", puppetAsk(t, m, "m?version=3").String())
	require.Equal(t, 3, strings.Count(m.Broker.Output(), `msg="loading`), "a change of traffic loads nothing")

	load := startPuppetLoad(t, m, "m")
	load.await("1:a")
	require.NoError(t, os.RemoveAll(p.path("m/1")))
	require.NoError(t, os.Remove(p.path("m/model.yaml")))
	require.Contains(t, m.Push(p.dir), "m (version 2, 3): pushed")
	m.Broker.Await(`unloading a`)
	load.await("3:c")
	load.finish()
	mesh.RequireError(t, m.Predict("m?version=1", puppetCommand("answer")), 404, "not_found", "it has 2, 3")
}

func TestVersionsMoveToAnotherService(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m", "old")
	m := mesh.Up(t, p.dir)
	// The queue is never empty from here on, which must not keep the old revision at work.
	release := p.raise("hold")
	held := make(chan mesh.Answer, 1)
	go func() { held <- m.Predict("m", puppetCommand("hold")) }()
	m.Broker.Await(`msg="hold old`)
	load := startPuppetLoad(t, m, "m")

	p.write("m", "new", "service: preprocess")
	m.Push(p.dir)
	m.Broker.Await(`no longer serving`)
	load.await("1:new")
	release()
	require.Equal(t, "1:old", mesh.Decode[puppetReply](t, <-held).String())
	m.Broker.Await(`unloading old`)
	load.finish()
}

func TestVersionsProtectCallersAndEnsembles(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("m/1", "a")
	mesh.Write(t, p.path("flow"), map[string]string{"model.yaml": `
inputs: [{name: command, datatype: BYTES, shape: [-1]}]
steps: {only: {model: m, inputs: {command: command}}}
outputs: [{name: tag, from: only.tag}]
`})
	m := mesh.Up(t, p.dir)

	t.Run("a version keeps its signature", func(t *testing.T) {
		p.addInput("m/1")
		require.Regexp(t, `inputs or outputs of model "m" version 1 have changed.*m/2.*--force`, puppetRefusal(t, m, "push", p.path("m")))
		p.write("m/1", "a")
	})

	t.Run("a new version may not break an ensemble", func(t *testing.T) {
		p.write("m/2", "b")
		p.addInput("m/2")
		require.Regexp(t, `breaks ensemble "flow".*extra`, puppetRefusal(t, m, "push", p.path("m")))
		require.Equal(t, "1:a", puppetAsk(t, m, "flow").String())

		mesh.Write(t, p.path("m"), map[string]string{"model.yaml": "traffic: {1: 1}"})
		m.Push(p.path("m"))
		require.Equal(t, "1:a", puppetAsk(t, m, "flow").String())
	})

	t.Run("force overrides both", func(t *testing.T) {
		p.addInput("m/1")
		output, exitCode := m.Run("push", "--force", p.path("m"))
		require.Zero(t, exitCode, output)
		require.Regexp(t, `WARN.*breaks ensemble`, output)
		mesh.Until(t, "the new signature holds", func() bool { return m.Predict("m", `{"command": ["answer"], "extra": [1]}`).Status == 200 })
	})

	t.Run("a step is removed after its ensemble", func(t *testing.T) {
		require.Contains(t, puppetRefusal(t, m, "remove", "m"), `is a step of ensemble "flow"`)
		for _, name := range []string{"flow", "m"} {
			output, exitCode := m.Run("remove", name)
			require.Zero(t, exitCode, output)
		}
	})
}

func TestVersionsRemove(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	p.write("ranker", "a")
	m := mesh.Up(t, p.dir)
	remove := func() {
		mesh.Until(t, "the queue is empty", func() bool { return m.Queues("ranker").Lanes["live"].Bytes == 0 })
		output, exitCode := m.Run("remove", "ranker")
		require.Zero(t, exitCode, output)
		require.Contains(t, output, "ranker: removed")
	}
	require.Contains(t, puppetRefusal(t, m, "remove", "rankr"), `did you mean "ranker"?`)

	release := p.raise("hold")
	held := make(chan mesh.Answer, 1)
	go func() { held <- m.Predict("ranker", puppetCommand("hold")) }()
	m.Broker.Await(`msg="hold a`)
	require.Contains(t, puppetRefusal(t, m, "remove", "ranker"), "1 unfinished")
	p.addInput("ranker")
	require.Contains(t, puppetRefusal(t, m, "push", "--force", p.dir), "queued for the old ones")
	release()
	mesh.Decode[puppetReply](t, <-held)

	remove()
	m.Broker.Await(`unloading a`)
	mesh.RequireError(t, m.Predict("ranker", puppetCommand("answer")), 404, "not_found", `no model "ranker"`)
	p.write("ranker", "b")
	m.Push(p.dir)
	require.Equal(t, "1:b", puppetAsk(t, m, "ranker").String())

	// This time the name returns while the replica still has it loaded.
	remove()
	p.retag("ranker", "c")
	m.Push(p.dir)
	require.Equal(t, "1:c", puppetAsk(t, m, "ranker").String())
}

func TestVersionsOfAStepChangeUnderAnEnsemble(t *testing.T) {
	t.Parallel()
	p := newPuppets(t)
	pin := func(version string) {
		mesh.Write(t, p.path("flow"), map[string]string{"model.yaml": `
inputs: [{name: command, datatype: BYTES, shape: [-1]}]
steps: {only: {model: m, version: ` + version + `, inputs: {command: command}}}
outputs: [{name: tag, from: only.tag}]
`})
	}
	p.write("m/1", "a")
	pin("1")
	m := mesh.Up(t, p.dir)
	load := startPuppetLoad(t, m, "flow")

	p.write("m/2", "b")
	pin("2")
	require.NotContains(t, m.Push(p.dir), "WARN")
	load.await("1:b")
	require.NoError(t, os.RemoveAll(p.path("m/1")))
	require.NotContains(t, m.Push(p.dir), "WARN")
	load.await("1:b")

	require.NoError(t, os.RemoveAll(p.path("m/2")))
	p.write("m/3", "c")
	pin("3")
	require.NotContains(t, m.Push(p.dir), "WARN")
	load.await("1:c")
	load.finish()
}
