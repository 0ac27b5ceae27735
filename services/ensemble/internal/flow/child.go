package flow

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/broker"
	"github.com/jetinfer/jetinfer/shared/graph"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/task"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// childPause is the time between tries while a step's queue is full or the broker is away.
const childPause = 500 * time.Millisecond

// startChild runs a step of a task as a task of its own. Its id follows from the parent,
// the step and the inputs, so a parent that starts over finds the steps that it had begun.
func (r *run) startChild(node *graph.Node, v *spec.Version, request infer.Request, done func(infer.Reply)) (cancel func(error)) {
	submission := task.Submission{
		Version: v, Pinned: node.Version != 0, Request: request, Parent: r.job.ID,
		Origin: r.job.ID + " " + r.job.Headers[task.HeaderSubmitted] + " " + node.Name,
	}
	ctx, stop := context.WithCancelCause(context.Background())
	r.background.Go(func() {
		defer stop(nil)
		reply := infer.Reply{Final: true}
		var err error
		if reply.Outputs, err = r.awaitChild(ctx, submission); err != nil {
			reply.Err = infer.AsError(err)
		}
		done(reply)
	})
	return stop
}

func (r *run) awaitChild(ctx context.Context, submission task.Submission) (outputs []tensor.Tensor, err error) {
	tasks := r.node.Tasks
	// An exchange is never cut short, or a child could be stored and nobody know to cancel it.
	whole := context.WithoutCancel(ctx)
	var child task.Status
	err = whilePassing(ctx, func() (err error) {
		// A child that has already ended badly means that its parent is being retried.
		if child, err = tasks.Submit(whole, submission); err == nil && child.State.Final() && child.State != task.Succeeded {
			child, err = tasks.Retry(whole, child.ID)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		var found task.Task
		err := whilePassing(ctx, func() (err error) {
			if found, err = tasks.Get(whole, child.ID, task.MaxWait, ctx.Done()); err == nil && found.State == task.Succeeded {
				outputs, err = found.Outputs(whole)
			}
			return err
		})
		switch {
		case ctx.Err() != nil:
		case err != nil || found.State == task.Succeeded:
			return outputs, err
		case found.State.Final():
			return found.Outputs(whole)
		}
	}
	// A parent that was only interrupted will be back for the child.
	if interruption := context.Cause(r.job.Context); !infer.HasCode(interruption, infer.Unavailable) {
		_, _ = tasks.Cancel(whole, child.ID) // It may have finished meanwhile.
	}
	return nil, context.Cause(ctx)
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
