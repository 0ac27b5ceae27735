package callees

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

const (
	// headerCallers lists the models whose code has led to a request, outermost first, with spaces between them.
	headerCallers = "Jetinfer-Callers"

	// maxDepth bounds that list.
	maxDepth = 32
	// maxMargin is the most by which calls end before their request, so that its error can name them.
	maxMargin = 100 * time.Millisecond
	// searchTime is how long a call looks for a replica that still has a replaced revision.
	searchTime                       = 5 * time.Second
	minRefusalPause, maxRefusalPause = 5 * time.Millisecond, time.Second
)

// caller makes the calls of one run.
type caller struct {
	*Link
	jobs     []*infer.Job
	began    time.Time
	deadline time.Time
	headers  map[string]string
	// callers ends with this model.
	callers  []string
	retained infer.Pins
	// ongoing ends with the run.
	ongoing context.Context
	end     context.CancelFunc

	mu   sync.Mutex // guards the rest, and is never held with the link's
	view view
	// answered has the pins of the calls that have had a response.
	answered map[infer.Pins]bool
	waiting  int
	timings  []infer.Timing
	usage    infer.Usage
	// sources are those of the calls that have succeeded, and unanswered counts the others.
	sources    infer.Sources
	unanswered int
	// metUnloaded is as in infer.Job.
	metUnloaded bool
}

// Begin implements load.Mesh.
func (l *Link) Begin(jobs []*infer.Job, began time.Time) load.Caller {
	c := &caller{Link: l, jobs: jobs, began: began, headers: inherit(jobs), answered: map[infer.Pins]bool{}}
	c.ongoing, c.end = context.WithCancel(context.Background())
	if last := infer.LastDeadline(jobs); !last.IsZero() {
		c.deadline = last.Add(-min(last.Sub(began)/50, maxMargin))
	}
	c.callers = append(strings.Fields(c.headers[headerCallers]), l.version.Model)
	c.headers[headerCallers] = strings.Join(c.callers, " ")
	c.view = view{l.push(c.headers[infer.HeaderPush], infer.Pins(c.headers[infer.HeaderPins])), map[string]*spec.Version{}}
	c.retained = l.callable(c.view.state)
	l.node.Retention.Retain(c.retained)
	return c
}

// inherit gives the headers on which all of a run's requests agree, so that no call is made with the key of only some.
// The trace is that of the first that has one, the list of callers is the longest, and the priority is the highest.
func inherit(jobs []*infer.Job) map[string]string {
	headers := map[string]string{}
	if len(jobs) == 0 {
		headers[infer.HeaderSources] = "true" // See strayCall.
		return headers
	}
	maps.Copy(headers, jobs[0].Headers)
	for _, j := range jobs[1:] {
		maps.DeleteFunc(headers, func(key, value string) bool { return j.Headers[key] != value })
	}
	if priority := slices.MaxFunc(jobs, func(a, b *infer.Job) int { return int(a.Priority() - b.Priority()) }).Priority(); priority != infer.Normal {
		headers[infer.HeaderPriority] = priority.String()
	}
	for _, j := range slices.Backward(jobs) {
		maps.Copy(headers, telemetry.Context(j.Headers))
		if timings := j.Headers[infer.HeaderTimings]; timings != "" {
			headers[infer.HeaderTimings] = timings
		}
		if callers := j.Headers[headerCallers]; len(strings.Fields(callers)) > len(strings.Fields(headers[headerCallers])) {
			headers[headerCallers] = callers
		}
	}
	inheritCacheUse(headers, jobs)
	// These describe one message, and a run may make many calls.
	delete(headers, infer.HeaderAdmission)
	delete(headers, infer.HeaderCallerID)
	delete(headers, infer.HeaderCallerTimeout)
	delete(headers, task.HeaderSubmitted)
	return headers
}

