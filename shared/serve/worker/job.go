package worker

import (
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
)

// origin is the lane's side of a job: it delivers frames, and settles the message after the final one.
type origin interface {
	deliver(j *job, reply infer.Reply)
}

// job is the worker's account of an infer.Job.
type job struct {
	infer.Job
	origin origin
	// alone is set for a task that may have killed a replica. No more jobs join its batch.
	alone bool
	// frames counts the replies that have been sent.
	frames int
	// large counts the frames up to the last one that was too large for a message.
	large int
	// watch is set for a live job that has a context of its own.
	watch *watch
	// admitted is set if the caller asked for timings.
	admitted time.Time
	// queued is when it began to wait, and began when its handler got it.
	queued, began time.Time
	span          telemetry.Span
	// company is how many jobs its handler had with it, counting itself.
	company int
	// counts is set if outputs count tokens, and unasked names those of them that the caller did not ask for.
	counts  bool
	unasked []string
	tokens  tokenAccount
	// failure is the code that the job ended with, if any.
	failure infer.Code

	// lap is set for a job whose run overlaps with others, and before if it follows one.
	lap, before *lap

	slot   *slot
	target *Target
	ended  atomic.Bool
}

// handle gives jobs to the slot's handler.
func (s *slot) handle(target *Target, jobs []*job) { s.hand(target, s.prepare(target, jobs)) }

// prepare counts jobs as running, and returns them as a handler takes them.
func (s *slot) prepare(target *Target, jobs []*job) []*infer.Job {
	handed, now, company := make([]*infer.Job, len(jobs)), time.Now(), len(jobs)
	if target.Admits > 0 {
		company = min(company+int(s.worker.Gauges.Running.Load()), max(target.Admits, company))
	}
	pressed := target.isPressed(jobs)
	for i, j := range jobs {
		j.slot, j.target, j.company, j.Emit, j.Pressed = s, target, company, j.emit, pressed
		if target.Pooled {
			j.Occupy = j.occupy
		}
		if j.watch != nil {
			j.watch.target.Store(target)
		}
		j.askForCounts()
		j.measureStart(now, len(jobs))
		handed[i] = &j.Job
	}
	target.users.Add(len(jobs))
	s.worker.Gauges.Running.Add(int64(len(jobs)))
	return handed
}

// beginRun tells the direct lane that the slot has work, and whether that keeps it for long.
func (s *slot) beginRun(long bool) {
	s.looking.Store(false)
	s.away.Store(long)
	s.worker.direct.review()
}

// hand calls the handler on the slot's goroutine.
func (s *slot) hand(target *Target, jobs []*infer.Job) {
	s.beginRun(target.Admits == 0 && (jobs[0].Stream || jobs[0].Deferred || !target.stats(jobs[0].Lane).quick(0)))
	if target.Admits == 0 {
		s.worker.Gauges.Occupy(1)
		defer s.worker.Gauges.Occupy(-1)
		if jobs[0].Lane == infer.Tasks {
			defer s.worker.countLongTask()()
		}
	}
	s.call(target, target.Handlers[s.index], jobs)
	s.keepDeferred(target, target.Handlers[s.index])
	if target.Pooled {
		s.recountSeats(target)
	}
}

// recountSeats declines what the line has accepted for seats that a pool has just filled. Its runs may last for minutes.
func (s *slot) recountSeats(target *Target) {
	if l := target.line.Load(); l != nil && s.index < len(l.seats) {
		l.seats[s.index].Store(int64(s.room(target, infer.Live)))
		if l.length.Load() > 0 {
			s.worker.direct.review()
		}
	}
}

// call fails the jobs that a handler has not ended if it panics.
func (s *slot) call(target *Target, handler infer.Handler, jobs []*infer.Job) {
	defer func() {
		if cause := recover(); cause != nil {
			s.worker.Log.Error("a handler panicked", "panic", cause, "stack", string(debug.Stack()))
			for _, j := range jobs {
				j.Fail(infer.Errorf(infer.Internal, "%v: internal error: %v", target.Version, cause))
			}
		}
	}()
	handler.Handle(jobs)
}

