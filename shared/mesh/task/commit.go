package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A broker that syncs does so for every message, and once for an atomic batch. But a
// batch costs it about as much as minGroup synced messages, whether it syncs or not.
const (
	minGroup = 16
	maxGroup = 256
	// maxGroupedSize keeps a batch small; larger messages cost more than their sync anyway.
	maxGroupedSize = 16 << 10
)

// committer is a group commit: messages for one stream that wait at the same time share one sync of the broker's.
// While one group is on its way, the next one gathers. A group that is large enough goes as an atomic batch. One
// that is too small, or that the broker refuses, is handed back to its writers, who publish their own messages
// side by side and so get their own errors. A batch whose answer is lost may still be stored, even by a restart,
// which is no different from a single message.
type committer struct {
	conn   *broker.Conn
	stream string
	// linger is how long a steady flow of messages waits for more to join its group.
	linger time.Duration

	mu      sync.Mutex // guards waiting and busy
	waiting []*write
	busy    bool
}

type write struct {
	msg *nats.Msg
	// outcome gets nil if a batch has dealt with the message. Otherwise the message
	// is to be published by itself, and the function called after that.
	outcome  chan func()
	sequence uint64
	err      error
}

func (c *committer) publishAlone(ctx context.Context, msg *nats.Msg) (uint64, error) {
	ack, err := c.conn.JS.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
	if queue.Closed(err) && wire.IsQueue(c.stream) {
		return 0, infer.Errorf(infer.Unavailable, "the model is being removed; if `jetinfer remove` was killed, run it again, or push the model")
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// publish stores a message and returns its sequence number. It waits for the writes before its own, each of which has a timeout.
func (c *committer) publish(ctx context.Context, msg *nats.Msg) (uint64, error) {
	if !c.conn.MaySync() || len(msg.Data) > maxGroupedSize {
		return c.publishAlone(ctx, msg)
	}
	w := &write{msg: msg, outcome: make(chan func(), 1)}
	c.mu.Lock()
	c.waiting = append(c.waiting, w)
	if !c.busy {
		c.busy = true
		go c.run() // It ends after the last write.
	}
	c.mu.Unlock()
	c.await(ctx, w)
	return w.sequence, w.err
}

func (c *committer) await(ctx context.Context, w *write) {
	done := <-w.outcome
	if done != nil {
		defer done()
		w.sequence, w.err = c.publishAlone(ctx, w.msg)
	}
}

func (c *committer) run() {
	for group := c.take(); len(group) > 0; group = c.take() {
		if len(group) < minGroup || !c.publishBatch(group) {
			c.publishEach(group)
		}
		c.mu.Lock()
		steady := len(c.waiting) > 0
		c.mu.Unlock()
		if steady {
			time.Sleep(c.linger)
		}
	}
}

func (c *committer) take() []*write {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := min(len(c.waiting), maxGroup)
	group := c.waiting[:n:n]
	c.waiting = c.waiting[n:]
	c.busy = n > 0
	if len(c.waiting) == 0 {
		c.waiting = nil
	}
	return group
}

func (c *committer) publishEach(group []*write) {
	var all sync.WaitGroup
	all.Add(len(group))
	for _, w := range group {
		w.outcome <- all.Done
	}
	all.Wait()
}

// publishBatch reports false if the broker refused the batch, as it does for the fault of any one message.
func (c *committer) publishBatch(group []*write) bool {
	messages := make([]*nats.Msg, len(group))
	for i, w := range group {
		messages[i] = w.msg
	}
	var last uint64
	err := c.conn.Exchange(context.Background(), c.stream, requestTimeout, func(ctx context.Context) (err error) {
		last, err = c.conn.PublishAtomic(ctx, messages)
		return err
	})
	if _, refused := errors.AsType[*jetstream.APIError](err); refused || errors.Is(err, jetstream.ErrNoStreamResponse) {
		return false
	}
	for i, w := range group {
		w.err = err
		if err == nil {
			w.sequence = last - uint64(len(group)-1-i)
		}
		w.outcome <- nil
	}
	return true
}
