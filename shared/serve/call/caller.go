// Package call is the one path of a live request, whether an API or another model makes it. It checks the request,
// refuses it under overload, hands it to a transport, and ends it exactly once.
//
// A Call is what all requests have in common. A plain request needs no more. A stream or a request of a sequence
// must not be repeated by the broker, and so has a session. A Stream reads a call's responses, and sequences keep calls in order.
package call

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/affinity"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// WhenFull says what a call does about a full queue.
type WhenFull int

const (
	// Refuse fails with QueueFull at once. It is for outside callers, who can go elsewhere or slow down.
	Refuse WhenFull = iota
	// Wait tries again until the deadline. It is for steps, whose request has already cost work.
	Wait
)

// Config is what a caller needs from its process.
type Config struct {
	Transport transport.Transport
	Conn      *broker.Conn
	Announcer *status.Announcer
	Tracer    *telemetry.Tracer
	// Observer is called once the caller has a use for the mesh's reports.
	Observer func() (*status.Observer, error)
	// EndSequence closes a sequence, if it is open, wherever its state is held. It must not block.
	EndSequence func(*spec.Version, infer.Sequence)
	// Unloaded, unless nil, returns the models that an operator has unloaded.
	Unloaded func() map[string]bool
	// Cached, unless nil, reports whether the transport would answer a request from memory.
	Cached func(*transport.Request) bool
	// ExplainWait says what holds up a version's requests, and is empty if the reports show nothing.
	ExplainWait func([]status.Report, *spec.Version) string
}

// Caller makes the calls of one process.
type Caller struct {
	Config
	// view is nil until the caller listens to the mesh's reports, which eager asks for.
	view     atomic.Pointer[meshView]
	eager    atomic.Bool
	stop     context.CancelFunc
	watching sync.WaitGroup

	mu        sync.Mutex // guards the rest
	calls     []*Call
	backlogs  backlogs
	sequences sequences
}

// NewCaller returns a caller that must be closed before its transport is.
func NewCaller(config Config) *Caller {
	ctx, stop := context.WithCancel(context.Background())
	c := &Caller{Config: config, stop: stop, backlogs: backlogs{}, sequences: sequences{}}
	c.watching.Go(func() { c.watchObstacles(ctx) })
	return c
}

// Close fails the calls that are still open.
func (c *Caller) Close() {
	for _, call := range c.open() {
		call.Cancel(infer.Errorf(infer.Unavailable, "this jetinfer process is shutting down"))
	}
	c.stop()
	c.watching.Wait()
}

func errStreams(v *spec.Version) error {
	return infer.Errorf(infer.Unsupported, "%v streams its responses; call predict with `Accept: text/event-stream`, or generate_stream", v)
}

// Start checks a request for one answer against the signature of v, and sends it. Its
// deadline is at most the queue's timeout away. Unless Start fails, done is called exactly once,
// never on Start's own stack, and usually on the goroutine that receives all replies or runs the model, which waits for it.
func (c *Caller) Start(v *spec.Version, request infer.Request, whenFull WhenFull, done func(infer.Reply)) (*Call, error) {
	if v.Streaming {
		return nil, errStreams(v)
	}
	request.Stream = false
	return c.start(v, request, whenFull, nil, done)
}

// Refuse counts a live request for v that is too faulty to be queued, and returns err. v is nil if none was found.
func (c *Caller) Refuse(v *spec.Version, err error) error {
	if v != nil {
		countRefusal(c.Announcer.Gauges(v.Model), v, err)
	}
	return err
}

func countRefusal(gauges *status.Gauges, v *spec.Version, err error) {
	now := time.Now()
	gauges.Answered(v.Number, infer.AsError(err), now, now)
}

func (c *Caller) start(v *spec.Version, request infer.Request, whenFull WhenFull, reservation Reservation, done func(infer.Reply)) (*Call, error) {
	var sequence infer.Sequence
	err := v.CheckRequest(&request)
	if err == nil && v.Sequence != nil {
		sequence, err = request.Sequence()
	}
	if err == nil && request.Headers[HeaderUnderway] == "" {
		err = c.checkUnloaded(v)
	}
	if err == nil {
		err = c.checkLoads(v)
	}
	now, gauges := time.Now(), c.Announcer.Gauges(v.Model)
	if request.IsCopy() {
		gauges = gauges.ForCopies()
	}
	if err != nil {
		countRefusal(gauges, v, err)
		return nil, err
	}
	setLimits(v, &request, now)
	gauges.Arrived(v.Number)
	previousTurn := affinity.Mark(v, &request)
	call := &Call{caller: c, done: done, reservation: reservation, request: transport.Request{
		Request: request, Version: v, Began: now, Sequence: sequence, PreviousTurn: previousTurn, WaitForRoom: whenFull == Wait, Gauges: gauges,
	}}

	// Others can find the call once it has entered. The lock has them wait until it is complete.
	call.mu.Lock()
	defer call.mu.Unlock()
	first, err := c.enter(call, whenFull == Refuse)
	if err != nil && c.Cached != nil && c.Cached(&call.request) {
		first, err = c.enter(call, false)
	}
	if err != nil {
		countRefusal(gauges, v, err)
		return nil, err
	}
	gauges.InFlight.Add(1)
	call.span = c.Tracer.Start(telemetry.Call, v, request.Headers, now)
	call.request.Headers = call.span.Within(request.Headers)
	call.deadline = time.AfterFunc(request.Due().Sub(now), call.onDeadline())
	if request.Stream {
		call.frames = make(chan transport.Frame, wire.StreamWindow)
	}
	if call.request.InSession() {
		call.openSession()
	}
	if first {
		call.send()
	} else {
		gauges.Pending.Add(1)
	}
	return call, nil
}

// enter counts a call as open unless it is refusable and its model is overloaded, and reports whether it may be sent now.
func (c *Caller) enter(call *Call, refusable bool) (first bool, err error) {
	r := &call.request
	c.mu.Lock()
	defer c.mu.Unlock()
	call.ticket, err = c.backlogs.enter(r.Version, r.Version.ShareOf(&r.Request), refusable && r.Version.Sequence == nil, r.Due().Sub(r.Began), r.Began)
	if err != nil {
		return false, err
	}
	call.index, c.calls = len(c.calls), append(c.calls, call)
	return c.sequences.join(call), nil
}

// leave undoes enter, and returns the call that was waiting for this one, if any.
func (c *Caller) leave(call *Call, failure *infer.Error, breaksSequence bool, now time.Time) (next *Call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !call.cached || call.backlog { // One that never came near its model's queue says nothing about that.
		call.ticket.learn(failure, call.backlog, now)
	}
	c.backlogs.leave(call.request.Version, call.ticket)
	last := len(c.calls) - 1
	c.calls[call.index], c.calls[last].index = c.calls[last], call.index
	c.calls = slices.Delete(c.calls, last, last+1)
	return c.sequences.leave(call, breaksSequence)
}

func (c *Caller) open() []*Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}
