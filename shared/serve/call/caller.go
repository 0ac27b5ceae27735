// Package call is the one request path behind every API and every ensemble
// step: validate, enqueue, await.
package call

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
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/coalesce"
)

// maxUnreadReplies bounds the bytes of replies that have arrived and wait for the receiving goroutine.
const maxUnreadReplies = 1 << 30

// WhenFull says what a call does about a full queue.
type WhenFull int

const (
	// Refuse fails with QueueFull at once. It is for outside callers, who can go elsewhere or slow down.
	Refuse WhenFull = iota
	// Wait tries again until the deadline. It is for steps, whose request has already cost work.
	Wait
)

// Caller sends live requests and receives their replies, all on one subscription.
type Caller struct {
	conn      *broker.Conn
	catalog   *registry.Catalog
	announcer *status.Announcer
	tracer    *telemetry.Tracer
	log       *slog.Logger
	requests  *payload.Bucket
	replies   *payload.Bucket
	backlogs  *backlogs
	outbox    *coalesce.Buffer[*spec.Version, *Call]
	// view is nil until the caller listens to the mesh's reports, which eager asks for.
	view  atomic.Pointer[meshView]
	eager atomic.Bool

	inbox        string
	inboxPrefix  string
	replySubject string
	sub          *nats.Subscription
	ctx          context.Context
	stop         context.CancelFunc

	mu         sync.Mutex // guards the maps and lastID, and orders background's Go before its Wait
	calls      map[string]*Call
	parcels    map[string]*parcel
	lines      map[line][]*Call
	lastID     uint64
	background sync.WaitGroup
}

// Config is what a caller needs from its process.
type Config struct {
	Conn      *broker.Conn
	Catalog   *registry.Catalog
	Announcer *status.Announcer
	// Observer is called once the caller has a use for the mesh's reports.
	Observer func() (*status.Observer, error)
	Tracer   *telemetry.Tracer
	Log      *slog.Logger
}

// NewCaller subscribes to the caller's inbox.
func NewCaller(config Config) (*Caller, error) {
	conn := config.Conn
	c := &Caller{
		conn: conn, catalog: config.Catalog, announcer: config.Announcer, tracer: config.Tracer, log: config.Log, inbox: nuid.Next(),
		calls: map[string]*Call{}, parcels: map[string]*parcel{}, lines: map[line][]*Call{}, backlogs: newBacklogs(),
		requests: payload.NewBucket(conn, wire.RequestsBucket()), replies: payload.NewBucket(conn, wire.RepliesBucket()),
	}
	c.outbox = coalesce.New(c.sendTogether)
	c.inboxPrefix, c.replySubject = wire.InboxPrefix(c.inbox), wire.ReplySubject(c.inbox)
	var err error
	if c.sub, err = conn.NATS.Subscribe(c.inboxPrefix+"*", c.receive); err == nil {
		err = c.sub.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, maxUnreadReplies)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribing to replies: %w", err)
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	reconnected := conn.Reconnected()
	c.spawn(func() { c.resendAfterReconnects(reconnected) })
	c.spawn(func() { c.watchObstacles(config.Observer) })
	if conn.Clustered() {
		c.spawn(c.auditQueues)
	}
	return c, nil
}

// Close fails the calls that are still open.
func (c *Caller) Close() {
	for _, call := range c.open() {
		call.Cancel(infer.Errorf(infer.Unavailable, "this jetinfer process is shutting down"))
	}
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	_ = c.sub.Unsubscribe()
	c.background.Wait()
	c.outbox.Wait()
}

func errStreams(v *spec.Version) error {
	return infer.Errorf(infer.Unsupported, "%v streams its responses; call predict with `Accept: text/event-stream`, or generate_stream", v)
}

// Start checks a request against the signature of v, which does not stream, and queues it. Its
// deadline is at most the queue's timeout away. Unless Start fails, done is called exactly
// once, usually on the goroutine that receives all replies, which waits for it.
func (c *Caller) Start(v *spec.Version, request infer.Request, whenFull WhenFull, done func(infer.Reply)) (*Call, error) {
	if v.Streaming {
		return nil, errStreams(v)
	}
	return c.start(v, request, whenFull, nil, done)
}

// Refuse counts a live request for v that is too faulty to be queued, and returns err. v is nil if none was found.
func (c *Caller) Refuse(v *spec.Version, err error) error {
	if v != nil {
		c.announcer.Gauges(v.Model).Answered(v.Number, infer.AsError(err), time.Now())
	}
	return err
}

