package call

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	firstRetry = 2 * time.Millisecond
	// maxRetryDoublings caps the pause between tries at about a quarter of a second.
	maxRetryDoublings = 7
	// lateAckWait is how long a call that ended in state sent can still be withdrawn.
	lateAckWait = 2 * time.Second
)

type state int

const (
	// unsent: a timer or a goroutine is about to publish.
	unsent state = iota
	// sent: published, and not yet acknowledged by the queue.
	sent
	queued
	finished
)

// Call is a live request that waits for its reply. It does not wait for the
// queue's acknowledgement first: a refusal simply arrives in place of the reply.
type Call struct {
	caller   *Caller
	version  *spec.Version
	request  infer.Request
	timeout  time.Duration
	whenFull WhenFull
	done     func(infer.Reply)
	gauges   *status.Gauges
	ticket
	span telemetry.Span
	// once is set if the request must not run twice.
	once *once
	// reservation is charged with the replies as they arrive. It is nil for a step.
	reservation Reservation
	// backlog and invited are what the latest frame said.
	backlog, invited atomic.Bool

	mu       sync.Mutex // guards the rest
	state    state
	deadline *time.Timer
	retries  int
	resent   bool
	epoch    uint64
	// misses and fetching are for the audit.
	misses   int
	fetching bool
	// pubAck is kept unparsed; its sequence number is needed only to withdraw or audit.
	pubAck []byte
	// parcel is set while the request's message is shared.
	parcel *parcel
	stored wire.Stored
	// unclaim is set while stored inputs count as the model's.
	unclaim func()
	// obstacle is what last kept the request out of the queue.
	obstacle error
}

type pubAck struct {
	Error    *jetstream.APIError `json:"error"`
	Sequence uint64              `json:"seq"`
}

// isRefusal spares the usual acknowledgement its parsing.
func isRefusal(acknowledgement []byte) bool {
	return bytes.HasPrefix(acknowledgement, []byte(`{"error"`))
}

// Cancel fails the call with cause and withdraws the request. It does nothing to a finished call.
func (c *Call) Cancel(cause error) {
	c.mu.Lock()
	if c.state == finished {
		c.mu.Unlock()
		return
	}
	c.withdraw()
	if c.state != unsent && (c.once != nil || c.version.Runtime == spec.RuntimeEnsemble) {
		c.signal(wire.Signal{Stop: true})
	}
	c.finish(infer.Reply{Err: infer.AsError(cause), Final: true})
}

// Backlog reports whether a replica has said that other requests were left waiting when it took this one.
func (c *Call) Backlog() bool { return c.backlog.Load() }

func (c *Call) expire() {
	timeout := max(c.timeout, 0)
	if timeout >= time.Millisecond {
		timeout = timeout.Round(time.Millisecond)
	}
	c.Cancel(infer.Errorf(infer.DeadlineExceeded, "%v did not answer within %v; %s", c.version, timeout.Round(time.Microsecond), c.whyLate()))
}

func (c *Call) whyLate() string {
	c.mu.Lock()
	obstacle, isQueued := c.obstacle, c.state == queued
	c.mu.Unlock()
	if obstacle != nil && !isQueued {
		return "the request could not be queued" + infer.Details(obstacle)
	}
	if why := c.caller.explainWait(c.version); why != "" && isQueued {
		return why
	}
	return "see /api/queues for its replicas and backlog"
}

// answered ends the call with a replica's reply. That replica deletes the request.
func (c *Call) answered(reply infer.Reply) {
	c.mu.Lock()
	if c.state == finished {
		c.mu.Unlock()
		return
	}
	if c.resent {
		c.withdraw() // The reply may be to an earlier copy.
	}
	if reply.Report != nil && c.request.Headers[infer.HeaderTimings] != "" {
		c.addTiming(reply.Report)
	}
	c.finish(reply)
}