// End gives every request of a merged run the timings of all its calls. Tokens cannot be divided, so only a lone request gets those.
func (c *caller) End() {
	c.end()
	c.node.Retention.Release(c.retained)
	c.passSources()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, j := range c.jobs {
		j.MetUnloaded = j.MetUnloaded || c.metUnloaded
		if j.Headers[infer.HeaderTimings] != "" {
			j.Calls.Timings = append(j.Calls.Timings, c.timings[:min(len(c.timings), infer.MaxTimings-len(j.Calls.Timings))]...)
		}
		if len(c.jobs) == 1 {
			j.Calls.Usage = j.Calls.Usage.Plus(c.usage)
		}
	}
}

// Call implements load.Caller.
func (c *caller) Call(ctx context.Context, what load.Call) error {
	c.mu.Lock()
	c.unanswered++
	c.mu.Unlock()
	deadline := c.deadline
	if what.Timeout > 0 {
		deadline = infer.Earlier(deadline, time.Now().Add(what.Timeout))
	}
	respond, responded := what.Respond, false
	what.Respond = func(v *spec.Version, reply infer.Reply) error {
		responded = true
		return respond(v, reply)
	}
	for first := time.Now(); ; {
		v, headers, err := c.address(ctx, what)
		if err == nil {
			err = c.checkCycle(v.Model)
		}
		if err != nil {
			return infer.Classify(err, infer.Unavailable)
		}
		// A first start may take far longer than a queue.timeout, and no request is waiting for the load that makes this call.
		patient := deadline.IsZero() && !c.isLoaded()
		early := patient && !v.RunsOnce() && c.stillLoads(v)
		err = c.try(ctx, v, infer.Request{Deadline: deadline, Parameters: what.Parameters, Headers: headers, Outputs: what.Outputs, Stream: what.Stream}, what)
		if patient && infer.HasCode(err, infer.DeadlineExceeded) && !responded && (early || c.stillLoads(v)) {
			continue
		}
		if infer.HasCode(err, infer.Superseded) {
			err = c.pause(ctx, v, infer.Pins(headers[infer.HeaderPins]), time.Since(first))
			if err == nil {
				continue
			}
		}
		if err != nil {
			c.noteUnloaded(v)
			return infer.AsError(err)
		}
		return nil
	}
}

// noteUnloaded follows a call that has failed. The model that is missing may lie further down, and whatever is between may have changed the error.
func (c *caller) noteUnloaded(callee *spec.Version) {
	unloaded := c.node.Catalog.Unloaded()
	if len(unloaded) > 0 && slices.ContainsFunc(c.graph().Reached(callee.Model), func(model string) bool { return unloaded[model] }) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.metUnloaded = true
	}
}

// address finds a call's version, and completes its headers.
func (c *caller) address(ctx context.Context, what load.Call) (*spec.Version, map[string]string, error) {
	headers := maps.Clone(c.headers)
	infer.DescribeCaller(headers, what.ID, what.Timeout)
	c.mu.Lock()
	v, pins, err := c.view.pin(what.Model, what.Version)
	headers[infer.HeaderPush], headers[infer.HeaderPins] = c.view.state.ID(), string(pins)
	c.mu.Unlock()
	if err != nil {
		// The catalog knows the nearest name, and a model that is newer than the run's push.
		v, err = c.node.Catalog.Resolve(ctx, what.Model, what.Version)
		delete(headers, infer.HeaderPush)
	}
	if err != nil {
		return nil, nil, err
	}
	c.name(v.Model)
	return v, headers, nil
}

// checkCycle refuses a call that is sure to wait for ever, or to go on for ever. Others may still meet in a deadlock, which the link finds.
func (c *caller) checkCycle(callee string) error {
	taken := 0
	for _, model := range c.callers {
		if model == callee {
			taken++
		}
	}
	trail := func() string { return strings.Join(c.callers[max(len(c.callers)-5, 0):], " -> ") + " -> " + callee }
	if len(c.callers) >= maxDepth {
		return infer.Errorf(infer.ModelFailed, "calls nest more than %d deep, so they seem to have no end: ... %s", maxDepth, trail())
	}
	if taken == 0 {
		return nil
	}
	switch places, _ := c.graph().Places(callee); {
	case !c.isLoaded() && callee == c.version.Model:
		return infer.Errorf(infer.ModelFailed, "model %q cannot call itself while it loads or warms up", callee)
	case places > 0 && taken >= places:
		return infer.Errorf(infer.ModelFailed, "the calls wait for each other: %s, and %q runs only %d at a time; make its predict async, "+
			"raise `concurrency` or `instances`, or break the cycle", trail(), callee, places)
	}
	return nil
}

