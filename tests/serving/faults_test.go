package serving

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// probeMesh is a broker and a gateway, with a probe, `double`, and an ensemble `chain` of both. It has no replicas.
func probeMesh(t *testing.T) (m *mesh.Mesh, gateway *mesh.Process, p fixture.Probe) {
	dir := t.TempDir()
	p = fixture.AddProbe(t, dir, "probe")
	fixture.AddONNX(t, dir, "double")
	fixture.AddChain(t, dir, "chain", "probe", "double")
	m = mesh.New(t)
	m.Push(dir)
	return m, m.Gateway(), p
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
	js, held := fixture.JetStreamOf(t, m), p.Hold(t, m)
	inEnsemble := m.Send("chain", fixture.RowOf(1))
	fixture.AwaitLive(t, js, "probe", 2)
	model.Kill()
	ensemble.Kill()
	p.Release(t)
	m.Start("model", "probe")
	m.Start("ensemble")
	fixture.RequireRow(t, <-held, 0)
	fixture.RequireRow(t, <-inEnsemble, 4)
	fixture.AwaitLive(t, js, "probe", 0)
}

func TestLongInferenceRunsOnce(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	m.Replica("model", "probe")
	m.Replica("model", "probe")
	held := p.Hold(t, m)
	// A deadline that nothing serves is the clock.
	require.Equal(t, 504, m.Predict("double?timeout="+(wire.AckWait*3/2).String(), fixture.RowOf(1)).Status)
	fixture.RequireRow(t, m.Predict("probe", fixture.RowOf(1)), 2)
	p.Release(t)
	fixture.RequireRow(t, <-held, 0)
	require.Equal(t, [][]float64{{0}, {1}}, p.Runs(t))
}

func TestReplicasDrainUnderLoad(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	old := []*mesh.Process{m.Replica("model", "probe"), m.Replica("model", "double"), m.Replica("ensemble", "chain")}
	held := p.Hold(t, m)
	m.Start("model").AwaitNth(2, `msg=serving`)
	m.Replica("ensemble", "chain")
	conn := m.Connect()
	overHTTP := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("chain", fixture.RowOf(1)) })
	overNATS := mesh.StartTraffic(t, 8, func() mesh.Answer { return fixture.AskNATS(conn, "chain", fixture.RowOf(1)) })
	overNATS.Await(50)

	for _, process := range old {
		process.Signal(syscall.SIGTERM)
	}
	fixture.AwaitDraining(t, m, old[0])
	p.Release(t)
	for _, process := range old {
		require.Zero(t, process.Wait())
	}
	overHTTP.Await(50)
	require.Empty(t, overHTTP.Stop())
	require.Empty(t, overNATS.Stop())
	fixture.RequireRow(t, <-held, 0)
	require.NotContains(t, p.Runs(t)[1:], []float64{0}, "the held request ran again")
}

func TestWorkThatOutlastsTheDrainMovesOn(t *testing.T) {
	t.Parallel()
	m, _, p := probeMesh(t)
	replica := m.Start("model", "probe", "--drain-timeout", "10ms")
	held := p.Hold(t, m)
	replica.Stop()
	p.Release(t)
	m.Start("model", "probe")
	fixture.RequireRow(t, <-held, 0)
	require.Len(t, p.Runs(t), 2)
}

func TestGatewayDrainsUnderLoad(t *testing.T) {
	t.Parallel()
	m, gateway, p := probeMesh(t)
	m.Start("model")
	held, conn := p.Hold(t, m), m.Connect()
	fixture.RequireRow(t, m.Predict("double", fixture.RowOf(1)), 2)
	overHTTP := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("double", fixture.RowOf(1)) })
	overNATS := mesh.StartTraffic(t, 8, func() mesh.Answer { return fixture.AskNATS(conn, "double", fixture.RowOf(1)) })
	overHTTP.Await(50)

	gateway.Signal(syscall.SIGTERM)
	awaitPortClosed(t, m)
	overNATS.Await(50)
	require.Empty(t, overNATS.Stop())
	p.Release(t)
	fixture.RequireRow(t, <-held, 0)
	require.Zero(t, gateway.Wait())
	requireOnlyTurnedAway(t, overHTTP.Stop())
}

