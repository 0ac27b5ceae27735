package task

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// All models share one storage limit, at which NATS refuses every write, a push as much as the result that would let
// a task leave its queue. So tasks stop short of it, by these rules:
//
//   - A tenth of the limit is for pushes, and for the steps of ensemble tasks that are under way.
//   - A model takes a new task only if half as much stays free as it will hold once its tasks have finished. Alone, it
//     thus gets two thirds of the rest. The next model gets two thirds of what that leaves, and so on.
//   - Results can be larger than expected. One that makes its task grow waits unless an eighth as much stays free as
//     its model holds. That is further than the model could go with new tasks, and still leaves room for other models.
//   - The last tenth of what a model may take is closed to a key that has a tenth of its unfinished tasks.
//
// A result that is no larger than its input never waits, since it frees as much as it takes.
const (
	pushShare   = 10
	taskSpare   = 2
	resultSpare = 8
	// crowdedShare is the part of the limit from which the steps of finished ensemble tasks are no longer kept.
	crowdedShare = 4
	// taskOverhead allows for a task's description and announcement.
	taskOverhead = 1 << 10
)

// free is what is left for tasks. It can be negative.
func (c census) free() int64 { return c.limit - c.limit/pushShare - c.used }

// checkTask says whether a model may take one more task, whose request has size bytes.
func (c census) checkTask(model string, size int64) error {
	if !c.known {
		return nil
	}
	if err := c.checkBounds(model, size, keyPart); err != nil {
		return err
	}
	held, left := c.with(model, size)
	before := c.models[model]
	alone := before.queued == 0 && before.bytes() < size
	if left >= held/taskSpare || alone && left >= 0 {
		return nil
	}
	return c.refusal(model)
}

// with returns what a model will hold once its tasks and one more have finished, and what is then left for others.
func (c census) with(model string, size int64) (held, left int64) {
	after := c.models[model].plus(usage{queued: 1, inputs: size})
	left = c.free() - size - after.owed()
	for name, other := range c.models {
		if name != model {
			// Whatever another model is owed, its results stop where checkGrowth says.
			left -= min(other.owed(), max(resultSpare*c.free()-other.bytes(), 0)/(resultSpare+1))
		}
	}
	return after.bytes() + after.owed(), left
}

// nearlyFull reports whether one more task would reach into the last tenth of what checkTask allows a model.
func (c census) nearlyFull(model string, size int64) bool {
	if !c.known {
		return false
	}
	held, left := c.with(model, size)
	tenth := held / (keyPart - 1)
	return left-tenth < (held+tenth)/taskSpare || c.checkBounds(model, size, keyPart-1) != nil
}

// checkGrowth says whether a model's accepted tasks may take that many more bytes.
func (c census) checkGrowth(model string, growth int64) error {
	own, left := c.models[model], c.free()-growth
	first := own.kept < growth
	if !c.known || growth <= taskOverhead || left >= (own.bytes()+growth)/resultSpare || first && left >= 0 {
		return nil
	}
	return c.refusal(model)
}

// crowded counts what queued tasks are owed as taken.
func (c census) crowded() bool {
	taken := c.used
	for _, own := range c.models {
		taken += own.owed()
	}
	return c.known && taken > c.limit/crowdedShare || c.boundsCrowded()
}

func (c census) refusal(model string) error {
	own := c.models[model]
	return infer.Errorf(infer.QueueFull, "the broker's storage is full for model %q, since some is left for other models and for pushes; "+
		"wait until its tasks finish and expire, lower its tasks.keep, or give the broker more%s", model, infer.Details(sizes(own, c)))
}

func sizes(own usage, c census) string {
	mib := func(bytes int64) int64 { return (bytes + int64(spec.MiB)/2) / int64(spec.MiB) }
	return fmt.Sprintf("the model has %d MiB of inputs and %d MiB of results, and expects %d MiB more; %d of the broker's %d MiB are taken",
		mib(own.inputs), mib(own.kept), mib(own.owed()), mib(c.used), mib(c.limit))
}

const (
	reserveBlockSize = 256 << 10
	// reserveTrust is how long a reserve that was whole is taken to be so.
	reserveTrust = 500 * time.Millisecond
)

// reserve keeps a full broker from stalling for ever. A task must write its record
// before it can leave the queue, and a client cannot ask how much storage is left. So
// some is held by filler: accepted tasks may take it, and new ones are refused until it is back.
type reserve struct {
	js jetstream.JetStream

	mu      sync.Mutex // guards wholeAt, and lets one goroutine at a time change the stream
	wholeAt time.Time
}

// fill makes the reserve whole, or fails as the broker does when it is full.
func (r *reserve) fill(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.wholeAt) < reserveTrust {
		return nil
	}
	stream, err := r.js.Stream(ctx, wire.ReserveStream)
	if err != nil {
		return err
	}
	for range wire.ReserveBlocks - int(stream.CachedInfo().State.Msgs) {
		block := make([]byte, min(reserveBlockSize, r.js.Conn().MaxPayload()))
		if _, err := r.js.Publish(ctx, wire.ReserveSubject, block); err != nil {
			return err
		}
	}
	r.wholeAt = time.Now()
	return nil
}

// doubt has the next fill look again.
func (r *reserve) doubt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wholeAt = time.Time{}
}

// spend frees one block, and reports whether there was one.
func (r *reserve) spend(ctx context.Context) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wholeAt = time.Time{}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := r.js.Stream(ctx, wire.ReserveStream)
	if err != nil || stream.CachedInfo().State.Msgs == 0 {
		return false
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(stream.CachedInfo().State.FirstSeq+1)) == nil
}
