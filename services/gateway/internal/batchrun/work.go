package batchrun

import (
	"context"
	"iter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

const (
	// linger gathers the lines of one commit, which costs the broker two syncs.
	linger = 20 * time.Millisecond
	// roomInterval is how often a batch that begins lines looks at the storage.
	roomInterval = 250 * time.Millisecond
)

// flow has a batch's lines on their way. Each passes through these steps, of which the commits make it safe to stop anywhere:
//
//  1. feed reads it from the file, once it has a place in the model's window.
//  2. A commit lists it as open. Only then may it have a task, so whoever cancels the batch knows of all tasks.
//  3. A goroutine of its own submits the task, under an id that follows from the line, and waits for its end.
//  4. A commit stores its answer and takes it off the list.
//  5. Its task is discarded, and its place freed.
type flow struct {
	*run
	share *share
	group *errgroup.Group
	// The first two hold no more than the window does. waiting has each change of batches.Batch.Waiting.
	placed, finished chan *line
	waiting          chan string
}

// work returns once all lines are answered or there is an obstacle, with all that it has done committed.
func (r *run) work(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f := &flow{
		run: r, share: r.window(r.batch.Target).share(r.batch.Owner),
		placed: make(chan *line, widest), finished: make(chan *line, widest), waiting: make(chan string),
	}
	defer f.share.close()
	f.group, ctx = errgroup.WithContext(ctx)
	lines, waited := r.unanswered(ctx), r.batch.Waiting
	f.group.Go(func() error { return f.feed(ctx, lines, waited) })
	err := f.commitAll(ctx)
	if ctx.Err() != nil && err != nil {
		err = context.Cause(ctx)
	}
	stop()
	_ = f.group.Wait() // Its first error was the cause above, or came too late to matter.
	return err
}

func (f *flow) feed(ctx context.Context, lines iter.Seq2[*line, error], waited string) error {
	var checked time.Time
	for l, err := range lines {
		if err != nil {
			return err
		}
		if l.begun {
			f.share.force(len(l.body))
			f.placed <- l
			continue
		}
		if time.Since(checked) > roomInterval {
			if err := f.awaitRoom(ctx, waited); err != nil {
				return err
			}
			checked, waited = time.Now(), ""
		}
		if err := f.share.take(ctx, len(l.body)); err != nil {
			return err
		}
		f.placed <- l
	}
	return nil
}

// awaitRoom waits until the outputs may grow, and has the record say why meanwhile. said is what that says now.
func (f *flow) awaitRoom(ctx context.Context, said string) error {
	for {
		err, reason := f.Store.CheckOutputRoom(ctx, f.batch.Owner), ""
		if infer.HasCode(err, infer.QueueFull) {
			reason = infer.AsError(err).ForClient().Message
		} else if err != nil {
			return err
		}
		if (reason == "") != (said == "") {
			said = reason
			select {
			case f.waiting <- reason:
			case <-ctx.Done():
			}
		}
		if reason == "" {
			return nil
		}
		if err := broker.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}

func (f *flow) commitAll(ctx context.Context) (err error) {
	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	expired := time.After(time.Until(f.batch.ExpiresAt))
	for err == nil && f.batch.Unanswered() > 0 && f.obstacle() == nil {
		select {
		case l := <-f.placed:
			err = f.commit(ctx, []*line{l}, nil)
		case l := <-f.finished:
			err = f.commit(ctx, nil, []*line{l})
		case f.batch.Waiting = <-f.waiting:
			if f.batch.Waiting != "" {
				f.Log.Warn("a batch waits for room", "batch", f.batch.ID, "reason", f.batch.Waiting)
			}
			err = f.claim.Commit(ctx)
		case <-f.told:
			err = f.claim.Refresh(ctx)
		case <-recheck.C:
			err = f.claim.Refresh(ctx)
		case <-expired:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return err
}

// commit takes the lines given, and those that follow them closely, one step further.
func (f *flow) commit(ctx context.Context, placed, finished []*line) error {
	if err := broker.Sleep(ctx, linger); err != nil {
		return err
	}
	for range len(f.placed) {
		placed = append(placed, <-f.placed)
	}
	for range len(f.finished) {
		finished = append(finished, <-f.finished)
	}
	for _, l := range placed {
		if !l.begun {
			f.batch.Open, f.batch.Next = append(f.batch.Open, l.index), l.index+1
		}
	}
	for _, l := range finished {
		if err := f.answer(ctx, l); err != nil {
			return err
		}
	}
	if err := f.claim.Commit(ctx); err != nil {
		return err
	}
	for _, l := range placed {
		f.group.Go(func() error {
			err := f.follow(ctx, l)
			if err == nil {
				f.finished <- l
			}
			return err
		})
	}
	for _, l := range finished {
		f.group.Go(func() error {
			if l.task.ID != "" {
				l.task.Discard(context.WithoutCancel(ctx))
			}
			f.share.giveBack(len(l.body))
			return nil
		})
	}
	return nil
}
