package tests

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// probeMesh is a broker and a gateway, with a probe, `double`, and an ensemble `chain` of both. It has no replicas.
func probeMesh(t *testing.T) (m *mesh.Mesh, gateway *mesh.Process, p probe) {
	dir := t.TempDir()
	p = addProbe(t, dir, "probe")
	addONNX(t, dir, "double")
	addChain(t, dir, "chain", "probe", "double")
	m = mesh.New(t)
	m.Push(dir)
	return m, m.Gateway(), p
}

func awaitDraining(t *testing.T, m *mesh.Mesh, process *mesh.Process) {
	mesh.Until(t, "the process drains", func() bool {
		for _, report := range mesh.Decode[struct{ Replicas []status.Report }](t, m.Get("/api/replicas")).Replicas {
			if report.PID == process.PID() && report.Draining {
				return true
			}
		}
		return false
	})
}

func awaitPortClosed(t *testing.T, m *mesh.Mesh) {
	mesh.Until(t, "the gateway has closed its port", func() bool { return m.Get("/v2/health/live").Status == 0 })
}

// requireOnlyTurnedAway allows callers to find the port closed, and no error answer.
func requireOnlyTurnedAway(t *testing.T, failures []mesh.Answer) {
	for _, failure := range failures {
		require.Zero(t, failure.Status, failure.Body)
	}
}

func TestKilledReplicasAreReplaced(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	m.Start("model", "double")
	model, ensemble := m.Start("model", "probe"), m.Start("ensemble")
	js, held := jetStreamOf(t, m), p.hold(t, m)
	inEnsemble := m.Send("chain", rowOf(1))
	awaitLive(t, js, "probe", 2)
	model.Kill()
	ensemble.Kill()
	p.release(t)
	m.Start("model", "probe")
	m.Start("ensemble")
	requireRow(t, <-held, 0)
	requireRow(t, <-inEnsemble, 4)
	awaitLive(t, js, "probe", 0)
}

func TestLongInferenceRunsOnce(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	m.Replica("model", "probe")
	m.Replica("model", "probe")
	held := p.hold(t, m)
	// A deadline that nothing serves is the clock.
	require.Equal(t, 504, m.Predict("double?timeout="+(wire.AckWait*3/2).String(), rowOf(1)).Status)
	requireRow(t, m.Predict("probe", rowOf(1)), 2)
	p.release(t)
	requireRow(t, <-held, 0)
	require.Equal(t, [][]float64{{0}, {1}}, p.runs(t))
}

func TestReplicasDrainUnderLoad(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	old := []*mesh.Process{m.Replica("model", "probe"), m.Replica("model", "double"), m.Replica("ensemble", "chain")}
	held := p.hold(t, m)
	m.Start("model").AwaitNth(2, `msg=serving`)
	m.Replica("ensemble", "chain")
	conn := m.Connect()
	overHTTP := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("chain", rowOf(1)) })
	overNATS := mesh.StartTraffic(t, 8, func() mesh.Answer { return askNATS(conn, "chain", rowOf(1)) })
	overNATS.Await(50)

	for _, process := range old {
		process.Signal(syscall.SIGTERM)
	}
	awaitDraining(t, m, old[0])
	p.release(t)
	for _, process := range old {
		require.Zero(t, process.Wait())
	}
	overHTTP.Await(50)
	require.Empty(t, overHTTP.Stop())
	require.Empty(t, overNATS.Stop())
	requireRow(t, <-held, 0)
	require.NotContains(t, p.runs(t)[1:], []float64{0}, "the held request ran again")
}

func TestWorkThatOutlastsTheDrainMovesOn(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	replica := m.Start("model", "probe", "--drain-timeout", "10ms")
	held := p.hold(t, m)
	replica.Stop()
	p.release(t)
	m.Start("model", "probe")
	requireRow(t, <-held, 0)
	require.Len(t, p.runs(t), 2)
}