// addTiming puts the call itself before its steps. It takes durations from one clock each, so hosts' clocks may differ.
func (c *Call) addTiming(report *infer.Report) {
	compute := time.Duration(report.ComputeMS * float64(time.Millisecond))
	queue := max(time.Since(c.began)-compute, 0)
	timings := []infer.Timing{{Model: c.version.Model, Version: report.Version, QueueMS: infer.Milliseconds(queue), ComputeMS: report.ComputeMS}}
	for _, step := range report.Timings {
		timings = append(timings, step.Later(queue))
	}
	report.Timings = timings
}

// finish releases c.mu before it calls done.
func (c *Call) finish(reply infer.Reply) {
	unacknowledged, broken := c.state == sent && c.parcel == nil, c.ending(reply.Err)
	c.leaveParcel()
	c.setState(finished)
	c.deadline.Stop()
	c.setClaim(nil)
	c.mu.Unlock()
	if caller, id := c.caller, c.request.ID; unacknowledged {
		time.AfterFunc(lateAckWait, func() { caller.forget(id) })
	} else {
		caller.forget(id)
	}
	c.gauges.InFlight.Add(-1)
	c.gauges.Answered(c.version.Number, reply.Err, c.began)
	c.span.End(reply.Err)
	c.caller.backlogs.leave(c.version, outcome{reply.Err, c.backlog.Load(), c.invited.Load()}, c.ticket, time.Now())
	c.caller.leaveLine(c, broken)
	c.done(reply)
}

func (c *Call) setState(next state) {
	if was, is := c.state < queued, next < queued; was && !is {
		c.gauges.Pending.Add(-1)
	} else if is && !was {
		c.gauges.Pending.Add(1)
	}
	c.state, c.misses = next, 0
}

// send publishes the request without blocking. c.mu is held.
func (c *Call) send() {
	if c.caller.conn.Cut() {
		c.retry(errors.New("the broker cannot be reached"))
		return
	}
	request := wire.Request{Request: c.request, Stored: c.stored}
	if c.stored.Name != "" {
		request.Inputs = nil
	}
	envelope := wire.Envelope{Inbox: c.caller.inbox, Requests: []wire.Request{request}}
	conn := c.caller.conn
	if c.stored.Name == "" && !payload.Fits(conn, envelope.Size()) {
		c.caller.spawn(c.storeInputs)
		return
	}
	if c.epoch = conn.Epoch(); c.once != nil {
		c.once.sending(c)
	}
	subject := wire.LiveSubject(c.version.Model, c.version.Number)
	if c.direct() {
		subject = wire.SequenceSubject(c.version.Model, c.once.sequence.Key())
	}
	if err := conn.Send(subject, c.caller.inboxPrefix+c.request.ID, envelope.EncodeIn); err != nil {
		c.retry(fmt.Errorf("the broker cannot be reached (%w)", err))
		return
	}
	c.setState(sent)
}

