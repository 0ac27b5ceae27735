package transport

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	auditInterval = time.Second
	auditTimeout  = 2 * time.Second
	// missesToResend leaves an answer that is on its way a whole interval to arrive.
	missesToResend = 2
	// missesToLose is for sessions, which fail instead.
	missesToLose = 1 + int(wire.MaxSilence/auditInterval)
)

// resend queues the request anew. If the first copy survived, it and its stored inputs are a replica's to settle.
func (e *entry) resend() {
	if e.InSession() {
		e.to.Fail(ErrLost)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.state == sent || e.state == queued {
		e.stored, e.resent = wire.Stored{}, true
		e.setState(unsent)
		e.send()
	}
}

// resendAfterReconnects covers both what a restarted broker forgot and replies sent while the link was cut.
// A session that a replica has taken is left alone: it goes on, or its replica's silence ends it.
func (q *Queue) resendAfterReconnects(reconnected <-chan struct{}) {
	for {
		select {
		case <-q.ctx.Done():
			return
		case <-reconnected:
		}
		reconnected = q.conn.Reconnected()
		restored := map[string]bool{}
		for _, e := range q.open() {
			if model := e.Version.Model; !restored[model] {
				restored[model] = true
				_ = q.catalog.RestoreQueues(model) // An entry that still finds no queue tries this again.
			}
			e.mu.Lock()
			stale := (e.state == sent || e.state == queued) && e.epoch != q.conn.Epoch()
			e.mu.Unlock()
			if stale {
				e.resend()
			}
		}
	}
}

// auditQueues finds what a cluster has lost without cutting this process's link: a request or its acknowledgement with
// a leader, a reply with a route, a whole queue with its servers. A queue that counts from 1 again even lets an old ack
// delete a new request. All of these leave an open entry whose message is not between the first and the last of its
// subqueue, so that is what the audit looks for. It costs a request a second for each model and subqueue that keeps a call waiting.
//
// A single server loses nothing in those ways. But with any broker, a replica may die after it has taken a session's
// message and before its first heartbeat has left. Nothing else would notice that until the request's deadline.
func (q *Queue) auditQueues() {
	for broker.Sleep(q.ctx, auditInterval) == nil {
		waiting := map[string][]*entry{}
		for _, e := range q.open() {
			if time.Since(e.Began) <= auditInterval {
				continue
			}
			q.bell.Ring(q.conn, e.address) // A replica may have missed the first.
			if q.conn.Clustered() || e.awaitsReplica() {
				waiting[e.Version.Model] = append(waiting[e.Version.Model], e)
			}
		}
		var audits sync.WaitGroup
		for model, entries := range waiting {
			audits.Go(func() { q.audit(model, entries) })
		}
		audits.Wait()
	}
}

func (q *Queue) audit(model string, entries []*entry) {
	var queue jetstream.StreamInfo
	firsts := map[wire.Subqueue]uint64{}
	name := wire.StreamName(infer.Live, model)
	err := q.conn.Exchange(q.ctx, name, auditTimeout, func(ctx context.Context) error {
		stream, err := q.conn.JS.Stream(ctx, name)
		if err == nil {
			queue = *stream.CachedInfo()
			err = findFirsts(ctx, stream, entries, firsts)
		}
		return err
	})
	// Only a leader knows, and sending again helps only once there is one.
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) || queue.Cluster != nil && queue.Cluster.Leader == "" {
		return
	}
	for _, e := range entries {
		state := queue.State
		state.FirstSeq = max(state.FirstSeq, firsts[e.address.Subqueue])
		misses := e.countMisses(state)
		if misses >= missesToLose || misses >= missesToResend && !e.InSession() {
			e.resend()
		}
	}
}

// findFirsts notes where the entries' subqueues begin. The stream's own first message may be a low one, which many others pass.
func findFirsts(ctx context.Context, stream jetstream.Stream, entries []*entry, firsts map[wire.Subqueue]uint64) error {
	if stream.CachedInfo().State.Msgs == 0 {
		return nil
	}
	for _, e := range entries {
		a := e.address
		if firsts[a.Subqueue] != 0 {
			continue
		}
		first, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(a.Subject(infer.Live, a.Model)))
		switch {
		case err == nil:
			firsts[a.Subqueue] = first.Sequence
		case errors.Is(err, jetstream.ErrMsgNotFound):
			firsts[a.Subqueue] = math.MaxUint64
		default:
			return err
		}
	}
	return nil
}

// awaitsReplica reports whether the request is a session that no replica has been heard to take.
func (e *entry) awaitsReplica() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state == queued && e.InSession()
}

// countMisses returns how many audits in a row, with this one, have not found the request in its queue.
func (e *entry) countMisses(queue jetstream.StreamState) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	var ack pubAck
	switch {
	case e.fetching || e.ToOwner():
		e.misses = 0
	case e.state == sent:
		e.misses++
	case e.state == queued && json.Unmarshal(e.pubAck, &ack) == nil && (ack.Sequence < queue.FirstSeq || ack.Sequence > queue.LastSeq):
		e.misses++
	default:
		e.misses = 0
	}
	return e.misses
}

// setFetching keeps an entry whose answer is being read from the bucket from being taken for lost.
func (e *entry) setFetching(fetching bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.fetching = fetching
}