// occupy counts a run of a pooled handler, as hand does for one that runs on the slot's own goroutine.
func (j *job) occupy() (vacate func()) {
	s, target, taskEnded := j.slot, j.target, func() {}
	target.users.Add(1)
	s.worker.Gauges.Occupy(1)
	if j.Lane == infer.Tasks {
		taskEnded = s.worker.countLongTask()
	}
	return func() {
		taskEnded()
		s.worker.Gauges.Occupy(-1)
		target.users.Done()
		s.wake.notify()
	}
}

func (j *job) emit(reply infer.Reply) {
	reply, own := j.withUsage(reply)
	j.measureTokens(reply, own)
	reply = j.withSources(reply)
	if !reply.Final {
		if !j.ended.Load() {
			j.origin.deliver(j, reply)
		}
		return
	}
	took, now := j.ownTime()
	alreadyEnded := j.ended.Swap(true)
	if alreadyEnded {
		return
	}
	if reply.Err != nil {
		j.failure = reply.Err.Code
	}
	w := j.slot.worker
	if !j.target.Delegates && j.Context.Err() == nil {
		j.target.breaker.record(reply.Err, now, w.Log)
	}
	if reply.Err == nil && !j.Stream { // A stream lasts as long as its reader likes.
		j.target.stats(j.Lane).recordRun(took, j.company)
	}
	w.Gauges.Running.Add(-1)
	j.measureEnd(reply.Err, now)
	j.slot.away.Store(false) // The reply may bring the caller's next request before the slot is back.
	j.origin.deliver(j, reply)
	j.target.users.Done()
	j.slot.jobEnded.notify()
	j.slot.wake.notify()
}

func (j *job) measureStart(now time.Time, batch int) {
	w, v := j.slot.worker, j.target.Version
	j.began = now
	w.Gauges.Waited(v.Number, now.Sub(j.queued))
	if j.target.countsJobs() {
		w.Gauges.Occupy(1)
	}
	if w.Tracer == nil {
		return
	}
	// The broker's clock may be ahead of this one.
	w.Tracer.Start(telemetry.Queue, v, j.Headers, now.Add(-max(now.Sub(j.queued), 0))).End(nil)
	j.span = w.Tracer.Start(telemetry.Run, v, j.Headers, now)
	j.Headers = j.span.Within(j.Headers)
	j.span.SetBatch(batch)
	if j.Lane == infer.Tasks {
		j.span.SetTask(j.ID)
	}
}

func (j *job) measureEnd(failure *infer.Error, now time.Time) {
	gauges, version := j.slot.worker.Gauges, j.target.Version.Number
	if failure != nil && j.Context.Err() != nil {
		failure = infer.Errorf(infer.Cancelled, "the work was interrupted") // It is not wanted, or will run again.
	}
	gauges.Handled(version, j.Lane, failure, j.began, now)
	if j.target.countsJobs() {
		gauges.Occupy(-1)
		gauges.Ran(version, countRows([]*job{j}), now.Sub(j.began))
	}
	j.span.End(failure)
}

// refuse ends a job that no handler has had.
func (j *job) refuse(failure *infer.Error) {
	j.origin.deliver(j, infer.Reply{Err: failure, Final: true})
}

func countRows(jobs []*job) int {
	rows := 0
	for _, j := range jobs {
		if len(j.Inputs) > 0 {
			rows += j.Inputs[0].Rows()
		}
	}
	return rows
}

// countMessages counts the messages that jobs came in.
func countMessages(jobs []*job) (count int) {
	for i, j := range jobs {
		if i == 0 || j.origin != jobs[i-1].origin {
			count++
		}
	}
	return count
}