func (c *Call) storeInputs() {
	ctx, cancel := context.WithDeadline(c.caller.ctx, c.request.Deadline)
	defer cancel()
	var spare int64
	if c.whenFull == Refuse {
		spare = int64(tensor.DataSize(c.request.Inputs)) // Or ensembles' requests could leave no room for their steps.
	}
	stored, unclaim, err := c.caller.requests.ReserveAndPut(ctx, c.version.Model, nuid.Next(), c.request.Inputs, spare)
	if err != nil {
		c.refused(err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stored = stored; c.state == finished {
		unclaim()
		c.deleteStored()
	} else {
		c.setClaim(unclaim)
		c.send()
	}
}

// setClaim ends the claim before it. c.mu is held.
func (c *Call) setClaim(unclaim func()) {
	if c.unclaim != nil {
		c.unclaim()
	}
	c.unclaim = unclaim
}

// acknowledged takes the queue's answer to the publish.
func (c *Call) acknowledged(msg *nats.Msg) {
	var ack pubAck
	switch {
	case broker.NoResponders(msg) && c.direct():
		c.Cancel(c.once.sequence.Lost(c.version.Model))
	case broker.NoResponders(msg):
		c.caller.spawn(c.restoreQueue)
	case isRefusal(msg.Data) && json.Unmarshal(msg.Data, &ack) == nil && ack.Error != nil:
		if broker.Full(ack.Error) {
			c.refused(infer.Errorf(infer.QueueFull, "the queue of model %q is full (%s; it holds %d requests or %d bytes)",
				c.version.Model, ack.Error.Description, c.version.Queue.MaxRequests, c.version.Queue.MaxBytes))
		} else {
			c.refused(ack.Error)
		}
	default:
		c.mu.Lock()
		defer c.mu.Unlock()
		switch c.state {
		case sent:
			c.pubAck = msg.Data
			c.setState(queued)
		case finished:
			c.deleteQueued(msg.Data)
			c.caller.forget(c.request.ID)
		}
	}
}

func (c *Call) restoreQueue() {
	err := c.caller.catalog.RestoreQueues(c.version.Model)
	if err == nil {
		_, err = c.caller.catalog.Model(c.caller.ctx, c.version.Model)
	}
	if err == nil {
		err = nats.ErrNoResponders
	}
	c.refused(err)
}

// refused decides between failing and trying again.
func (c *Call) refused(err error) {
	if infer.HasCode(err, infer.TooLarge) || infer.HasCode(err, infer.NotFound) ||
		infer.HasCode(err, infer.QueueFull) && c.whenFull == Refuse {
		c.Cancel(err)
		c.caller.forget(c.request.ID) // No acknowledgement will follow.
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state < queued {
		c.retry(err)
	}
}

// retry sends again after a pause that grows, with jitter so that waiting steps take turns. c.mu is held.
func (c *Call) retry(obstacle error) {
	c.obstacle = obstacle
	c.setState(unsent)
	pause := firstRetry << min(c.retries, maxRetryDoublings)
	c.retries++
	time.AfterFunc(pause/2+rand.N(pause/2), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.state != unsent {
			return
		}
		if conn := c.caller.conn; conn.Cut() || c.epoch != conn.Epoch() {
			c.deleteStored() // The broker may have lost them.
		}
		c.send()
	})
}

func (c *Call) resendIfStale() {
	c.mu.Lock()
	// A replica that has taken a request which runs once goes on with it, or falls silent.
	stale := (c.state == sent || c.state == queued) && c.epoch != c.caller.conn.Epoch() && (c.once == nil || c.once.heard.IsZero())
	c.mu.Unlock()
	if stale {
		c.resend()
	}
}

// resend queues the request anew. If the first copy survived, it and its stored inputs are a replica's to settle.
func (c *Call) resend() {
	if c.once != nil {
		c.lose("the link to the broker was cut, or the broker lost it")
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == sent || c.state == queued {
		c.stored, c.resent = wire.Stored{}, true
		c.leaveParcel()
		c.setState(unsent)
		c.send()
	}
}

// withdraw frees the request's place in the queue, so that it is not computed. c.mu is held.
func (c *Call) withdraw() {
	if c.state == queued && c.leaveParcel() {
		c.deleteQueued(c.pubAck)
	}
	c.deleteStored()
}

func (c *Call) deleteQueued(acknowledgement []byte) {
	var ack pubAck
	conn := c.caller.conn
	if !conn.Cut() && c.epoch == conn.Epoch() && json.Unmarshal(acknowledgement, &ack) == nil {
		_ = conn.NATS.PublishRequest(wire.DeleteSubject(infer.Live, c.version.Model), c.caller.inboxPrefix+"_withdrawn",
			fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, ack.Sequence))
	}
}

func (c *Call) deleteStored() {
	if stored := c.stored; stored.Name != "" {
		c.stored = wire.Stored{}
		c.caller.spawn(func() { c.caller.requests.DeleteTensors(c.caller.ctx, stored) })
	}
}
