package transport

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// maxUnreadReplies bounds the bytes of replies that have arrived and wait for the receiving goroutine.
const maxUnreadReplies = 1 << 30

// Queue is the Transport that publishes each request to its model's JetStream queue, from which replicas pull.
// One subscription receives both the queues' acknowledgements and the replicas' replies. Nothing waits for an
// acknowledgement: a refusal simply arrives in place of the reply.
type Queue struct {
	conn              *broker.Conn
	catalog           *registry.Catalog
	log               *slog.Logger
	requests, replies *payload.Bucket

	inbox, inboxPrefix, replySubject string
	sub                              *nats.Subscription
	lastID                           atomic.Uint64
	ctx                              context.Context
	stop                             context.CancelFunc

	bell queue.Bell
	// crowds has a *crowd for each model whose queue has been full, and heldBack the subqueues that have just lost a place. See displace.go.
	crowds   sync.Map
	heldBack atomic.Pointer[map[queue.Address]time.Time]

	mu         sync.Mutex // guards entries, and orders background's Go before its Wait
	entries    map[string]*entry
	background sync.WaitGroup
}

// NewQueue subscribes to an inbox of its own.
func NewQueue(conn *broker.Conn, catalog *registry.Catalog, log *slog.Logger) (*Queue, error) {
	q := &Queue{
		conn: conn, catalog: catalog, log: log, inbox: nuid.Next(), entries: map[string]*entry{},
		requests: payload.NewBucket(conn, wire.RequestsBucket()), replies: payload.NewBucket(conn, wire.RepliesBucket()),
	}
	q.inboxPrefix, q.replySubject = wire.InboxPrefix(q.inbox), wire.ReplySubject(q.inbox)
	var err error
	q.sub, err = conn.NATS.Subscribe(q.inboxPrefix+"*", q.receive)
	if err == nil {
		err = q.sub.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, maxUnreadReplies)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribing to replies: %w", err)
	}
	q.ctx, q.stop = context.WithCancel(context.Background())
	reconnected := conn.Reconnected()
	q.spawn(func() { q.resendAfterReconnects(reconnected) })
	q.spawn(q.auditQueues)
	return q, nil
}

// Close ends the background work. The deliveries must have been closed before.
func (q *Queue) Close() {
	q.mu.Lock()
	q.stop()
	q.mu.Unlock()
	_ = q.sub.Unsubscribe()
	q.background.Wait()
}

// Send publishes the request at once.
func (q *Queue) Send(request *Request, to Receiver) Delivery {
	e := &entry{Request: request, queue: q, to: to}
	v := request.Version
	e.address = queue.Address{Lane: infer.Live, Model: v.Model, Subqueue: wire.NewSubqueue(v.Number, v.ShareOf(&request.Request))}
	e.ackSubject, e.id = q.newToken()
	e.Gauges.Pending.Add(1)
	q.mu.Lock()
	q.entries[e.id] = e
	q.mu.Unlock()
	e.sendIfUnsent()
	return e
}

// newToken names a message, and gives the subject on which its queue will acknowledge it. The two share one allocation.
func (q *Queue) newToken() (ackSubject, token string) {
	var digits [16]byte
	ackSubject = q.inboxPrefix + string(strconv.AppendUint(digits[:0], q.lastID.Add(1), 36))
	return ackSubject, ackSubject[len(q.inboxPrefix):]
}

func (q *Queue) receive(msg *nats.Msg) {
	if msg.Subject != q.replySubject {
		if e := q.find(strings.TrimPrefix(msg.Subject, q.inboxPrefix)); e != nil {
			e.acknowledged(msg)
		}
		return
	}
	frames, err := wire.DecodeFrames(msg.Data)
	if err != nil {
		q.log.Warn("ignoring a reply", "error", err)
		return
	}
	for _, frame := range frames {
		if e := q.find(frame.RequestID); e != nil {
			e.receive(q.withPayload(frame))
		} else {
			q.withPayload(frame).Discard()
		}
	}
}

// spawn runs work in the background, unless the queue has closed.
func (q *Queue) spawn(work func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx.Err() == nil {
		q.background.Go(work)
	}
}

func (q *Queue) find(id string) *entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries[id]
}

func (q *Queue) forget(id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.entries, id)
}

func (q *Queue) open() []*entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Values(q.entries))
}
