package natsapi

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const (
	testBudget = 1 << 20
	patience   = time.Minute
)

// newServer gives a shut server to one model that has no replica, and a caller's connection.
func newServer(t *testing.T, v *spec.Version) (*Server, *broker.Conn) {
	t.Parallel()
	caller := brokertest.Start(t).Conn
	n, err := node.Join(t.Context(), node.Config{
		Broker: broker.Address{URL: caller.NATS.ConnectedUrl()}, MaxRequestSize: testBudget / 4, RequestMemory: testBudget, Log: slog.New(slog.DiscardHandler),
	}, spec.ServiceModel, nil)
	require.NoError(t, err)
	t.Cleanup(n.Close)
	v.Number, v.Runtime, v.Service, v.Queue.Timeout, v.Tasks = 1, spec.RuntimePython, spec.ServiceModel, patience, spec.Tasks{Attempts: 1, Keep: time.Hour}
	v.Inputs = []tensor.Info{{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}}}
	model := &spec.Model{Name: v.Model, Versions: []*spec.Version{v}}
	require.NoError(t, queue.Provision(t.Context(), caller.JS, model))
	_, err = n.Catalog.Put(t.Context(), v.Model, registry.Record{Active: model})
	require.NoError(t, err)
	until(t, func() bool {
		records, _ := n.Catalog.Records()
		return records[v.Model].Active != nil
	})
	s := New(n)
	t.Cleanup(s.Close)
	return s, caller
}

func openServer(t *testing.T) (*Server, *broker.Conn) {
	s, caller := newServer(t, &spec.Version{Model: "plain"})
	require.NoError(t, s.Open(AllModels))
	require.NoError(t, s.node.Conn.NATS.Flush())
	return s, caller
}

func until(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, 5*time.Millisecond)
}

// askAbsent gives 404 for a request that found room.
func askAbsent(t *testing.T, conn *broker.Conn, header nats.Header) (status string) {
	t.Helper()
	outsider, err := nats.Connect(conn.NATS.ConnectedUrl()) // A server ignores the mesh's own inboxes.
	require.NoError(t, err)
	defer outsider.Close()
	reply, err := outsider.RequestMsg(&nats.Msg{Subject: wire.InferPrefix + "absent", Header: header}, patience)
	require.NoError(t, err)
	return reply.Header.Get(micro.ErrorCodeHeader)
}

func TestHeadersCountAgainstTheBudget(t *testing.T) {
	_, caller := openServer(t)
	many := nats.Header{}
	for i := range testBudget / 100 { // They take a tenth of the budget as text.
		many.Set(strconv.Itoa(i), "")
	}
	require.Equal(t, "404", askAbsent(t, caller, nats.Header{"A": {strings.Repeat("a", testBudget/10)}}))
	require.Equal(t, "503", askAbsent(t, caller, nats.Header{"A": {strings.Repeat("a", testBudget/2)}}))
	require.Equal(t, "503", askAbsent(t, caller, many))
	require.Equal(t, "404", askAbsent(t, caller, nil))
}

func TestRequestsDoNotAccumulateBehindRefusals(t *testing.T) {
	s, caller := newServer(t, &spec.Version{Model: "ordered", Ordered: true})
	// The caller plays an ordered server that has frozen, so that every question takes askTimeout.
	_, err := caller.NATS.SubscribeSync(wire.OrderSubject("ordered"))
	require.NoError(t, err)
	s.mu.Lock()
	err = s.subscribe("any", wire.InferPrefix, AllModels, s.infer) // Unlike Open, this seeks no lease.
	s.mu.Unlock()
	require.NoError(t, err)
	require.NoError(t, s.node.Conn.NATS.Flush())
	require.NoError(t, s.node.Ingress.Reserve("ordered", "").Take(testBudget*3/4))

	for range 2 * patience / askTimeout {
		require.NoError(t, caller.NATS.PublishRequest(wire.InferPrefix+"ordered", "nobody", nil))
	}
	require.NoError(t, caller.NATS.Flush())
	require.Equal(t, "404", askAbsent(t, caller, nil))
}

func TestEnqueuedMessagesStayInTheirStreamWithoutRoom(t *testing.T) {
	s, caller := openServer(t)
	others := s.enqueued.Reserve("others", "")
	defer others.Release()
	require.NoError(t, others.Take(intakeMemory*3/4))
	ours := s.enqueued.Reserve("plain", "")
	require.NoError(t, ours.Take(intakeMemory*3/16))
	tasks := func() int {
		page, _ := s.node.Tasks.List(t.Context(), task.Query{State: task.Queued})
		return len(page.Tasks)
	}

	_, err := caller.JS.Publish(t.Context(), wire.EnqueuePrefix+"plain", []byte(`{"text": "a"}`))
	require.NoError(t, err)
	source := queue.IntakeSource("plain")
	until(t, func() bool {
		consumer, err := caller.JS.Consumer(t.Context(), source.Stream, source.Consumer)
		return err == nil && consumer.CachedInfo().NumRedelivered > 0
	})
	require.Zero(t, tasks())
	others.Release()
	until(t, func() bool { return tasks() == 1 })
}
