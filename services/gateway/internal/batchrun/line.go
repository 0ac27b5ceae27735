package batchrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/batchfile"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

const (
	// collectGrace is how long past the completion window a result waits, should no gateway be there to collect it.
	collectGrace = 24 * time.Hour
	// heldResult is the largest result that waits in memory for its turn to be copied. A larger one is read again.
	heldResult = 16 << 10
)

// line is one request of a batch.
type line struct {
	index    int
	customID json.RawMessage
	body     []byte
	// begun means that an earlier run has listed it as open, so it may have a task already.
	begun bool

	// In the end it has a task that has finished, or the refusal of one. bare means that the result must be read again.
	task    task.Task
	bare    bool
	refusal error
}

func (r *run) origin(index int) string { return fmt.Sprintf("%s line %d", r.batch.ID, index) }

func (r *run) taskID(index int) string { return task.IDOf(r.batch.Target, r.origin(index)) }

// passing reports whether an error says nothing about a request, so that it must not become the request's answer.
func passing(ctx context.Context, err error) bool {
	return ctx.Err() != nil || broker.Transient(err) || infer.HasCode(err, infer.Unavailable) || infer.HasCode(err, infer.QueueFull)
}

// find reads a line's task as it is now, and leaves the line without one if there is none.
func (r *run) find(ctx context.Context, l *line) (err error) {
	l.task, err = r.Tasks.Get(ctx, r.taskID(l.index), 0, nil)
	if infer.HasCode(err, infer.NotFound) {
		return nil
	}
	return err
}

// follow gives a line a task, unless it has one, and waits for that to finish.
func (r *run) follow(ctx context.Context, l *line) (err error) {
	if l.begun {
		err = r.find(ctx, l)
	}
	if err == nil && l.task.ID == "" {
		err = r.submit(ctx, l)
	}
	for err == nil && l.refusal == nil && (l.task.ID == "" || !l.task.State.Final()) {
		// A task that has vanished is not submitted again here, since another gateway may have answered the line.
		l.task, err = r.Tasks.Get(ctx, r.taskID(l.index), task.MaxWait, nil)
	}
	if err == nil && l.refusal == nil && l.task.ResultSize() > heldResult {
		l.task, l.bare = l.task.Bare(), true
	}
	return err
}

// submit waits for room in the model's queue.
func (r *run) submit(ctx context.Context, l *line) error {
	b := r.batch
	for ctx.Err() == nil {
		err := r.API.Submit(ctx, b.Order, b.Target, l.body, func(submission task.Submission) error {
			submission.Origin, submission.Client = r.origin(l.index), b.Owner
			submission.Batch, submission.KeepUntil = b.ID, b.ExpiresAt.Add(collectGrace)
			// A write that was cut short might be stored after a cancel has looked for it.
			_, err := r.Tasks.Submit(context.WithoutCancel(ctx), submission)
			if infer.HasCode(err, infer.Conflict) { // Another gateway has submitted the line, to a version that reads it differently.
				return nil
			}
			if _, coded := errors.AsType[*infer.Error](err); err != nil && !coded { // That is the broker's, and not about the line.
				return infer.Classify(err, infer.Unavailable)
			}
			return err
		})
		if err == nil || !passing(ctx, err) {
			l.refusal = err
			return nil
		}
		r.Log.Debug("a line of a batch waits to be submitted", "batch", b.ID, "reason", err)
		_ = broker.Sleep(ctx, retryPause)
	}
	return context.Cause(ctx)
}

// answer adds the response to a line that has a finished task, or a refusal.
func (r *run) answer(ctx context.Context, l *line) error {
	body, failure, err := r.respond(ctx, l)
	if err != nil {
		return err
	}
	response := &batchfile.Response{StatusCode: http.StatusOK, RequestID: r.taskID(l.index), Body: json.RawMessage(body)}
	if failure != nil {
		response.StatusCode, response.Body = r.API.Refusal(r.batch.Order, failure)
	} else {
		used, sum := batchfile.UsageOf(body), r.batch.Usage
		r.batch.Usage = batches.Usage{
			Input: sum.Input + used.Input, Cached: sum.Cached + used.Cached, Output: sum.Output + used.Output, Reasoning: sum.Reasoning + used.Reasoning,
		}
	}
	return r.record(ctx, l, batchfile.Result{Response: response})
}

// respond gives the body of a line's response, or the line's failure. err says that neither is known yet.
func (r *run) respond(ctx context.Context, l *line) (body []byte, failure, err error) {
	if l.refusal != nil {
		return nil, l.refusal, nil
	}
	finished := l.task
	if finished.State != task.Succeeded {
		return nil, &infer.Error{Code: finished.Code, Message: finished.Error}, nil
	}
	if l.bare {
		finished, err = r.Tasks.Get(ctx, finished.ID, 0, nil)
		if err != nil {
			return nil, nil, err
		}
	}
	l.task = finished.Bare()
	body, err = r.API.Answer(ctx, r.batch.Order, l.body, finished)
	switch {
	case err != nil && passing(ctx, err):
		return nil, nil, err
	case err == nil && !json.Valid(body):
		return nil, infer.Errorf(infer.ModelFailed, "the model's answer is not JSON"), nil
	default:
		return body, err, nil
	}
}

// record puts a line's result in the file where it belongs, and counts the line as answered.
func (r *run) record(ctx context.Context, l *line, result batchfile.Result) error {
	b := r.batch
	result.ID, result.CustomID = fmt.Sprintf("%s_%d", strings.Replace(b.ID, "_", "_req_", 1), l.index), l.customID
	text, err := result.Line()
	if err != nil {
		return err
	}
	if at, open := slices.BinarySearch(b.Open, l.index); open {
		b.Open = slices.Delete(b.Open, at, at+1)
	}
	b.Next = max(b.Next, l.index+1)
	if result.Response != nil && result.Response.StatusCode == http.StatusOK {
		return r.claim.Succeed(ctx, text)
	}
	return r.claim.Fail(ctx, text)
}
