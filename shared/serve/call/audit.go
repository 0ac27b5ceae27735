package call

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A cluster loses messages without cutting this process's link: a request or its acknowledgement with a leader,
// a reply with a route, a whole queue with its servers. A queue that counts from 1 again even lets an old ack delete
// a new request. All of these end alike, with a call whose request is not in its queue, and so have one remedy.
const (
	auditInterval = time.Second
	auditTimeout  = 2 * time.Second
	// missesToResend leaves an answer that is on its way a whole interval to arrive.
	missesToResend = 2
	// missesToLose is for requests that run once, which fail instead.
	missesToLose = 1 + int(wire.MaxSilence/auditInterval)
)

// auditQueues costs one request a second for each model that has kept a call waiting that long.
func (c *Caller) auditQueues() {
	for broker.Sleep(c.ctx, auditInterval) == nil {
		waiting := map[string][]*Call{}
		for _, call := range c.open() {
			if time.Since(call.began) > auditInterval {
				waiting[call.version.Model] = append(waiting[call.version.Model], call)
			}
		}
		var audits sync.WaitGroup
		for model, calls := range waiting {
			audits.Go(func() { c.audit(model, calls) })
		}
		audits.Wait()
	}
}

func (c *Caller) audit(model string, calls []*Call) {
	var queue jetstream.StreamInfo
	name := wire.StreamName(infer.Live, model)
	err := c.conn.Exchange(c.ctx, name, auditTimeout, func(ctx context.Context) error {
		stream, err := c.conn.JS.Stream(ctx, name)
		if err == nil {
			queue = *stream.CachedInfo()
		}
		return err
	})
	// Only a leader knows, and sending again helps only once there is one.
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) || queue.Cluster != nil && queue.Cluster.Leader == "" {
		return
	}
	for _, call := range calls {
		if call.lostFrom(queue.State) {
			call.resend()
		}
	}
}

// lostFrom counts the audits in a row that have not found the request in its queue, and reports whether they are enough.
func (c *Call) lostFrom(queue jetstream.StreamState) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	enough := missesToResend
	if c.once != nil {
		if enough = missesToLose; c.direct() || !c.once.heard.IsZero() {
			return false // It is listening for its replica.
		}
	}
	var ack pubAck
	switch {
	case c.fetching:
		c.misses = 0
	case c.state == sent:
		c.misses++
	case c.state == queued && json.Unmarshal(c.pubAck, &ack) == nil && (ack.Sequence < queue.FirstSeq || ack.Sequence > queue.LastSeq):
		c.misses++
	default:
		c.misses = 0
	}
	return c.misses >= enough
}

// setFetching keeps a call whose answer is being read from the bucket from being taken for lost.
func (c *Call) setFetching(fetching bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetching = fetching
}