func TestGatewayDrainsUnderLoad(t *testing.T) {
	t.Parallel()
	m, gateway, p := probeMesh(t)
	m.Start("model")
	held, conn := p.hold(t, m), m.Connect()
	requireRow(t, m.Predict("double", rowOf(1)), 2)
	overHTTP := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("double", rowOf(1)) })
	overNATS := mesh.StartTraffic(t, 8, func() mesh.Answer { return askNATS(conn, "double", rowOf(1)) })
	overHTTP.Await(50)

	gateway.Signal(syscall.SIGTERM)
	awaitPortClosed(t, m)
	overNATS.Await(50)
	require.Empty(t, overNATS.Stop())
	p.release(t)
	requireRow(t, <-held, 0)
	require.Zero(t, gateway.Wait())
	requireOnlyTurnedAway(t, overHTTP.Stop())
}

func TestUpDrainsUnderLoad(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := addProbe(t, dir, "probe")
	addONNX(t, dir, "double")
	addChain(t, dir, "chain", "probe", "double")
	addChain(t, dir, "twice", "double", "double")
	m := mesh.Up(t, dir)
	accepted := []<-chan mesh.Answer{p.hold(t, m)}
	for x := 1; x <= 16; x++ {
		accepted = append(accepted, m.Send("chain", rowOf(x)))
	}
	awaitLive(t, jetStreamOf(t, m), "probe", len(accepted))
	traffic := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("twice", rowOf(1)) })
	traffic.Await(50)

	m.Broker.Signal(syscall.SIGTERM)
	awaitPortClosed(t, m)
	p.release(t)
	for x, answer := range accepted {
		requireRow(t, <-answer, float64(4*x))
	}
	require.Zero(t, m.Broker.Wait())
	requireOnlyTurnedAway(t, traffic.Stop())
}

func TestBrokerRestartWithRequestsInFlight(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	m.Start("model")
	m.Start("ensemble")
	const n = 1 << 18
	js, running := jetStreamOf(t, m), p.hold(t, m)
	queued, inEnsemble, large := m.Send("probe", rowOf(1)), m.Send("chain", rowOf(2)), m.Send("chain", wideRow(n))
	awaitLive(t, js, "probe", 4)
	calls := m.For(t)
	traffic := mesh.StartTraffic(t, 4, func() mesh.Answer { return calls.Predict("double", rowOf(1)) })
	traffic.Await(20)

	m.Broker.Kill()
	mesh.Until(t, "the gateway is not ready", func() bool { return m.Get("/v2/health/ready").Status == 503 })
	meanwhile := m.Send("chain", rowOf(3))
	mesh.Until(t, "the queues' state is unknown", func() bool { return strings.Contains(m.Get("/metrics").Body, "jetinfer_queue_state_up 0") })
	m.Restart()
	traffic.Await(20)
	require.Empty(t, traffic.Stop())
	p.release(t)
	requireRow(t, <-running, 0)
	requireRow(t, <-queued, 2)
	requireRow(t, <-inEnsemble, 8)
	requireWideRow(t, <-large, n, "4")
	requireRow(t, <-meanwhile, 12)
	for _, model := range []string{"chain", "probe", "double"} {
		awaitLive(t, js, model, 0)
	}
	awaitNoPayloads(t, js)

	// The registry is followed again, too.
	later := t.TempDir()
	addChain(t, later, "later", "double")
	m.Push(later)
	requireRow(t, askNATS(js.Conn(), "later", rowOf(1)), 2)
}

func TestServicesStopWithAKilledBroker(t *testing.T) { stopWithoutBroker(t, syscall.SIGKILL) }
func TestServicesStopWithAFrozenBroker(t *testing.T) { stopWithoutBroker(t, syscall.SIGSTOP) }

func stopWithoutBroker(t *testing.T, fault syscall.Signal) {
	t.Parallel()
	m, idle, p := probeMesh(t)
	const brief = "--drain-timeout=100ms"
	processes := []*mesh.Process{m.Gateway(brief), m.Start("model", brief), m.Start("ensemble", brief), idle}
	m.Send("chain?param.hold=true", wideRow(1<<18))
	p.awaitRuns(t, 1)
	m.Broker.Signal(fault)
	for _, process := range processes {
		process.Signal(syscall.SIGTERM)
	}
	for _, process := range processes {
		require.Zero(t, process.Wait())
	}
}
