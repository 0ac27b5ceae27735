package worker

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// drainIdle replaces a longer idle time while the replica drains, so that abandoned sequences do not hold it up.
const drainIdle = 3 * time.Second

// sequence is one that a slot owns. It stays on the target it began on, through any rollover.
type sequence struct {
	infer.Sequence
	handle uint64
	target *Target
	// pins are those of its start. The caller that began it asks for them with each further request.
	pins infer.Pins
	// token tells this owner's announcement on the sequence's subject from a later owner's.
	token    string
	sub      *nats.Subscription
	idle     *time.Timer
	lastUsed time.Time
	admitted infer.Admissions
	closed   bool // written under the sequences' mu
}

// event is something that a sequence needs its slot for.
type event struct {
	sequence *sequence
	// job is nil for a check whether the sequence is over.
	job        *job
	superseded bool
}

// sequences are those that one slot owns. All but the waiting events belong to the slot's goroutine.
//
// A sequence begins with a request from the queue. The slot that gets it subscribes to the sequence's subject, and so
// becomes its owner: no table of owners exists, and a caller learns from "no responders" that there is none. The subject carries:
//
//   - further requests, which skip the queue and wait here in order;
//   - an empty request, which asks for the pins that the sequence began with;
//   - a token without a reply subject, with which a new owner of the same id ends the sequence of the last;
//   - an empty message without a reply subject, with which a caller ends the sequence.
type sequences struct {
	slot     *slot
	open     map[uint64]*sequence
	draining bool

	mu           sync.Mutex // guards events and waitingBytes
	events       []event
	waitingBytes int64
}

// begin makes the slot the owner of the sequences that the jobs start, and runs the jobs.
func (q *sequences) begin(target *Target, jobs []*job) {
	for _, j := range jobs {
		q.beginOne(target, j)
	}
}

func (q *sequences) beginOne(target *Target, j *job) {
	w, v := q.slot.worker, target.Version
	place, err := j.Sequence()
	if err == nil && !place.Start {
		err = place.Lost(v.Model)
	}
	s := &sequence{Sequence: place, handle: w.lastHandle.Add(1), target: target, pins: j.Pins(), token: nuid.Next()}
	subject := wire.SequenceSubject(v.Model, s.Key())
	if err == nil {
		s.sub, err = w.Conn.NATS.Subscribe(subject, func(msg *nats.Msg) { q.receive(s, msg) })
	}
	if err != nil {
		j.refuse(infer.Classify(err, infer.Unavailable))
		return
	}
	// An earlier sequence of this id ends. Its owner hears this before any request that follows the start.
	_ = w.Conn.NATS.Publish(subject, []byte(s.token))
	target.users.Add(1)
	w.Retention.Retain(s.pins)
	q.open[s.handle] = s
	w.Gauges.Lasting.Add(1)
	s.idle = time.AfterFunc(v.Sequence.Idle, func() { _ = q.add(event{sequence: s}) }) // Only a closed one refuses.
	q.run(s, j, place)
}

func (q *sequences) receive(s *sequence, msg *nats.Msg) {
	if msg.Reply == "" {
		token := string(msg.Data)
		if token == s.token {
			return
		}
		if token != "" {
			_ = msg.Sub.Unsubscribe() // What follows is the new owner's. A refusal from here could overtake its answer.
		}
		_ = q.add(event{sequence: s, superseded: true})
		return
	}
	if len(msg.Data) == 0 {
		_ = msg.Respond([]byte(s.pins)) // Silence counts as none.
		return
	}
	if m := q.slot.worker.decodeLive(s.target, msg.Data); m != nil {
		for _, j := range m.appendJobs(nil, time.Now()) {
			if err := q.add(event{sequence: s, job: j}); err != nil {
				j.refuse(err)
			}
		}
	}
}

