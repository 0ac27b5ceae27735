package tasks

import (
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestTasksSurviveKillsOfEveryProcess(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(fixture.TaskStormModels(t))
	gateway := m.Gateway()
	replicas := []*mesh.Process{m.Replica("model", "errand"), m.Replica("model", "errand")}
	ensemble := m.Replica("ensemble", "chain")
	storm := fixture.StartTaskStorm(t, m, 12)
	kills := []func(){
		m.Restart,
		func() { m.Broker.Stop(); m.Restart() },
		func() { replicas[0].Kill(); replicas[0] = m.Start("model", "errand") },
		func() { replicas[1].Kill(); replicas[1] = m.Start("model", "errand") },
		func() { ensemble.Kill(); ensemble = m.Start("ensemble", "chain") },
		func() { gateway.Kill(); gateway = m.Gateway(); storm.Gateway.Store(m.For(t)) },
	}
	for range 2 {
		for _, i := range storm.Random.Perm(len(kills)) {
			storm.AwaitMoment()
			kills[i]()
		}
	}
	storm.Verify(m)
}
