package flow

import (
	"cmp"
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// childPause is the time between tries while a step's queue is full or the broker is away.
const childPause = 500 * time.Millisecond

// startChild runs a step of a task as a task of its own. Its id follows from the parent, the step, its revisions
// and its inputs, so a parent that starts over finds the steps that it had begun, unless a push has changed them.
func (r *run) startChild(s *step, request infer.Request, done func(infer.Reply)) (cancel func(error)) {
	submission := task.Submission{
		Version: s.version, Pinned: s.node.Version != 0, Request: request, Parent: r.job.ID,
		Origin: r.seed() + " " + s.node.Name + " " + string(s.pins),
	}
	ctx, stop := context.WithCancelCause(context.Background())
	r.background.Go(func() {
		defer stop(nil)
		reply := infer.Reply{Final: true}
		var err error
		reply.Outputs, err = r.awaitChild(ctx, s, submission)
		if err != nil {
			reply.Err = infer.AsError(err)
		}
		done(reply)
	})
	return stop
}

// awaitChild gives the step's outputs. An exchange with the broker is never cut
// short, or a child could be stored and nobody know to withdraw it.
func (r *run) awaitChild(ctx context.Context, s *step, submission task.Submission) (outputs []tensor.Tensor, err error) {
	tasks, whole := r.node.Tasks, context.WithoutCancel(ctx)
	if err := r.abandonIfReplaced(s); err != nil {
		return nil, err
	}
	refused := refusals{run: r, step: s}
	steps := task.StepsOf(r.job.Context)
	if err := steps.Begin(ctx, tensor.DataSize(submission.Request.Inputs)); err != nil {
		return nil, err
	}
	childID, err := r.queueChild(ctx, submission)
	for err == nil && ctx.Err() == nil {
		var found task.Task
		err = whilePassing(ctx, func() (err error) {
			found, err = tasks.Get(whole, childID, task.MaxWait, ctx.Done())
			if err == nil && found.State == task.Succeeded {
				outputs, err = found.Outputs(whole)
			}
			return err
		})
		steps.Note(found)
		switch {
		case ctx.Err() != nil:
		case infer.HasCode(err, infer.NotFound) || found.Withdrawn():
			// It expired unseen, or an earlier run of the parent has only now cleaned up.
			_, err = r.queueChild(ctx, submission)
		case err != nil || found.State == task.Succeeded:
			return outputs, err
		case found.State.Final() && found.Code == infer.Superseded:
			err = refused.await(ctx)
			if err == nil {
				_, err = r.queueChild(ctx, submission)
			}
		case found.State.Final():
			return found.Outputs(whole)
		case found.State == task.Queued:
			err = r.abandonIfReplaced(s) // No replica may be left to refuse it.
		}
	}
	// A parent that was only interrupted will be back for the child, as will one that starts over, if this step is unchanged.
	comesBack := infer.HasCode(context.Cause(r.job.Context), infer.Unavailable) || r.startsOver() && r.active(s)
	if childID != "" && !comesBack {
		_, _ = tasks.Withdraw(whole, childID) // It may have finished meanwhile.
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}

// queueChild makes sure that the step's task is under way or has succeeded, and returns its id.
func (r *run) queueChild(ctx context.Context, submission task.Submission) (id string, err error) {
	tasks, whole := r.node.Tasks, context.WithoutCancel(ctx)
	err = whilePassing(ctx, func() error {
		child, err := tasks.Submit(whole, submission)
		id = child.ID
		// A child that has already ended badly means that its parent is being retried.
		if err == nil && child.State.Final() && child.State != task.Succeeded {
			_, err = tasks.Retry(whole, id)
		}
		return err
	})
	return id, err
}

// whilePassing repeats a step while it fails for want of room or of the broker, until ctx ends.
func whilePassing(ctx context.Context, step func() error) error {
	for {
		err := step()
		if !infer.HasCode(err, infer.QueueFull) && !infer.HasCode(err, infer.Unavailable) || broker.Sleep(ctx, childPause) != nil {
			return err
		}
	}
}