// try sends a request once, and passes on its responses.
func (c *caller) try(ctx context.Context, v *spec.Version, request infer.Request, what load.Call) (err error) {
	if v.Streaming && !what.Stream {
		return infer.Errorf(infer.Unsupported, "%v streams its responses; call it with stream, astream or decoupled=True", v)
	}
	request.Inputs, err = what.Inputs(v)
	if err != nil {
		return c.node.Caller.Refuse(v, err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	pins, began := request.Pins(), time.Since(c.began)
	c.node.Retention.Retain(pins)
	defer c.node.Retention.Release(pins)
	stream, err := c.node.Caller.Open(v, request, call.Wait)
	if err != nil {
		return err
	}
	defer stream.Close()
	if v.Streams(&request) && len(c.jobs) > 0 {
		// The run's own limits bound the time that it takes for each response.
		stream.SetBusy(true)
		defer context.AfterFunc(c.ongoing, func() { stream.SetBusy(false) })()
	}
	reply, err := c.awaitFirst(ctx, v.Model, stream)
	first := reply.Report
	for ; err == nil; reply, err = stream.Next(ctx) {
		c.record(v.Model, pins, began, reply.Report)
		if err := what.Respond(v, reply); err != nil {
			return err
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	c.record(v.Model, pins, began, stream.Report())
	c.noteSources(infer.Source{Model: v.Model, Revision: v.Revision, Drawn: what.Version == 0}, cmp.Or(stream.Report(), first))
	return nil
}

// awaitFirst counts the call as waiting, which it no longer is once the callee has begun to respond.
func (c *caller) awaitFirst(ctx context.Context, model string, stream *call.Stream) (infer.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w := &wait{model: model, since: time.Now(), cancel: cancel}
	c.countWait(w, 1)
	defer c.countWait(w, -1)
	return stream.Next(ctx)
}

func (c *caller) countWait(w *wait, change int) {
	c.mu.Lock()
	runs := min(c.waiting+change, 1) - min(c.waiting, 1)
	c.waiting += change
	c.mu.Unlock()
	if len(c.jobs) == 0 {
		runs = 0 // It takes no place.
	}
	c.counts.Wait(w.model, change, runs)
	c.Link.mu.Lock()
	defer c.Link.mu.Unlock()
	if change > 0 {
		c.waits[w] = struct{}{}
	} else {
		delete(c.waits, w)
	}
}

func (c *caller) record(model string, pins infer.Pins, began time.Duration, report *infer.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answered[pins] = true
	if report == nil {
		return
	}
	c.usage = c.usage.Plus(report.Usage)
	for _, timing := range report.Timings[:min(len(report.Timings), infer.MaxTimings-len(c.timings))] {
		timing.Step = strings.TrimSuffix(model+"/"+timing.Step, "/")
		c.timings = append(c.timings, timing.Later(began))
	}
}

// pause takes a replica's word that it does not have a call's revision, and returns when the call is to be tried again.
//
// If the revision is still active, the replica is behind. If a push has replaced it, the run moves on to that push,
// provided that it could have been there all along: the push has left alone this revision, and all that have answered the run.
func (c *caller) pause(ctx context.Context, v *spec.Version, pins infer.Pins, elapsed time.Duration) error {
	latest := c.node.Catalog.State()
	if !hasAll(latest, pins) {
		c.mu.Lock()
		moves := latest.Has(c.version.Revision)
		for answered := range c.answered {
			moves = moves && hasAll(latest, answered)
		}
		if moves {
			c.view = view{latest, map[string]*spec.Version{}}
		}
		c.mu.Unlock()
		if !moves && elapsed > searchTime {
			return infer.Errorf(infer.Unavailable, "a push has replaced %v while the request was under way, and no replica has the old revision any more", v)
		}
	}
	return broker.Sleep(ctx, min(minRefusalPause+elapsed/4, maxRefusalPause))
}
