package tests

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const sequenceLost = "sequence_lost"

// sequenceCaller sends the requests of one sequence over HTTP.
type sequenceCaller struct {
	t         *testing.T
	m         *mesh.Mesh
	model, id string
}

func sumBody(x int) string { return fmt.Sprintf(`{"x": [%d]}`, x) }

func (s sequenceCaller) send(x int, parameters ...any) <-chan mesh.Answer {
	return s.m.Send(s.model+flowQuery(append(parameters, "sequence_id", s.id)...), sumBody(x))
}

func (s sequenceCaller) await(answer <-chan mesh.Answer) flowReply {
	s.t.Helper()
	return flowDecode(s.t, (<-answer).Body)
}

// add gives the total, or the error's code.
func (s sequenceCaller) add(x int, parameters ...any) string {
	s.t.Helper()
	return s.await(s.send(x, parameters...)).String()
}

// start begins with a total of x, and gives the owner's process id.
func (s sequenceCaller) start(x int) int {
	s.t.Helper()
	reply := s.await(s.send(x, "sequence_start", true))
	require.Equal(s.t, fmt.Sprint(x), reply.String(), reply.Error)
	return reply.Outputs.Replica[0]
}

func TestSequences(t *testing.T) {
	t.Parallel()
	f := newFlowModels(t)
	f.addSum(t, "sum", 1, "sequence: true")
	f.addSum(t, "same", 1, "")
	f.addSum(t, "crashing", 1, "sequence: true")
	f.addSum(t, "narrow", 1, "sequence: {max_open: 1, idle: 1h}")
	f.addSum(t, "brief", 1, "sequence: {max_open: 1, idle: 50ms}")
	f.addEnsemble(t, "wrapped", "x", `a: {model: same, inputs: {x: x}}, b: {model: sum, inputs: {x: a.n}, when: "x > 0"}`,
		`{name: n, from: b.n}, {name: replica, from: a.replica}`)
	m := mesh.Up(t, f.dir)
	other := m.For(t)
	other.Gateway()
	flowReplicas(m, 1, "sum")
	flowAwaitOrder(t, m.Connect(), "sum", "wrapped", "narrow")

	t.Run("a start replaces a sequence whose owner is busy", func(t *testing.T) {
		replaced, blocker := sequenceCaller{t, m, "sum", "replaced"}, sequenceCaller{t, m, "sum", "blocker"}
		owner := replaced.start(100)
		for blocker.start(1) != owner {
			require.Equal(t, "1", blocker.add(0, "sequence_end", true))
		}
		held := blocker.send(1, "name", "blocker", "hold", true)
		f.awaitRecords(t, "blocker", 1)
		require.NotEqual(t, owner, replaced.start(1))
		late := replaced.send(2, "name", "late", "hold", true)
		f.awaitRecords(t, "late", 1)
		f.release(t, "blocker")
		require.Equal(t, "2", blocker.await(held).String())
		require.Equal(t, "2", blocker.add(0), "the old owner has had its turn")
		f.release(t, "late")
		require.Equal(t, "3", replaced.await(late).String())
	})

	for _, model := range []string{"sum", "wrapped"} {
		shareMesh(t, m, model+" interleaved through two gateways", func(t *testing.T, m *mesh.Mesh) {
			at := func(turn, id int) sequenceCaller {
				return sequenceCaller{t, []*mesh.Mesh{m, other}[turn%2], model, fmt.Sprint(model, id)}
			}
			for id := 1; id <= 6; id++ {
				at(id, id).start(id)
			}
			for turn := 2; turn <= 6; turn++ {
				var answers []<-chan mesh.Answer
				for id := 1; id <= 6; id++ {
					answers = append(answers, at(turn+id, id).send(id, "sequence_end", turn == 6))
				}
				for i, answer := range answers {
					require.Equal(t, fmt.Sprint((i+1)*turn), at(0, 0).await(answer).String())
				}
			}
			mesh.RequireError(t, <-at(0, 1).send(1), 409, sequenceLost, "sequence_start")
		})

		shareMesh(t, m, model+" pipelined over NATS", func(t *testing.T, m *mesh.Mesh) {
			const ids, length = 3, 10
			in := newFlowInbox(t, m)
			for n := range 2 * length * ids {
				turn := n / ids % length
				in.send(model, sumBody(turn+1), flowParameters("sequence_id", fmt.Sprint("piped", model, n%ids), "sequence_start", turn == 0))
			}
			for range in.sent {
				n, reply := in.answer()
				turn := n/ids%length + 1
				require.Equal(t, fmt.Sprint(turn*(turn+1)/2), reply.String(), reply.Error)
			}
		})

		shareMesh(t, m, model+" refusals and failures", func(t *testing.T, m *mesh.Mesh) {
			s := sequenceCaller{t, m, model, "failing" + model}
			mesh.RequireError(t, m.Predict(model, sumBody(1)), 400, "invalid_input", "sequence_id")
			streamRequireNoTasks(t, m, model, sumBody(1))
			require.Equal(t, sequenceLost, s.add(1))
			s.start(1)
			require.Equal(t, "model_failed", s.add(1, "sequence_start", true, "do", "raise"))
			require.Equal(t, sequenceLost, s.add(1), "neither the old state nor the new one is left")
		})
	}

	shareMesh(t, m, "a failed request leaves the sequence open, but not a skipped start", func(t *testing.T, m *mesh.Mesh) {
		s := sequenceCaller{t, m, "sum", "skipped"}
		s.start(1)
		require.Equal(t, "model_failed", s.add(2, "do", "raise"))
		s.model = "wrapped"
		require.Equal(t, "6", s.add(3))
		require.Empty(t, s.add(0, "sequence_start", true))
		require.Equal(t, sequenceLost, s.add(1))
	})

	shareMesh(t, m, "max_open, and a push", func(t *testing.T, m *mesh.Mesh) {
		first, second := sequenceCaller{t, m, "narrow", "1"}, sequenceCaller{t, m, "narrow", "2"}
		first.start(5)
		first.start(1) // It takes the place of the one that it replaces.

		in := newFlowInbox(t, m)
		in.send("narrow", sumBody(1), flowParameters("sequence_id", 3, "sequence_start", true), "Jetinfer-Timeout", "50ms")
		in.send("narrow", sumBody(1), flowParameters("sequence_id", 3))
		for _, want := range []string{"deadline_exceeded", sequenceLost} {
			_, reply := in.answer()
			require.Equal(t, want, reply.String())
		}

		waiting := second.send(2, "sequence_start", true, "name", "second")
		awaitLive(t, jetStreamOf(t, m), "narrow", 1)
		f.addSum(t, "narrow", 10, "sequence: {max_open: 1, idle: 1h}")
		m.Push(filepath.Join(f.dir, "narrow"))
		m.Broker.AwaitNth(2, `msg=serving.* model=narrow`)
		require.Empty(t, f.records("second"))
		require.Equal(t, "2", first.add(1, "sequence_end", true), "it stays on its revision")
		require.Equal(t, "20", second.await(waiting).String())
	})

	shareMesh(t, m, "a crash loses every sequence of the process", func(t *testing.T, m *mesh.Mesh) {
		culprit, bystander := sequenceCaller{t, m, "crashing", "1"}, sequenceCaller{t, m, "crashing", "2"}
		culprit.start(1)
		bystander.start(1)
		require.Equal(t, "model_crashed", culprit.add(1, "do", "exit"))
		require.Equal(t, sequenceLost, culprit.add(1))
		require.Equal(t, sequenceLost, bystander.add(1))
		bystander.start(3)
	})

	shareMesh(t, m, "an idle sequence expires", func(t *testing.T, m *mesh.Mesh) {
		idle := sequenceCaller{t, m, "brief", "idle"}
		idle.start(1)
		sequenceCaller{t, m, "brief", "next"}.start(1) // It waits for the only place.
		require.Equal(t, sequenceLost, idle.add(1))
	})

	shareMesh(t, m, "an ensemble may call a sequence model once", func(t *testing.T, m *mesh.Mesh) {
		bad := newFlowModels(t)
		bad.addEnsemble(t, "twice", "x", `a: {model: sum, inputs: {x: x}}, b: {model: wrapped, inputs: {x: x}}`, `{name: n, from: a.n}, {name: o, from: b.n}`)
		require.Contains(t, puppetRefusal(t, m, "push", bad.dir), "share the state")
		bad = newFlowModels(t)
		bad.addStream(t, "counter", "")
		bad.addEnsemble(t, "each", "x", `s: {model: counter, inputs: {count: x}}, a: {model: same, inputs: {x: s.n}}, b: {model: sum, inputs: {x: a.n}}`,
			`{name: n, from: b.n}`)
		require.Contains(t, puppetRefusal(t, m, "push", bad.dir), `once for each response of step "s"`)
	})
}