func (c *Caller) start(v *spec.Version, request infer.Request, whenFull WhenFull, reservation Reservation, done func(infer.Reply)) (*Call, error) {
	if err := v.CheckRequest(&request); err != nil {
		return nil, c.Refuse(v, err)
	}
	once, err := newOnce(v, &request)
	if err != nil {
		return nil, c.Refuse(v, err)
	}
	if err := c.checkLoads(v); err != nil {
		return nil, c.Refuse(v, err)
	}
	now := time.Now()
	if latest := now.Add(v.Queue.Timeout); request.Deadline.IsZero() || request.Deadline.After(latest) {
		request.Deadline = latest
	}
	gauges := c.announcer.Gauges(v.Model)
	gauges.Arrived(v.Number)
	ticket, err := c.backlogs.enter(v, whenFull == Refuse && v.Sequence == nil, request.Deadline.Sub(now), now)
	if err != nil {
		return nil, c.Refuse(v, err)
	}
	span := c.tracer.Start(telemetry.Call, v, request.Headers, now)
	request.Headers = span.Within(request.Headers)
	call := &Call{
		caller: c, version: v, request: request, whenFull: whenFull, done: done, once: once, reservation: reservation,
		timeout: request.Deadline.Sub(now), gauges: gauges, ticket: ticket, span: span,
	}
	call.gauges.InFlight.Add(1)
	call.gauges.Pending.Add(1)

	call.mu.Lock()
	defer call.mu.Unlock()
	c.mu.Lock()
	c.lastID++
	call.request.ID = strconv.FormatUint(c.lastID, 36)
	c.calls[call.request.ID] = call
	first := c.joinLine(call)
	c.mu.Unlock()
	call.deadline = time.AfterFunc(call.timeout, call.expire)
	if ticket.share && once == nil && !v.Ordered && call.shareable() {
		c.outbox.Add(v, call)
	} else if first {
		call.send()
	}
	return call, nil
}

func (c *Caller) receive(msg *nats.Msg) {
	if msg.Subject != c.replySubject {
		c.acknowledged(strings.TrimPrefix(msg.Subject, c.inboxPrefix), msg)
		return
	}
	frames, err := wire.DecodeFrames(msg.Data)
	if err != nil {
		c.log.Warn("ignoring a reply", "error", err)
		return
	}
	for _, frame := range frames {
		switch call := c.find(frame.RequestID); {
		case call == nil || !call.charge(frame):
			c.discard(frame.Stored)
		case call.once != nil && !call.follow(frame):
		case frame.Stored.Name != "":
			c.spawn(func() { c.receiveStored(call, frame) })
		case frame.Final:
			call.answered(frame.Reply)
		}
	}
}

// acknowledged takes a queue's answer to the publish of a request or a parcel.
func (c *Caller) acknowledged(token string, msg *nats.Msg) {
	if call := c.find(token); call != nil {
		call.acknowledged(msg)
	} else if p := c.takeParcel(token); p != nil {
		p.acknowledged(msg)
	}
}

func (c *Caller) receiveStored(call *Call, frame wire.Frame) {
	defer c.replies.DeleteTensors(c.ctx, frame.Stored)
	call.setFetching(true)
	defer call.setFetching(false)
	var err error
	if frame.Outputs, err = c.replies.GetTensors(c.ctx, frame.Stored); err != nil {
		call.resend() // The broker restarted with the reply in its memory.
		return
	}
	call.answered(frame.Reply)
}

// discard deletes the tensors of a reply, if they were stored.
func (c *Caller) discard(stored wire.Stored) {
	if stored.Name != "" {
		c.spawn(func() { c.replies.DeleteTensors(c.ctx, stored) })
	}
}

// resendAfterReconnects covers both what a restarted broker forgot and replies sent while the link was cut.
func (c *Caller) resendAfterReconnects(reconnected <-chan struct{}) {
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-reconnected:
		}
		reconnected = c.conn.Reconnected()
		restored := map[string]bool{}
		for _, call := range c.open() {
			if model := call.version.Model; !restored[model] {
				restored[model] = true
				_ = c.catalog.RestoreQueues(model) // A call that still finds no queue tries this again.
			}
			call.resendIfStale()
		}
	}
}

// spawn runs work in the background, unless the caller has closed.
func (c *Caller) spawn(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.background.Go(work)
	}
}

func (c *Caller) find(id string) *Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[id]
}

func (c *Caller) forget(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, id)
}

func (c *Caller) open() []*Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.calls))
}
