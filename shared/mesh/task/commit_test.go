package task

import (
	"errors"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
)

// commitAtOnce stores messages that wait together, each on a subject that must be new.
func commitAtOnce(t *testing.T, c *committer, subjects []string) []*write {
	writes, ended := make([]*write, len(subjects)), make(chan struct{})
	for i, subject := range subjects {
		writes[i] = &write{msg: message(subject, nil, jetstream.ExpectedLastSubjSeqHeader, "0"), outcome: make(chan func(), 1)}
		go func() {
			c.await(t.Context(), writes[i])
			ended <- struct{}{}
		}()
	}
	c.waiting = writes
	c.run()
	for range writes {
		<-ended
	}
	return writes
}

func TestWaitingWritesShareABatchAndFailAlone(t *testing.T) {
	conn := brokertest.Start(t).Conn
	stream, err := conn.JS.CreateStream(t.Context(), jetstream.StreamConfig{Name: "s", Subjects: []string{"s.*"}, AllowAtomicPublish: true})
	require.NoError(t, err)
	subjects := func(from int) (list []string) {
		for i := range minGroup {
			list = append(list, "s."+strconv.Itoa(from+i))
		}
		return list
	}
	requireStored := func(w *write, inBatch bool) {
		stored, err := stream.GetMsg(t.Context(), w.sequence)
		require.NoError(t, errors.Join(w.err, err))
		require.Equal(t, w.msg.Subject, stored.Subject)
		require.Equal(t, inBatch, stored.Header.Get("Nats-Batch-Id") != "")
	}
	c := &committer{conn: conn}
	for _, w := range commitAtOnce(t, c, subjects(0)) {
		requireStored(w, true)
	}

	overlapping := commitAtOnce(t, c, subjects(minGroup-1))
	require.True(t, broker.Outdated(overlapping[0].err), overlapping[0].err)
	for _, w := range overlapping[1:] {
		requireStored(w, false)
	}
}
