package api

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestSequences(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "sum", 1, "sequence: true")
	f.AddSum(t, "same", 1, "")
	f.AddSum(t, "crashing", 1, "sequence: true")
	f.AddSum(t, "narrow", 1, "sequence: {max_open: 1, idle: 1h}")
	f.AddSum(t, "brief", 1, "sequence: {max_open: 1, idle: 50ms}")
	f.AddEnsemble(t, "wrapped", "x", `a: {model: same, inputs: {x: x}}, b: {model: sum, inputs: {x: a.n}, when: "x > 0"}`,
		`{name: n, from: b.n}, {name: replica, from: a.replica}`)
	m := mesh.Up(t, f.Dir)
	other := m.For(t)
	other.Gateway()
	fixture.FlowReplicas(m, 1, "sum")
	fixture.FlowAwaitOrder(t, m.Connect(), "sum", "wrapped", "narrow")

	t.Run("a start replaces a sequence whose owner is busy", func(t *testing.T) {
		replaced, blocker := fixture.NewSequenceCaller(t, m, "sum", "replaced"), fixture.NewSequenceCaller(t, m, "sum", "blocker")
		owner := replaced.Start(100)
		for limit := mesh.Limit(t, "both sequences have one owner"); blocker.Start(1) != owner; limit() {
			require.Equal(t, "1", blocker.Add(0, "sequence_end", true))
		}
		held := blocker.Send(1, "name", "blocker", "hold", true)
		f.AwaitRecords(t, "blocker", 1)
		require.NotEqual(t, owner, replaced.Start(1))
		late := replaced.Send(2, "name", "late", "hold", true)
		f.AwaitRecords(t, "late", 1)
		f.Release(t, "blocker")
		require.Equal(t, "2", blocker.Await(held).String())
		require.Equal(t, "2", blocker.Add(0), "the old owner has had its turn")
		f.Release(t, "late")
		require.Equal(t, "3", replaced.Await(late).String())
	})

	for _, model := range []string{"sum", "wrapped"} {
		fixture.ShareMesh(t, m, model+" interleaved through two gateways", func(t *testing.T, m *mesh.Mesh) {
			at := func(turn, id int) fixture.SequenceCaller {
				return fixture.NewSequenceCaller(t, []*mesh.Mesh{m, other}[turn%2], model, fmt.Sprint(model, id))
			}
			for id := 1; id <= 6; id++ {
				at(id, id).Start(id)
			}
			for turn := 2; turn <= 6; turn++ {
				var answers []<-chan mesh.Answer
				for id := 1; id <= 6; id++ {
					answers = append(answers, at(turn+id, id).Send(id, "sequence_end", turn == 6))
				}
				for i, answer := range answers {
					require.Equal(t, fmt.Sprint((i+1)*turn), at(0, 0).Await(answer).String())
				}
			}
			mesh.RequireError(t, <-at(0, 1).Send(1), 409, fixture.SequenceLost, "sequence_start")
		})

		fixture.ShareMesh(t, m, model+" pipelined over NATS", func(t *testing.T, m *mesh.Mesh) {
			const ids, length = 3, 10
			in := fixture.NewFlowInbox(t, m)
			for n := range 2 * length * ids {
				turn := n / ids % length
				in.Send(model, fixture.SumBody(turn+1), fixture.FlowParameters("sequence_id", fmt.Sprint("piped", model, n%ids), "sequence_start", turn == 0))
			}
			for range in.Sent {
				n, reply := in.Answer()
				turn := n/ids%length + 1
				require.Equal(t, fmt.Sprint(turn*(turn+1)/2), reply.String(), reply.Error)
			}
		})

		fixture.ShareMesh(t, m, model+" refusals and failures", func(t *testing.T, m *mesh.Mesh) {
			s := fixture.NewSequenceCaller(t, m, model, "failing"+model)
			mesh.RequireError(t, m.Predict(model, fixture.SumBody(1)), 400, "invalid_input", "sequence_id")
			streamRequireNoTasks(t, m, model, fixture.SumBody(1))
			require.Equal(t, fixture.SequenceLost, s.Add(1))
			s.Start(1)
			require.Equal(t, "model_failed", s.Add(1, "sequence_start", true, "do", "raise"))
			require.Equal(t, fixture.SequenceLost, s.Add(1), "neither the old state nor the new one is left")
		})
	}

	fixture.ShareMesh(t, m, "a failed request leaves the sequence open, but not a skipped start", func(t *testing.T, m *mesh.Mesh) {
		s := fixture.NewSequenceCaller(t, m, "sum", "skipped")
		s.Start(1)
		require.Equal(t, "model_failed", s.Add(2, "do", "raise"))
		s.Model = "wrapped"
		require.Equal(t, "6", s.Add(3))
		require.Empty(t, s.Add(0, "sequence_start", true))
		require.Equal(t, fixture.SequenceLost, s.Add(1))
	})

	fixture.ShareMesh(t, m, "max_open, and a push", func(t *testing.T, m *mesh.Mesh) {
		first, second := fixture.NewSequenceCaller(t, m, "narrow", "1"), fixture.NewSequenceCaller(t, m, "narrow", "2")
		first.Start(5)
		first.Start(1) // It takes the place of the one that it replaces.

		in := fixture.NewFlowInbox(t, m)
		in.Send("narrow", fixture.SumBody(1), fixture.FlowParameters("sequence_id", 3, "sequence_start", true), "Jetinfer-Timeout", "50ms")
		in.Send("narrow", fixture.SumBody(1), fixture.FlowParameters("sequence_id", 3))
		for _, want := range []string{"deadline_exceeded", fixture.SequenceLost} {
			_, reply := in.Answer()
			require.Equal(t, want, reply.String())
		}

		waiting := second.Send(2, "sequence_start", true, "name", "second")
		fixture.AwaitLive(t, fixture.JetStreamOf(t, m), "narrow", 1)
		f.AddSum(t, "narrow", 10, "sequence: {max_open: 1, idle: 1h}")
		m.Push(filepath.Join(f.Dir, "narrow"))
		m.Broker.AwaitNth(2, `msg=serving.* model=narrow`)
		require.Empty(t, f.Records("second"))
		require.Equal(t, "2", first.Add(1, "sequence_end", true), "it stays on its revision")
		require.Equal(t, "20", second.Await(waiting).String())
	})

	fixture.ShareMesh(t, m, "a crash loses every sequence of the process", func(t *testing.T, m *mesh.Mesh) {
		culprit, bystander := fixture.NewSequenceCaller(t, m, "crashing", "1"), fixture.NewSequenceCaller(t, m, "crashing", "2")
		culprit.Start(1)
		bystander.Start(1)
		require.Equal(t, "model_crashed", culprit.Add(1, "do", "exit"))
		require.Equal(t, fixture.SequenceLost, culprit.Add(1))
		require.Equal(t, fixture.SequenceLost, bystander.Add(1))
		bystander.Start(3)
	})

	fixture.ShareMesh(t, m, "an idle sequence expires", func(t *testing.T, m *mesh.Mesh) {
		idle := fixture.NewSequenceCaller(t, m, "brief", "idle")
		idle.Start(1)
		fixture.NewSequenceCaller(t, m, "brief", "next").Start(1) // It waits for the only place.
		require.Equal(t, fixture.SequenceLost, idle.Add(1))
	})

	fixture.ShareMesh(t, m, "an ensemble may call a sequence model once", func(t *testing.T, m *mesh.Mesh) {
		bad := fixture.NewFlowModels(t)
		bad.AddEnsemble(t, "twice", "x", `a: {model: sum, inputs: {x: x}}, b: {model: wrapped, inputs: {x: x}}`, `{name: n, from: a.n}, {name: o, from: b.n}`)
		require.Contains(t, fixture.PuppetRefusal(t, m, "push", bad.Dir), "share the state")
		bad = fixture.NewFlowModels(t)
		bad.AddStream(t, "counter", "")
		bad.AddEnsemble(t, "each", "x", `s: {model: counter, inputs: {count: x}}, a: {model: same, inputs: {x: s.n}}, b: {model: sum, inputs: {x: a.n}}`,
			`{name: n, from: b.n}`)
		require.Contains(t, fixture.PuppetRefusal(t, m, "push", bad.Dir), `once for each response of step "s"`)
	})
}

