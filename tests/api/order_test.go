package api

import (
	"fmt"
	"math"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// orderRequireKept holds the first request until the other replica has run all the rest.
func orderRequireKept(t *testing.T, m *mesh.Mesh, f fixture.FlowModels, name string) {
	t.Helper()
	const count, malformed, failing = 30, 7, 11
	in := fixture.NewFlowInbox(t, m)
	fixture.FlowAwaitOrder(t, in.Conn, "ordered")
	for n := range count {
		body := fixture.SumBody(n)
		if n == malformed {
			body = `{"y": 1}`
		}
		in.Send("ordered", body, fixture.FlowParameters("name", name, "hold", n == 0, "do", map[int]string{failing: "raise"}[n]))
	}
	f.AwaitRecords(t, name, count-1)
	require.Equal(t, "5", fixture.FlowDecode(t, fixture.AskNATS(m.Connect(), "ordered", fixture.SumBody(5)).Body).String(), "another caller does not wait")
	f.Release(t, name)
	in.Send("ordered", fixture.SumBody(count), "{}") // A second answer to any would come before this one's.
	for n := range in.Sent {
		want, fails := map[int]string{malformed: "invalid_input", failing: "model_failed"}[n]
		if !fails {
			want = fmt.Sprint(n)
		}
		number, reply := in.Answer()
		require.Equal(t, n, number)
		require.Equal(t, want, reply.String())
	}
	require.Len(t, f.Records(name), count-1)
}

func TestOrder(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "ordered", 1, "ordered: true")
	m := mesh.New(t)
	m.Push(f.Dir)
	conn := m.Connect()
	// Whoever is there first has the lease.
	first := m.Gateway()
	fixture.FlowAwaitOrder(t, conn, "ordered")
	fixture.FlowReplicas(m, 2, "ordered")
	orderRequireKept(t, m, f, "first")

	require.Equal(t, 202, m.Post("/api/models/ordered/tasks?param.name=task", fixture.SumBody(1)).Status)
	f.AwaitRecords(t, "task", 1)

	first.Kill()
	var reply *nats.Msg
	mesh.Until(t, "the broker has seen the gateway die", func() bool {
		var err error
		reply, err = conn.Request("jetinfer.infer.ordered", []byte(fixture.SumBody(1)), wire.KeepAlive)
		return err == nil
	})
	require.Equal(t, "1", fixture.FlowDecode(t, string(reply.Data)).String())
	orderRequireKept(t, m, f, "second")
}

func TestOrderedIngressHandsOverWithoutLossOrRepeat(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "ordered", 1, "ordered: true")
	m := mesh.New(t)
	m.Push(f.Dir)
	in := fixture.NewFlowInbox(t, m)
	gateway := m.Gateway()
	fixture.FlowAwaitOrder(t, in.Conn, "ordered")
	fixture.FlowReplicas(m, 1, "ordered")
	leases, err := fixture.JetStreamOf(t, m).KeyValue(t.Context(), wire.LeasesBucket().Bucket)
	require.NoError(t, err)
	changes, err := leases.Watch(t.Context(), "ordered")
	require.NoError(t, err)
	var moved atomic.Bool
	go func() {
		released := false
		for change := range changes.Updates() {
			moved.Store(released)
			released = released || change != nil && change.Operation() == jetstream.KeyValueDelete
		}
	}()

	const ahead = 100
	answered := map[int]bool{}
	// It sends until the replica has taken over, and then a little more.
	for count, limit := math.MaxInt, mesh.Limit(t, "the replica has taken over"); len(answered) < count; limit() {
		if count == math.MaxInt && moved.Load() {
			count = in.Sent + 2*ahead
		}
		for in.Sent < min(len(answered)+ahead, count) {
			in.Send("ordered", fixture.SumBody(in.Sent), fixture.FlowParameters("name", "all"))
			if in.Sent == 2*ahead {
				gateway.Signal(syscall.SIGTERM)
			}
		}
		number, reply := in.Answer()
		require.Equal(t, fmt.Sprint(number), reply.String(), reply.Error)
		require.False(t, answered[number], "request %d was answered twice", number)
		answered[number] = true
	}
	require.Zero(t, gateway.Wait())
	require.Len(t, f.Records("all"), in.Sent)
}
