package api

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// When the process that keeps a model's order dies, the queue group admits what it may have admitted too.
// The test brings that about by taking the lease away, and sending the same message again.
func TestAMessageThatIsAdmittedTwiceDoesNotCountTwice(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "sum", 1, "sequence: true")
	f.AddEnsemble(t, "wrapped", "x", `a: {model: sum, inputs: {x: x}}`, `{name: n, from: a.n}`)
	conn := mesh.Up(t, f.Dir, "--sync=interval").Connect()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	for _, model := range []string{"sum", "wrapped"} {
		fixture.FlowAwaitOrder(t, conn, model)
		replies, err := conn.SubscribeSync(conn.NewInbox())
		require.NoError(t, err)
		add := func(x int, more string) string {
			require.NoError(t, conn.PublishMsg(&nats.Msg{
				Subject: wire.InferPrefix + model, Reply: replies.Subject, Data: []byte(fixture.SumBody(x)),
				Header: nats.Header{wire.HeaderParameters: {`{"sequence_id": 7` + more + `}`}},
			}))
			reply, err := replies.NextMsg(mesh.Patience)
			require.NoError(t, err)
			return fixture.FlowDecode(t, string(reply.Data)).String()
		}
		require.Equal(t, "100", add(100, `, "sequence_start": true`))
		require.Equal(t, "101", add(1, ""))
		require.Equal(t, "102", add(1, ""), "a caller may repeat itself")

		leases, err := js.KeyValue(t.Context(), wire.LeasesBucket().Bucket)
		require.NoError(t, err)
		keepLease := func() {
			_, err := leases.Put(t.Context(), model, nil)
			require.NoError(t, err)
		}
		mesh.Until(t, "nobody keeps the order", func() bool {
			keepLease()
			_, err := conn.Request(wire.OrderSubject(model), nil, wire.KeepAlive)
			return errors.Is(err, nats.ErrNoResponders)
		})
		keepLease()
		require.Equal(t, "112", add(10, ""))
		keepLease()
		require.Equal(t, fixture.SequenceLost, add(1, ""))
		require.Equal(t, fixture.SequenceLost, add(2, ""))
	}
}