func TestSequencesThroughFaults(t *testing.T) {
	t.Parallel()
	f := newFlowModels(t)
	for _, model := range []string{"killed", "frozen", "drained"} {
		f.addSum(t, model, 1, "sequence: {idle: 1h}")
	}
	m := mesh.New(t)
	m.Push(f.dir)
	m.Gateway()

	shareMesh(t, m, "a killed owner", func(t *testing.T, m *mesh.Mesh) {
		replicas := flowReplicas(m, 2, "killed")
		busy, idle := sequenceCaller{t, m, "killed", "busy"}, sequenceCaller{t, m, "killed", "idle"}
		owner := busy.start(1)
		for idle.start(1) != owner {
			require.Equal(t, "1", idle.add(0, "sequence_end", true))
		}
		held := busy.send(1, "name", "killed", "hold", true)
		f.awaitRecords(t, "killed", 1)
		replicas[owner].Kill()
		require.Equal(t, sequenceLost, idle.add(1))
		require.Equal(t, sequenceLost, busy.await(held).String())
		require.NotEqual(t, owner, busy.start(1))
		require.Len(t, f.records("killed"), 1)
	})

	shareMesh(t, m, "an owner that was given up does not go on", func(t *testing.T, m *mesh.Mesh) {
		replica, s := m.Replica("model", "frozen"), sequenceCaller{t, m, "frozen", "7"}
		s.start(1)
		replica.Signal(syscall.SIGSTOP)
		mesh.Until(t, "the owner has stopped answering", func() bool { return s.add(0) == sequenceLost })
		replica.Signal(syscall.SIGCONT)
		require.Equal(t, sequenceLost, s.add(1))
	})

	shareMesh(t, m, "a drain serves sequences in use, and ends with an abandoned one", func(t *testing.T, m *mesh.Mesh) {
		replica := m.Replica("model", "drained", "--drain-timeout", "1h")
		used, abandoned := sequenceCaller{t, m, "drained", "used"}, sequenceCaller{t, m, "drained", "abandoned"}
		abandoned.start(1)
		used.start(1)
		replica.Signal(syscall.SIGTERM)
		awaitDraining(t, m, replica)
		require.Equal(t, "3", used.add(2, "sequence_end", true))
		require.Zero(t, replica.Wait())
		require.Equal(t, sequenceLost, abandoned.add(1))
	})
}

func TestSequencesThroughABrokerRestart(t *testing.T) {
	t.Parallel()
	f := newFlowModels(t)
	f.addSum(t, "sum", 1, "sequence: true")
	m := mesh.New(t)
	m.Push(f.dir)
	m.Gateway()
	m.Replica("model", "sum")
	s := sequenceCaller{t, m, "sum", "7"}
	s.start(1)
	m.Restart()
	// A start is sent once, so one that is caught in the restart is reported as lost.
	mesh.Until(t, "both have reconnected", func() bool { return sequenceCaller{t, m, "sum", "8"}.add(1, "sequence_start", true) == "1" })
	require.Equal(t, "3", s.add(2))
}