// add queues an event, within the bounds of the model's queue.
func (q *sequences) add(e event) *infer.Error {
	v := e.sequence.target.Version
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.sequence.closed {
		return e.sequence.Lost(v.Model)
	}
	if e.job != nil {
		if int64(len(q.events)) >= v.Queue.MaxRequests || q.waitingBytes >= v.Queue.MaxBytes {
			return infer.Errorf(infer.QueueFull, "the replica that holds sequence %q has %d requests and %d bytes waiting", e.sequence.ID, len(q.events), q.waitingBytes)
		}
		q.waitingBytes += int64(tensor.DataSize(e.job.Inputs))
		q.slot.worker.Gauges.BatchWaiting.Add(1)
	}
	q.events = append(q.events, e)
	q.slot.wake.notify()
	return nil
}

func (q *sequences) waiting() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.events) > 0
}

// runNext deals with the oldest event, if there is one.
func (q *sequences) runNext() {
	q.mu.Lock()
	if len(q.events) == 0 {
		q.mu.Unlock()
		return
	}
	e := q.events[0]
	q.events[0] = event{} // The array must not keep its tensors alive.
	q.events = q.events[1:]
	if e.job != nil {
		q.waitingBytes -= int64(tensor.DataSize(e.job.Inputs))
		q.slot.worker.Gauges.BatchWaiting.Add(-1)
	}
	q.mu.Unlock()

	s := e.sequence
	switch {
	case e.job == nil:
		if e.superseded || time.Since(s.lastUsed) >= q.idleTime(s) {
			q.close(s)
		}
	case s.closed:
		e.job.refuse(s.Lost(s.target.Version.Model))
	case !s.target.takes(e.job.Pins()):
		e.job.refuse(errSuperseded(s.target.Version))
	default:
		if place, err := e.job.Sequence(); err != nil {
			e.job.refuse(infer.AsError(err))
		} else {
			q.run(s, e.job, place)
		}
	}
}

// run relies on the handler of a sequence model answering before it returns.
func (q *sequences) run(s *sequence, j *job, place infer.Sequence) {
	if s.admitted.Repeats(&j.Request) {
		// The state has it already, but its answer was lost with the process that waited for it.
		q.close(s)
		j.refuse(s.Lost(s.target.Version.Model))
		return
	}
	j.State = infer.State{Handle: s.handle, New: place.Start}
	q.slot.handle(s.target, []*job{j})
	s.lastUsed = time.Now()
	s.idle.Reset(q.idleTime(s))
	stateIsGone := j.failure == infer.ModelCrashed || j.failure == infer.ModelHung || j.failure == infer.SequenceLost
	if place.End || place.Start && j.failure != "" || stateIsGone {
		q.close(s)
	}
}

func (q *sequences) idleTime(s *sequence) time.Duration {
	if q.draining {
		return min(s.target.Version.Sequence.Idle, drainIdle)
	}
	return s.target.Version.Sequence.Idle
}

// drain lets open sequences go on while they are in use, until the worker's work ends.
func (q *sequences) drain() {
	for _, s := range q.open {
		if q.slot.worker.work.Err() != nil {
			q.close(s)
		} else if !q.draining {
			s.idle.Reset(time.Until(s.lastUsed.Add(min(s.target.Version.Sequence.Idle, drainIdle))))
		}
	}
	q.draining = true
}

func (q *sequences) empty() bool { return len(q.open) == 0 && !q.waiting() }

func (q *sequences) close(s *sequence) {
	if s.closed {
		return
	}
	q.mu.Lock()
	s.closed = true
	q.mu.Unlock()
	s.idle.Stop()
	// Draining has requests that are already on their way refused, where unsubscribing would drop them.
	q.slot.worker.Conn.Drain(s.sub)
	delete(q.open, s.handle)
	q.slot.worker.Gauges.Lasting.Add(-1)
	if forgetter, ok := s.target.Handlers[q.slot.index].(infer.Forgetter); ok {
		forgetter.Forget(s.handle)
	}
	q.slot.worker.Retention.Release(s.pins)
	s.target.users.Done()
}
