package models

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestVersionsRollOver(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "old", "warmup: warm-up.json", "batch: true")
	m := mesh.New(t)
	require.Contains(t, m.Push(p.Dir), "no replica has loaded it yet")
	m.Gateway()
	replicas := []*mesh.Process{m.Replica("model", "m"), m.Replica("model", "m")}
	require.Contains(t, m.Push(p.Dir), "m (version 1): unchanged")
	load := fixture.StartPuppetLoad(t, m, "m", "1:old", "1:new")
	load.Await("1:old")

	p.Retag("m", "new")
	warmed := p.Raise("hold-warm-new")
	push := m.Start("push", p.Dir)
	for _, replica := range replicas {
		replica.Await(`msg="warm new`)
	}
	load.Await("1:old")
	require.Zero(t, load.Count("1:new"))

	// A request that is running at the switch ends on the revision that it began on.
	release := p.Raise("hold")
	held := make(chan mesh.Answer, 1)
	go func() { held <- m.Predict("m?param.apart=true", fixture.PuppetCommand("hold")) }()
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
	require.Equal(t, "1:old", mesh.Decode[fixture.PuppetReply](t, <-held).String())

	for _, replica := range replicas {
		replica.Await(`(?s)loading new.*msg=serving.*unloading old`)
	}
	load.Await("1:new")
	load.Finish()
}

func TestVersionsThatFailToLoadChangeNothing(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m/1", "good")
	p.Write("other", "old")
	m := mesh.Up(t, p.Dir)
	load := fixture.StartPuppetLoad(t, m, "m", "1:good", "2:good")
	p.Retag("other", "new")

	for _, version := range []string{"1", "2"} {
		p.Write("m/"+version, "broken")
		output := fixture.PuppetRefusal(t, m, "push", p.Dir)
		require.Contains(t, output, `model "m" version `+version+` failed to load`)
		require.Regexp(t, `(?s)in load.*RuntimeError: the weights are missing.*nothing was changed`, output)
		fixture.PuppetAwaitStates(t, m, "m", status.Serving)
		fixture.PuppetAwaitStates(t, m, "other", status.Serving)
		load.Await("1:good")
		require.Equal(t, "1:old", fixture.PuppetAsk(t, m, "other").String())
		p.Retag("m/"+version, "good")
	}
	mesh.RequireError(t, m.Predict("m?version=2", fixture.PuppetCommand("answer")), 404, "not_found", "no version 2")

	m.Push(p.Dir)
	load.Await("2:good")
	load.Finish()
}

func TestVersionsWaitForAReplicaThatAnswersLate(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m/1", "good")
	m := mesh.New(t)
	m.Push(p.Dir)
	replica := m.Replica("model", "m")

	p.Write("m/2", "broken")
	replica.Signal(syscall.SIGSTOP)
	push := m.Start("push", p.Dir)
	push.Await(`listening for replicas`)
	replica.Signal(syscall.SIGCONT)
	require.Equal(t, 1, push.Wait())
	require.Contains(t, push.Output(), "the weights are missing")
}

func TestVersionsInterruptedPush(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "old")
	m := mesh.Up(t, p.Dir)
	startPush := func(tag string) (push *mesh.Process, loaded func()) {
		p.Retag("m", tag)
		loaded = p.Raise("hold-load-" + tag)
		push = m.Start("push", p.Dir)
		m.Broker.Await(`msg="loading ` + tag)
		return push, loaded
	}

	t.Run("by Ctrl-C", func(t *testing.T) {
		push, _ := startPush("interrupted")
		push.Signal(syscall.SIGINT)
		require.Equal(t, 130, push.Wait())
		require.Contains(t, push.Output(), "nothing was changed")
		fixture.PuppetAwaitStates(t, m, "m", status.Serving)
		require.Equal(t, "1:old", fixture.PuppetAsk(t, m, "m").String())
	})

	t.Run("by SIGKILL, and then a restart", func(t *testing.T) {
		own, other := fixture.NewPuppets(t), fixture.NewPuppets(t)
		own.Write("m", "old")
		other.Write("m", "stuck")
		other.Raise("hold-load-stuck")
		m := mesh.Up(t, own.Dir)
		push := m.Start("push", other.Dir)
		m.Broker.Await(`msg="loading stuck`)
		push.Kill()
		m.Restart()
		fixture.PuppetAwaitStates(t, m, "m", status.Serving)
		require.NotContains(t, m.Broker.Output(), "loading stuck")
	})

	t.Run("by SIGKILL", func(t *testing.T) {
		push, loaded := startPush("killed")
		push.Kill()
		loaded()
		fixture.PuppetAwaitStates(t, m, "m", status.Serving, status.Loaded)
		require.Equal(t, "1:old", fixture.PuppetAsk(t, m, "m").String())
		p.Retag("m", "old")
		m.Push(p.Dir)
		m.Broker.Await(`unloading killed`)
	})

	t.Run("by another push", func(t *testing.T) {
		push, _ := startPush("overtaken")
		p.Retag("m", "winner")
		m.Push(p.Dir)
		require.Equal(t, 1, push.Wait())
		require.Contains(t, push.Output(), "changed by another push")
		require.NotContains(t, push.Output(), "WARN")
		require.Equal(t, "1:winner", fixture.PuppetAsk(t, m, "m").String())
	})
}

