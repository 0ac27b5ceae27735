// Package batchrun turns the lines of batches into tasks, and their results into output files.
//
// One gateway at a time runs all batches, so that it alone decides how much of a model's queue they take (window.go).
// A lease says which. The lease only spares work: what keeps two gateways from answering a line twice is each batch's claim.
// Any failure ends a batch's run, and the next run goes on from the stored record, just as after a crash (run.go).
package batchrun

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// retryPause follows a failure, or a refusal that time may heal.
	retryPause = time.Second
	// recheckInterval covers an announcement that was lost, while batches run.
	recheckInterval = 5 * time.Second
	renewInterval   = wire.LeaseTime / 6
	// maxValidating bounds the input files that are checked at once.
	maxValidating = 2
)

// API is what the requests and answers of a batch's endpoint mean. Its errors are those that a live caller would get.
type API interface {
	// Target is the mesh's name for the model that a batch's lines name, if that can answer them.
	Target(ctx context.Context, order batches.Order, model string) (string, error)
	// Submit calls submit with the task for a line's body.
	Submit(ctx context.Context, order batches.Order, target string, body []byte, submit func(task.Submission) error) error
	// Answer is the body of the response to a line whose task has finished.
	Answer(ctx context.Context, order batches.Order, body []byte, finished task.Task) ([]byte, error)
	// Refusal is the response to a line that has failed.
	Refusal(order batches.Order, reason error) (status int, body any)
	// Capacity is how many tasks a model may have unfinished, and how many requests its replicas work on at once.
	Capacity(ctx context.Context, target string) (maxQueued int64, atOnce int)
}

// Runner is one gateway's part in running batches.
type Runner struct {
	Conn  *broker.Conn
	Store *batches.Store
	Tasks *task.Store
	API   API
	Log   *slog.Logger

	// changed is signalled by every announcement. running maps a batch's id to the channel that tells its run of one.
	changed chan struct{}
	running sync.Map
	sweptAt time.Time
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run takes part until ctx ends. While no file or batch is stored, it only waits for word of one.
func (r *Runner) Run(ctx context.Context) error {
	r.changed = make(chan struct{}, 1)
	sub, err := r.Conn.NATS.Subscribe(wire.BatchesChangedSubject, func(msg *nats.Msg) {
		if run, ok := r.running.Load(string(msg.Data)); ok {
			signal(run.(chan struct{}))
		} else {
			signal(r.changed)
		}
	})
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	for ctx.Err() == nil {
		reconnected := r.Conn.Reconnected()
		pause, err := r.look(ctx)
		if err != nil {
			r.Log.Debug("cannot look after the batches", "error", err)
			pause = retryPause
		}
		var due <-chan time.Time
		if pause > 0 {
			due = time.After(pause)
		}
		select {
		case <-due:
		case <-r.changed:
		case <-reconnected:
		case <-ctx.Done():
		}
	}
	return nil
}

// look does what is due, and says when to look again. 0 means only after an announcement.
func (r *Runner) look(ctx context.Context) (pause time.Duration, err error) {
	if empty, err := r.Store.Empty(ctx); empty || err != nil {
		return 0, err
	}
	ids, err := r.unfinished(ctx)
	if len(ids) == 0 || err != nil {
		return batches.SweepInterval, err
	}
	return retryPause, r.withLease(ctx, r.lead)
}

// unfinished also sweeps, if that is due.
func (r *Runner) unfinished(ctx context.Context) ([]string, error) {
	if time.Since(r.sweptAt) >= batches.SweepInterval {
		r.sweptAt = time.Now()
		if err := r.Store.Sweep(ctx, r.sweptAt); err != nil && ctx.Err() == nil {
			r.Log.Warn("cannot delete expired files", "error", err)
		}
	}
	return r.Store.Unfinished(ctx)
}

// withLease calls lead unless another gateway has the lease. Its context ends when the lease is lost.
func (r *Runner) withLease(ctx context.Context, lead func(context.Context)) error {
	leases, err := broker.OpenKeyValue(ctx, r.Conn.JS, wire.LeasesBucket())
	if err != nil {
		return err
	}
	revision, err := leases.Create(ctx, wire.BatchesLease, nil)
	if errors.Is(err, jetstream.ErrKeyExists) {
		return nil
	}
	if err != nil {
		return err
	}
	leading, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		defer stop()
		for err == nil && broker.Sleep(leading, renewInterval) == nil {
			err = r.Conn.Exchange(context.WithoutCancel(ctx), "KV_"+leases.Bucket(), wire.LeaseTime, func(ctx context.Context) (err error) {
				revision, err = leases.Update(ctx, wire.BatchesLease, nil, revision)
				return err
			})
		}
	})
	lead(leading)
	stop()
	renewing.Wait()
	if err == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewInterval)
		defer cancel()
		_ = leases.Delete(ctx, wire.BatchesLease, jetstream.LastRevision(revision)) // Otherwise it lapses.
	}
	return err
}

// lead runs every unfinished batch, until there has been none for a while or ctx ends.
func (r *Runner) lead(ctx context.Context) {
	shared := &term{Runner: r, validating: make(turn, maxValidating)}
	var runs sync.WaitGroup
	defer runs.Wait()
	for idle := false; ctx.Err() == nil; {
		ids, err := r.unfinished(ctx)
		if len(ids) == 0 && err == nil && idle {
			return
		}
		idle = len(ids) == 0
		for _, id := range ids {
			told := make(chan struct{}, 1)
			if _, runsAlready := r.running.LoadOrStore(id, told); !runsAlready {
				runs.Go(func() {
					defer r.running.Delete(id)
					shared.persist(ctx, id, told)
				})
			}
		}
		select {
		case <-r.changed:
		case <-time.After(recheckInterval):
		case <-ctx.Done():
		}
	}
}

// term is what the runs of one gateway share while it has the lease.
type term struct {
	*Runner
	validating turn
	// windows has a *window for each model.
	windows sync.Map
}

// persist runs a batch until it has ended, or ctx has.
func (t *term) persist(ctx context.Context, id string, told <-chan struct{}) {
	for pause := retryPause; ; pause = min(2*pause, recheckInterval) {
		claim, err := t.Store.Claim(ctx, id)
		if infer.HasCode(err, infer.NotFound) {
			return
		}
		if err == nil {
			err = (&run{term: t, claim: claim, batch: claim.Batch, told: told}).finish(ctx)
		}
		if err == nil || ctx.Err() != nil || errors.Is(err, batches.ErrTakenOver) {
			return // If it is still unfinished and the lease still here, lead finds it again.
		}
		t.Log.Warn("a batch was interrupted, and will go on", "batch", id, "error", err)
		if broker.Sleep(ctx, pause) != nil {
			return
		}
	}
}