func TestUpDrainsUnderLoad(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := fixture.AddProbe(t, dir, "probe")
	fixture.AddONNX(t, dir, "double")
	fixture.AddChain(t, dir, "chain", "probe", "double")
	fixture.AddChain(t, dir, "twice", "double", "double")
	m := mesh.Up(t, dir)
	accepted := []<-chan mesh.Answer{p.Hold(t, m)}
	for x := 1; x <= 16; x++ {
		accepted = append(accepted, m.Send("chain", fixture.RowOf(x)))
	}
	fixture.AwaitLive(t, fixture.JetStreamOf(t, m), "probe", len(accepted))
	traffic := mesh.StartTraffic(t, 8, func() mesh.Answer { return m.Predict("twice", fixture.RowOf(1)) })
	traffic.Await(50)

	m.Broker.Signal(syscall.SIGTERM)
	awaitPortClosed(t, m)
	p.Release(t)
	for x, answer := range accepted {
		fixture.RequireRow(t, <-answer, float64(4*x))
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
	js, running := fixture.JetStreamOf(t, m), p.Hold(t, m)
	queued, inEnsemble, large := m.Send("probe", fixture.RowOf(1)), m.Send("chain", fixture.RowOf(2)), m.Send("chain", fixture.WideRow(n))
	fixture.AwaitLive(t, js, "probe", 4)
	calls := m.For(t)
	traffic := mesh.StartTraffic(t, 4, func() mesh.Answer { return calls.Predict("double", fixture.RowOf(1)) })
	traffic.Await(20)

	m.Broker.Kill()
	mesh.Until(t, "the gateway is not ready", func() bool { return m.Get("/v2/health/ready").Status == 503 })
	meanwhile := m.Send("chain", fixture.RowOf(3))
	mesh.Until(t, "the queues' state is unknown", func() bool { return strings.Contains(m.Get("/metrics").Body, "jetinfer_queue_state_up 0") })
	m.Restart()
	traffic.Await(20)
	require.Empty(t, traffic.Stop())
	p.Release(t)
	fixture.RequireRow(t, <-running, 0)
	fixture.RequireRow(t, <-queued, 2)
	fixture.RequireRow(t, <-inEnsemble, 8)
	fixture.RequireWideRow(t, <-large, n, "4")
	fixture.RequireRow(t, <-meanwhile, 12)
	for _, model := range []string{"chain", "probe", "double"} {
		fixture.AwaitLive(t, js, model, 0)
	}
	fixture.AwaitNoPayloads(t, js)

	// The registry is followed again, too.
	later := t.TempDir()
	fixture.AddChain(t, later, "later", "double")
	m.Push(later)
	fixture.RequireRow(t, fixture.AskNATS(js.Conn(), "later", fixture.RowOf(1)), 2)
}

func TestServicesStopWithAKilledBroker(t *testing.T) { stopWithoutBroker(t, syscall.SIGKILL) }
func TestServicesStopWithAFrozenBroker(t *testing.T) { stopWithoutBroker(t, syscall.SIGSTOP) }

func stopWithoutBroker(t *testing.T, fault syscall.Signal) {
	t.Parallel()
	m, idle, p := probeMesh(t)
	const brief = "--drain-timeout=100ms"
	processes := []*mesh.Process{m.Gateway(brief), m.Start("model", brief), m.Start("ensemble", brief), idle}
	m.Send("chain?param.hold=true", fixture.WideRow(1<<18))
	p.AwaitRuns(t, 1)
	m.Broker.Signal(fault)
	for _, process := range processes {
		process.Signal(syscall.SIGTERM)
	}
	for _, process := range processes {
		require.Zero(t, process.Wait())
	}
}