func TestVersionsSideBySide(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m/1", "a")
	p.Write("m/2", "b")
	p.Write("m/3", "c")
	m := mesh.Up(t, p.Dir)
	require.Equal(t, "3:c", fixture.PuppetAsk(t, m, "m").String())
	require.Equal(t, "1:a", fixture.PuppetAsk(t, m, "m?version=1").String())
	answer := m.Post("/v2/models/m/versions/2/infer", `{"inputs": [{"name": "command", "datatype": "BYTES", "shape": [1], "data": ["answer"]}]}`)
	require.Equal(t, "2", mesh.Decode[map[string]any](t, answer)["model_version"])

	mesh.Write(t, p.Path("m"), map[string]string{"model.yaml": "traffic: {1: 90, 2: 10}"})
	m.Push(p.Dir)
	mesh.Becomes(t, "the gateway splits calls", func() string { return fixture.PuppetAsk(t, m, "m").String() }, "1:a", "2:b", "3:c")
	counts := map[string]int{}
	for range 500 {
		counts[fixture.PuppetAsk(t, m, "m").String()]++
	}
	require.Equal(t, 500, counts["1:a"]+counts["2:b"], counts)
	require.InDelta(t, 50, counts["2:b"], 40, "six standard deviations")
	require.Equal(t, "3:c", fixture.PuppetAsk(t, m, "m?version=3").String())
	require.Equal(t, 3, strings.Count(m.Broker.Output(), `msg="loading`), "a change of traffic loads nothing")

	load := fixture.StartPuppetLoad(t, m, "m", "1:a", "2:b", "3:c")
	load.Await("1:a")
	require.NoError(t, os.RemoveAll(p.Path("m/1")))
	require.NoError(t, os.Remove(p.Path("m/model.yaml")))
	require.Contains(t, m.Push(p.Dir), "m (version 2, 3): pushed")
	m.Broker.Await(`unloading a`)
	load.Await("3:c")
	load.Finish()
	mesh.RequireError(t, m.Predict("m?version=1", fixture.PuppetCommand("answer")), 404, "not_found", "it has 2, 3")
}

func TestVersionsMoveToAnotherService(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "old")
	m := mesh.Up(t, p.Dir)
	// The queue is never empty from here on, which must not keep the old revision at work.
	release := p.Raise("hold")
	held := make(chan mesh.Answer, 1)
	go func() { held <- m.Predict("m", fixture.PuppetCommand("hold")) }()
	m.Broker.Await(`msg="hold old`)
	load := fixture.StartPuppetLoad(t, m, "m", "1:old", "1:new")

	p.Write("m", "new", "service: preprocess")
	m.Push(p.Dir)
	m.Broker.Await(`no longer serving`)
	load.Await("1:new")
	release()
	require.Equal(t, "1:old", mesh.Decode[fixture.PuppetReply](t, <-held).String())
	m.Broker.Await(`unloading old`)
	load.Finish()
}

