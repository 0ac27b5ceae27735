package batch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxJoinedBytes bounds the answer to a split request, whose small rows may each give a large one.
const maxJoinedBytes = 512 << 20

// answerAlone answers a job that shares no run, or returns why it could not.
func (h *Handler) answerAlone(m member) error {
	var outputs []tensor.Tensor
	var err error
	// An engine's second try is left to the queue, since it takes long to restart.
	job := lone{handler: h, member: m, mayRetry: m.Lane != infer.Tasks && !h.version.RunsOnce() && h.version.Runtime != spec.RuntimeEngine}
	switch {
	case h.version.Streams(&m.Request):
		err = h.stream(m)
	case h.version.TakesLists():
		outputs, err = job.run(m.Inputs, m.rows, m.Progress)
	case m.rows == 0:
		outputs = m.keepWanted(tensor.Empty(h.version.Outputs))
	case m.rows > h.limit.rows:
		outputs, err = job.runInParts()
	default:
		outputs, err = job.run(m.Inputs, m.rows, m.Progress)
		if outOfMemory(err) && m.rows > 1 {
			outputs, err = job.runInParts()
		}
	}
	switch {
	case err == nil:
		m.Succeed(outputs)
	case outOfMemory(err) && m.rows == uncounted:
		err = fmt.Errorf("the request does not fit and cannot be split; send less, raise `gpu.memory`, or declare `batch`: %w", err)
	case outOfMemory(err):
		err = fmt.Errorf("a single row does not fit; send a smaller one, or raise `gpu.memory`: %w", err)
	}
	return err
}

// stream emits every response of a streaming model, and leaves the job open.
func (h *Handler) stream(m member) error {
	batch := infer.Batch{Inputs: m.Inputs, Parameters: m.parameters, Timeout: m.RunTimeout, Progress: m.Progress, State: m.State}
	batch.Yield = func(outputs []tensor.Tensor) error {
		outputs, err := h.version.CheckResponse(outputs)
		if err != nil {
			return err
		}
		reply := infer.Reply{Outputs: m.keepWanted(outputs)}
		if said := &m.Calls; said.Last || said.Parameters != "" {
			reply.Report = &infer.Report{Last: said.Last, Parameters: said.Parameters}
			said.Last, said.Parameters = false, ""
		}
		m.Emit(reply)
		return context.Cause(m.Context)
	}
	if _, err := h.runGuarded(m.Context, batch); err != nil {
		return infer.Classify(err, infer.ModelFailed)
	}
	return nil
}

// lone is a job that has the model to itself.
type lone struct {
	member
	handler *Handler
	// mayRetry allows one crash, since the instance may have died for another reason.
	mayRetry bool
}

// run computes the wanted outputs for all or some of the job's rows.
func (l *lone) run(inputs []tensor.Tensor, rows int, progress func(float64)) ([]tensor.Tensor, error) {
	batch := infer.Batch{Inputs: inputs, Parameters: l.parameters, Timeout: l.RunTimeout, Progress: progress, State: l.State}
	outputs, err := l.handler.compute(l.Context, batch, rows)
	if l.mayRetry && infer.HasCode(err, infer.ModelCrashed) {
		l.mayRetry = false
		if err = l.unwanted(time.Now()); err == nil {
			outputs, err = l.handler.compute(l.Context, batch, rows)
		}
	}
	if err != nil {
		return nil, err
	}
	return l.keepWanted(outputs), nil
}

// runInParts splits a job that has more rows than the model takes, and rejoins its outputs.
func (l *lone) runInParts() ([]tensor.Tensor, error) {
	readers := newRowReaders(l.Inputs)
	var answers [][]tensor.Tensor
	size := 0
	for done := 0; done < l.rows; {
		if err := l.unwanted(time.Now()); err != nil {
			return nil, err
		}
		rows := min(l.handler.limit.rows, l.rows-done)
		unread := slices.Clone(readers)
		inputs := make([]tensor.Tensor, len(readers))
		for i := range readers {
			inputs[i] = readers[i].next(rows)
		}
		progress := l.partProgress(done, rows)
		outputs, err := l.run(inputs, rows, progress)
		if outOfMemory(err) && rows > 1 {
			// The limit is lower now.
			readers = unread
			continue
		}
		if err != nil {
			return nil, err
		}
		size += tensor.DataSize(outputs)
		if size > maxJoinedBytes {
			return nil, infer.Errorf(infer.TooLarge, "model %q gave %d bytes for the first %d of %d rows; the limit for one answer is %d",
				l.handler.version.Model, size, done+rows, l.rows, maxJoinedBytes)
		}
		answers = append(answers, outputs)
		if err := l.checkJoins(answers[0], outputs); err != nil {
			return nil, err
		}
		done += rows
		if progress != nil {
			progress(1)
		}
	}
	return joinEach(answers, tensor.JoinCalls)
}

// partProgress scales the progress of one part to that of the whole job.
func (l *lone) partProgress(done, rows int) func(float64) {
	report, total := l.Progress, float64(l.rows)
	if report == nil {
		return nil
	}
	return func(share float64) { report((float64(done) + share*float64(rows)) / total) }
}

func (l *lone) checkJoins(first, next []tensor.Tensor) error {
	typed := l.handler.version.Typed != nil
	if slices.EqualFunc(first, next, func(a, b tensor.Tensor) bool { return a.Name == b.Name && (typed || a.Stacks(b)) }) {
		return nil
	}
	return infer.Errorf(infer.ModelFailed,
		"model %q ran the request's %d rows in parts of %d, whose outputs cannot be joined: one gave %s and another %s; "+
			"send fewer rows, raise `batch.max_rows`, or set `batch: false`",
		l.handler.version.Model, l.rows, l.handler.limit.rows, describe(first), describe(next))
}
