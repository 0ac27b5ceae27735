package batchrun

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/batchfile"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// maxSettling bounds the tasks that a run cancels or discards at once when it winds up.
const maxSettling = 64

// run takes a batch from wherever its record has it to its end. Only the goroutine that calls finish may change the batch.
type run struct {
	*term
	claim *batches.Claim
	batch *batches.Batch
	// told signals that the record may have been cancelled.
	told <-chan struct{}
}

func (r *run) finish(ctx context.Context) error {
	b := r.batch
	err := r.answerAll(ctx)
	if errors.Is(err, batches.ErrGone) {
		b.Problems = []batches.Problem{{Code: "file_not_found", Message: "the input file was deleted as the batch was created"}}
		err = r.cancelOpen(ctx)
	}
	if err == nil {
		err = r.claim.End(ctx)
	}
	if err == nil {
		r.Log.Info("a batch has ended", "batch", b.ID, "status", b.Status(), "succeeded", b.Output.Lines, "failed", b.Errors.Lines)
	}
	return err
}

func (r *run) answerAll(ctx context.Context) error {
	b := r.batch
	if !b.EndedAt.IsZero() {
		return nil
	}
	if b.StartedAt.IsZero() {
		if err := r.validate(ctx); err != nil {
			return err
		}
	}
	if b.Unanswered() > 0 && r.obstacle() == nil {
		if err := r.work(ctx); err != nil {
			return err
		}
	}
	if b.Unanswered() > 0 {
		return r.windUp(ctx)
	}
	return nil
}

// obstacle is why no further lines may run, if they may not.
func (r *run) obstacle() *batchfile.Problem {
	switch {
	case !r.batch.CancellingAt.IsZero():
		return &batchfile.Problem{Code: "batch_cancelled", Message: "the batch was cancelled before this request was answered"}
	case !time.Now().Before(r.batch.ExpiresAt):
		return &batchfile.Problem{Code: "batch_expired", Message: "the completion window ended before this request was answered"}
	default:
		return nil
	}
}

// validate leaves the batch with problems and no requests, or else in progress.
func (r *run) validate(ctx context.Context) error {
	if err := r.validating.take(ctx); err != nil {
		return err
	}
	defer r.validating.leave()
	b, targets := r.batch, map[string]string{}
	found, err := batchfile.Check(r.Store.Open(ctx, b.Input), b.Endpoint, func(model string) (refusal string, err error) {
		targets[model], err = r.API.Target(ctx, b.Order, model)
		if err == nil || passing(ctx, err) {
			return "", err
		}
		return infer.AsError(err).ForClient().Shortened().Message, nil
	})
	if err != nil {
		return err
	}
	for _, problem := range found.Problems {
		b.Problems = append(b.Problems, batches.Problem(problem))
	}
	if len(b.Problems) > 0 {
		return nil
	}
	b.Model, b.Target, b.Total, b.StartedAt = found.Model, targets[found.Model], found.Requests, time.Now().UTC()
	return r.claim.Commit(ctx)
}

// unanswered reads the lines that have no answer in the record as it is now, in the order of the file. It ends after an error.
func (r *run) unanswered(ctx context.Context) iter.Seq2[*line, error] {
	input, next, open := r.batch.Input, r.batch.Next, slices.Clone(r.batch.Open)
	return func(yield func(*line, error) bool) {
		lines := batchfile.NewScanner(r.Store.Open(ctx, input))
		for index := 0; lines.Scan(); index++ {
			_, begun := slices.BinarySearch(open, index)
			if index < next && !begun {
				continue
			}
			request, err := lines.Request()
			if !yield(&line{index: index, customID: request.CustomID, body: request.Body, begun: begun}, err) || err != nil {
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield(nil, err)
		}
	}
}

// windUp answers all that is left of a batch that may not go on. What has finished by now keeps its result.
func (r *run) windUp(ctx context.Context) error {
	if err := r.cancelOpen(ctx); err != nil {
		return err
	}
	b, obstacle := r.batch, r.obstacle()
	if obstacle == nil {
		return errors.New("the clock has been set back")
	}
	var spent []task.Task
	for l, err := range r.unanswered(ctx) {
		if err == nil && l.begun {
			err = r.find(ctx, l)
		}
		if err != nil {
			return err
		}
		if l.task.State == task.Succeeded || l.task.State == task.Failed {
			err = r.answer(ctx, l)
		} else {
			b.Unrun++
			err = r.record(ctx, l, batchfile.Result{Error: obstacle})
		}
		if err != nil {
			return err
		}
		if l.task.State.Final() && l.task.ID != "" {
			spent = append(spent, l.task.Bare())
		}
	}
	if err := r.claim.Commit(ctx); err != nil {
		return err
	}
	return each(spent, func(t task.Task) error {
		t.Discard(ctx)
		return nil
	})
}

// cancelOpen ends the tasks that the batch may have.
func (r *run) cancelOpen(ctx context.Context) error {
	return each(r.batch.Open, func(index int) error {
		_, err := r.Tasks.Cancel(ctx, r.taskID(index))
		if infer.HasCode(err, infer.NotFound) || infer.HasCode(err, infer.Conflict) {
			return nil
		}
		return err
	})
}

func each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(maxSettling)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
