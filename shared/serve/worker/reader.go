package worker

import (
	"context"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// maxStall is how long a stream may go unread while other work waits for its instance.
const maxStall = 5 * time.Second

// awaitReader blocks until the caller has room for another response, and reports whether it still wants one.
func (j *job) awaitReader() bool {
	if j.readerHasRoom() {
		return j.Context.Err() == nil
	}
	ticker := time.NewTicker(wire.KeepAlive)
	defer ticker.Stop()
	for stalled := time.Now(); j.Context.Err() == nil; {
		if j.readerHasRoom() {
			return true
		}
		select {
		case <-j.watch.moved:
		case <-j.Context.Done():
		case <-ticker.C:
			if j.watch.readerBusy.Load() {
				stalled = time.Now()
			} else if time.Since(stalled) >= maxStall && j.slot.isWanted(j.Context) {
				j.watch.cancel(infer.Errorf(infer.DeadlineExceeded, "the stream of %v was not read for %v while other requests waited", j.target.Version, maxStall))
			}
		}
	}
	return false
}

// readerHasRoom lets nothing follow a large response until it has been read, since that waits in a bucket that all models share.
func (j *job) readerHasRoom() bool {
	read := int(j.watch.read.Load())
	return j.frames < read+wire.StreamWindow && read >= j.stored
}

// isWanted reports whether work waits that the slot could take.
func (s *slot) isWanted(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, wire.KeepAlive)
	defer cancel()
	return s.sequences.waiting() || slices.ContainsFunc(s.worker.served(), func(t *Target) bool { return s.worker.HasWork(ctx, t.Version) })
}
