package task

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// progressInterval bounds how often progress is written, since each write is synced to disk.
	progressInterval = 250 * time.Millisecond
	// maxUnloadedPause bounds how long after a load a task that needs it runs again.
	maxUnloadedPause = time.Minute
	// HeaderSubmitted tells a task from an earlier task that had the same key and so the same id.
	HeaderSubmitted = "Jetinfer-Submitted"
)

var errTakenOver = infer.Errorf(infer.Unavailable, "another replica has taken the task over")

// disowned reports whether a write failed because the task is no longer the attempt's.
func disowned(err error) bool { return errors.Is(err, errTakenOver) || errors.Is(err, errCancelled) }

// Attempt is one run of a task. It is ended by one call of Succeed, Fail or Abandon, which
// wait for a broker that is away or full until their ctx ends.
type Attempt struct {
	// Context ends when the task is cancelled or taken over, or with the context given to Claim.
	Context context.Context
	// Outage may be set before Fail, if the replica fails whatever it runs, to when it last did not.
	Outage time.Time
	// MetUnloaded may be set before Fail, as in infer.Job. The task then waits for the load, and gets its attempt back.
	MetUnloaded bool

	interrupt context.CancelCauseFunc
	claimer   *Claimer
	version   *spec.Version
	entry     *document
	// steps is set for an ensemble task.
	steps *Steps
	// claim is that of its records.
	claim string

	progress    atomic.Uint64
	progressDue atomic.Bool

	mu sync.Mutex // guards the rest, and orders this attempt's writes
	// record is the running record, and sequence that of the latest write.
	record   *document
	sequence uint64
	over     bool
}

// Claim counts an attempt and marks the task as running here. If it cannot, it returns what to do with the entry.
func (o *Offer) Claim(ctx context.Context) (*Attempt, Verdict) {
	c, current := o.claimer, o.found.current()
	a := &Attempt{claimer: c, version: o.version, entry: o.found.entry, claim: nuid.Next(), record: current.next(Running)}
	if o.found.record != nil {
		a.sequence = o.found.record.sequence
	}
	if o.lost {
		a.record.setError(errOwnerLost(current.Attempts))
		a.record.Losses++
	}
	a.record.Attempts++
	a.record.Owner, a.record.Claim, a.record.StartedAt, a.record.Progress = c.owner, a.claim, now(), 0
	if o.version.Runtime == spec.RuntimeEnsemble {
		a.steps = c.store.newSteps(a.entry)
		ctx = context.WithValue(ctx, stepsKey{}, a.steps)
	}
	a.Context, a.interrupt = context.WithCancelCause(ctx)
	_, twice := c.running.LoadOrStore(current.ID, a)
	if twice {
		a.interrupt(nil)
		return nil, Verdict{Delay: retryPause}
	}
	admitted := !budget{o.version}.quarantined(current) || c.quarantine.CompareAndSwap(nil, a)
	if !admitted {
		a.close()
		return nil, Verdict{Delay: quarantinePause}
	}
	// A write that a drain cut short might still be stored, and would cost the attempt.
	err := persist(ctx, broker.Transient, func() error {
		if err := o.checkFresh(ctx); err != nil {
			return err
		}
		return a.write(context.WithoutCancel(ctx), a.record)
	})
	if err == nil {
		if o.lost {
			c.dismiss(current)
		}
		return a, Verdict{}
	}
	a.close()
	if disowned(err) {
		return nil, Verdict{}
	}
	c.store.log.Warn("cannot start a task", "task", current.ID, "error", err)
	return nil, Verdict{Delay: time.Second}
}

// Request returns the task's request, with its inputs fetched.
func (a *Attempt) Request() (infer.Request, error) {
	request, err := a.entry.request()
	if err != nil {
		return request, err
	}
	request.ID = a.entry.ID
	if request.Headers == nil {
		request.Headers = map[string]string{}
	}
	request.Headers[HeaderSubmitted] = a.entry.SubmittedAt.Format(time.RFC3339Nano)
	if a.entry.Input.Name != "" {
		err = persist(a.Context, broker.Transient, func() (err error) {
			request.Inputs, err = a.claimer.store.readPayload(a.Context, a.entry.Input)
			return err
		})
	}
	return request, err
}

// SetProgress does not block. The latest share is stored shortly.
func (a *Attempt) SetProgress(share float64) {
	if math.IsNaN(share) {
		return
	}
	a.progress.Store(math.Float64bits(min(max(share, 0), 1)))
	scheduled := a.progressDue.Swap(true)
	if !scheduled {
		time.AfterFunc(progressInterval, a.writeProgress)
	}
}

func (a *Attempt) writeProgress() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.progressDue.Store(false)
	if a.over {
		return
	}
	a.record.Progress = math.Float64frombits(a.progress.Load())
	if err := a.write(a.Context, a.record); disowned(err) {
		a.interrupt(err)
	}
}