func TestVersionsProtectCallersAndEnsembles(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m/1", "a")
	mesh.Write(t, p.Path("flow"), map[string]string{"model.yaml": `
inputs: [{name: command, datatype: BYTES, shape: [-1]}]
steps: {only: {model: m, inputs: {command: command}}}
outputs: [{name: tag, from: only.tag}]
`})
	m := mesh.Up(t, p.Dir)

	t.Run("a version keeps its signature", func(t *testing.T) {
		p.AddInput("m/1")
		require.Regexp(t, `inputs or outputs of model "m" version 1 have changed.*m/2.*--force`, fixture.PuppetRefusal(t, m, "push", p.Path("m")))
		p.Write("m/1", "a")
	})

	t.Run("a new version may not break an ensemble", func(t *testing.T) {
		p.Write("m/2", "b")
		p.AddInput("m/2")
		require.Regexp(t, `breaks ensemble "flow".*extra`, fixture.PuppetRefusal(t, m, "push", p.Path("m")))
		require.Equal(t, "1:a", fixture.PuppetAsk(t, m, "flow").String())

		mesh.Write(t, p.Path("m"), map[string]string{"model.yaml": "traffic: {1: 1}"})
		m.Push(p.Path("m"))
		require.Equal(t, "1:a", fixture.PuppetAsk(t, m, "flow").String())
	})

	t.Run("force overrides both", func(t *testing.T) {
		p.AddInput("m/1")
		output, exitCode := m.Run("push", "--force", p.Path("m"))
		require.Zero(t, exitCode, output)
		require.Regexp(t, `WARN.*breaks ensemble`, output)
		mesh.Becomes(t, "the new signature holds", func() int { return m.Predict("m", `{"command": ["answer"], "extra": [1]}`).Status }, 200, 400)
	})

	t.Run("a step is removed after its ensemble", func(t *testing.T) {
		require.Contains(t, fixture.PuppetRefusal(t, m, "remove", "m"), `is a step of ensemble "flow"`)
		for _, name := range []string{"flow", "m"} {
			output, exitCode := m.Run("remove", name)
			require.Zero(t, exitCode, output)
		}
	})
}

func TestVersionsRemove(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("ranker", "a")
	m := mesh.Up(t, p.Dir)
	remove := func() {
		mesh.Until(t, "the queue is empty", func() bool { return m.Queues("ranker").Lanes["live"].Bytes == 0 })
		output, exitCode := m.Run("remove", "ranker")
		require.Zero(t, exitCode, output)
		require.Contains(t, output, "ranker: removed")
	}
	require.Contains(t, fixture.PuppetRefusal(t, m, "remove", "rankr"), `did you mean "ranker"?`)

	release := p.Raise("hold")
	held := make(chan mesh.Answer, 1)
	go func() { held <- m.Predict("ranker", fixture.PuppetCommand("hold")) }()
	m.Broker.Await(`msg="hold a`)
	require.Contains(t, fixture.PuppetRefusal(t, m, "remove", "ranker"), "1 unfinished")
	p.AddInput("ranker")
	require.Contains(t, fixture.PuppetRefusal(t, m, "push", "--force", p.Dir), "queued for the old ones")
	release()
	mesh.Decode[fixture.PuppetReply](t, <-held)

	remove()
	m.Broker.Await(`unloading a`)
	mesh.RequireError(t, m.Predict("ranker", fixture.PuppetCommand("answer")), 404, "not_found", `no model "ranker"`)
	p.Write("ranker", "b")
	m.Push(p.Dir)
	require.Equal(t, "1:b", fixture.PuppetAsk(t, m, "ranker").String())

	// This time the name returns while the replica still has it loaded.
	remove()
	p.Retag("ranker", "c")
	m.Push(p.Dir)
	require.Equal(t, "1:c", fixture.PuppetAsk(t, m, "ranker").String())
}

func TestVersionsOfAStepChangeUnderAnEnsemble(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	pin := func(version string) {
		mesh.Write(t, p.Path("flow"), map[string]string{"model.yaml": `
inputs: [{name: command, datatype: BYTES, shape: [-1]}]
steps: {only: {model: m, version: ` + version + `, inputs: {command: command}}}
outputs: [{name: tag, from: only.tag}]
`})
	}
	p.Write("m/1", "a")
	pin("1")
	m := mesh.Up(t, p.Dir)
	load := fixture.StartPuppetLoad(t, m, "flow", "1:a", "1:b", "1:c")

	p.Write("m/2", "b")
	pin("2")
	require.NotContains(t, m.Push(p.Dir), "WARN")
	load.Await("1:b")
	require.NoError(t, os.RemoveAll(p.Path("m/1")))
	require.NotContains(t, m.Push(p.Dir), "WARN")
	load.Await("1:b")

	require.NoError(t, os.RemoveAll(p.Path("m/2")))
	p.Write("m/3", "c")
	pin("3")
	require.NotContains(t, m.Push(p.Dir), "WARN")
	load.Await("1:c")
	load.Finish()
}