func TestSequencesThroughFaults(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	for _, model := range []string{"killed", "frozen", "drained"} {
		f.AddSum(t, model, 1, "sequence: {idle: 1h}")
	}
	m := mesh.New(t)
	m.Push(f.Dir)
	m.Gateway()

	fixture.ShareMesh(t, m, "a killed owner", func(t *testing.T, m *mesh.Mesh) {
		replicas := fixture.FlowReplicas(m, 2, "killed")
		busy, idle := fixture.NewSequenceCaller(t, m, "killed", "busy"), fixture.NewSequenceCaller(t, m, "killed", "idle")
		owner := busy.Start(1)
		for limit := mesh.Limit(t, "both sequences have one owner"); idle.Start(1) != owner; limit() {
			require.Equal(t, "1", idle.Add(0, "sequence_end", true))
		}
		held := busy.Send(1, "name", "killed", "hold", true)
		f.AwaitRecords(t, "killed", 1)
		replicas[owner].Kill()
		require.Equal(t, fixture.SequenceLost, idle.Add(1))
		require.Equal(t, fixture.SequenceLost, busy.Await(held).String())
		require.NotEqual(t, owner, busy.Start(1))
		require.Len(t, f.Records("killed"), 1)
	})

	fixture.ShareMesh(t, m, "an owner that was given up does not go on", func(t *testing.T, m *mesh.Mesh) {
		replica, s := m.Replica("model", "frozen"), fixture.NewSequenceCaller(t, m, "frozen", "7")
		s.Start(1)
		replica.Signal(syscall.SIGSTOP)
		mesh.Becomes(t, "the owner has stopped answering", func() string { return s.Add(0) }, fixture.SequenceLost, "1")
		replica.Signal(syscall.SIGCONT)
		require.Equal(t, fixture.SequenceLost, s.Add(1))
	})

	fixture.ShareMesh(t, m, "a drain serves sequences in use, and ends with an abandoned one", func(t *testing.T, m *mesh.Mesh) {
		replica := m.Replica("model", "drained", "--drain-timeout", "1h")
		used, abandoned := fixture.NewSequenceCaller(t, m, "drained", "used"), fixture.NewSequenceCaller(t, m, "drained", "abandoned")
		abandoned.Start(1)
		used.Start(1)
		replica.Signal(syscall.SIGTERM)
		fixture.AwaitDraining(t, m, replica)
		require.Equal(t, "3", used.Add(2, "sequence_end", true))
		require.Zero(t, replica.Wait())
		require.Equal(t, fixture.SequenceLost, abandoned.Add(1))
	})
}

func TestSequencesThroughABrokerRestart(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "sum", 1, "sequence: true")
	m := mesh.New(t)
	m.Push(f.Dir)
	m.Gateway()
	m.Replica("model", "sum")
	s := fixture.NewSequenceCaller(t, m, "sum", "7")
	s.Start(1)
	m.Restart()
	// A start is sent once, so one that is caught in the restart is reported as lost.
	other := fixture.NewSequenceCaller(t, m, "sum", "8")
	mesh.Becomes(t, "both have reconnected", func() string { return other.Add(1, "sequence_start", true) }, "1", fixture.SequenceLost, "unavailable")
	require.Equal(t, "3", s.Add(2))
}