// Succeed stores the result.
func (a *Attempt) Succeed(ctx context.Context, reply infer.Reply) Verdict {
	s := a.claimer.store
	frame := wire.Frame{Reply: reply}
	done, err := a.awaitRoom(ctx, int64(frame.Size()))
	if err != nil {
		return a.Abandon(ctx)
	}
	defer done()
	var result wire.Stored
	if !payload.Fits(s.conn, frame.Size()+descriptionRoom) {
		large := upload{task: a.entry.id, tensors: reply.Outputs, suffix: resultSuffix}
		err := persist(ctx, awayOrFull, func() (err error) {
			result, err = large.store(ctx, s)
			if infer.HasCode(err, infer.QueueFull) {
				s.reserve.spend(ctx)
			}
			return err
		})
		if err != nil && ctx.Err() != nil {
			return a.Abandon(ctx)
		} else if err != nil {
			return a.Fail(ctx, infer.AsError(err))
		}
		frame.Outputs = nil
	}
	return a.end(ctx, func() *document {
		record := a.record.finished(Succeeded, nil, a.version.Tasks.Keep)
		record.Progress, record.Result, record.content = 1, result, wire.EncodeFrames(frame)
		record.ContentTypes, record.Values = contentTypes(a.version.Outputs), valuesOf(a.version)
		return record
	})
}

// Fail queues the task again after a back-off, or fails it for good if another attempt is pointless or not allowed.
func (a *Attempt) Fail(ctx context.Context, failure *infer.Error) Verdict {
	return a.end(ctx, func() *document {
		if failure.Code == infer.Superseded {
			return a.record.finished(Cancelled, failure, a.version.Tasks.Keep) // Nothing has failed, and its parent decides what follows.
		}
		if a.record.FirstFailure.IsZero() {
			a.record.FirstFailure = now()
		}
		inOutage := !a.Outage.IsZero() && !a.Outage.After(a.record.FirstFailure)
		pause, again := budget{a.version}.retry(a.record, failure, inOutage)
		if !again && !a.MetUnloaded {
			return a.record.finished(Failed, failure, a.version.Tasks.Keep)
		}
		record := a.record.next(Queued)
		if a.MetUnloaded {
			record.Attempts--
			pause = min(firstBackOff+now().Sub(a.record.FirstFailure), maxUnloadedPause)
		}
		record.setError(failure)
		record.DueAt, record.Progress = now().Add(pause), 0
		return record
	})
}

// Abandon gives the task back, and with it the attempt. Unlike the others it goes on for a moment after ctx has ended.
func (a *Attempt) Abandon(ctx context.Context) Verdict {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	return a.end(ctx, func() *document {
		record := a.record.next(Queued)
		record.Attempts, record.Progress = record.Attempts-1, 0
		return record
	})
}

// end writes the record that outcome makes.
func (a *Attempt) end(ctx context.Context, outcome func() *document) Verdict {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.close()
	a.over = true
	s, record := a.claimer.store, outcome()
	record.Owner = ""
	err := persist(ctx, func(err error) bool { return awayOrFull(err) && !disowned(err) }, func() error {
		if record.State.retryable() {
			if err := s.keepEntry(ctx, a.entry, record); err != nil {
				return err
			}
		}
		return a.write(ctx, record)
	})
	if disowned(err) {
		// In a cluster that may rest on a stale read, while the record was stored after all. The precaution decides later.
		if !s.conn.Clustered() {
			s.payloads.DeleteTensors(ctx, record.Result)
		}
		return Verdict{} // Whoever gets the entry next, if it is still there, reads what became of the task.
	}
	if err == nil && !record.State.Final() {
		return Verdict{Delay: max(time.Until(record.DueAt), 0)}
	}
	if err == nil {
		err = persist(ctx, awayOrFull, func() error { return s.conclude(ctx, record) })
	}
	if err != nil {
		s.log.Warn("cannot store the outcome of a task", "task", record.ID, "error", err)
		return Verdict{Delay: time.Second}
	}
	if a.steps != nil {
		a.steps.dropIfCrowded(ctx)
	}
	return Verdict{Finished: true}
}

// write stores a record unless the task is no longer this attempt's. It may be
// repeated: an earlier write whose answer was lost is known by its claim.
func (a *Attempt) write(ctx context.Context, record *document) error {
	s := a.claimer.store
	store := s.writeRecord
	if record.State.Final() {
		store = s.writeFinal
	}
	for {
		err := store(ctx, record, a.sequence)
		if err == nil {
			a.sequence = record.sequence
		}
		if !broker.Outdated(err) {
			return err
		}
		stored, err := s.readRecord(ctx, record.id)
		switch {
		case err != nil:
			return err
		case stored != nil && stored.State == Cancelled:
			return errCancelled
		case stored == nil || stored.Claim != record.Claim:
			return errTakenOver
		}
		a.sequence = stored.sequence
		if stored.State != Running {
			return nil
		}
	}
}

func (a *Attempt) close() {
	if a.steps != nil {
		a.steps.end()
	}
	a.claimer.running.Delete(a.entry.ID)
	a.claimer.quarantine.CompareAndSwap(a, nil)
	a.interrupt(nil)
}
