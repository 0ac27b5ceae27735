package worker

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
)

// maxStall is how long a stream may go unread while other work waits for its instance.
const maxStall = 5 * time.Second

// watchKey names a request across the mesh.
type watchKey struct{ inbox, requestID string }

// watch links a live job to its caller, who signals when it leaves.
//
// A session, which is a stream or a request of a sequence, must not run twice. Its message is therefore acked
// before it runs, and neither the broker nor the direct lane steps in if either side dies. So both sides send heartbeats, and each gives
// the session up when the other falls silent. The caller's also say how far it has read, which paces a stream.
type watch struct {
	key     watchKey
	version *spec.Version
	// near is set for a caller in this process that came by the direct lane.
	near direct.Caller
	// streams and inSession describe the request, since a generator's differ in that.
	streams, inSession bool
	cancel             context.CancelCauseFunc
	// target is set once the job runs.
	target atomic.Pointer[Target]
	// read counts the responses that the caller has passed on, and moved signals that it has grown.
	read  atomic.Int64
	moved signal
	// readerBusy is the caller's last word on wire.Signal.Busy.
	readerBusy atomic.Bool
	// heard is the caller's last sign of life, in Unix nanoseconds.
	heard atomic.Int64
}

// watch gives a job a context of its own, if its caller can stop it, or if its handler wants to hear when the caller leaves.
func (w *Worker) watch(j *job, v *spec.Version, inbox string) {
	m := j.origin.(*liveMessage) // Only a live job has a caller.
	watches := m.target.WatchesCallers
	if !v.Stoppable() && (watches == nil || !watches()) {
		return
	}
	j.watch = &watch{key: watchKey{inbox, j.ID}, version: v, streams: j.Stream, inSession: v.InSession(&j.Request), moved: newSignal()}
	j.watch.heard.Store(time.Now().UnixNano())
	if m.direct != nil {
		j.watch.near = m.direct.near
	}
	if v.Stoppable() {
		j.Context, j.watch.cancel = context.WithCancelCause(j.Context)
	} else {
		j.Wanted, j.watch.cancel = context.WithCancelCause(context.Background())
	}
	w.mu.Lock()
	w.watches[j.watch.key] = j.watch
	w.mu.Unlock()
	if j.watch.inSession {
		w.sendHeartbeat(j.watch)
	}
}

func (w *Worker) unwatch(j *job) {
	if j.watch == nil {
		return
	}
	j.watch.cancel(nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watches[j.watch.key] == j.watch {
		delete(w.watches, j.watch.key)
	}
}

// callerLeft lets a step of a sequence run to its end, so that it does not leave the state half changed.
func (watch *watch) callerLeft() {
	if watch.streams || watch.version.Sequence == nil {
		watch.cancel(infer.ErrCallerLeft)
	}
}

// stopJob ends a job whose caller has left, if it is running and can be stopped.
func (w *Worker) stopJob(key watchKey) {
	w.mu.Lock()
	watch := w.watches[key]
	w.mu.Unlock()
	if watch != nil {
		watch.callerLeft()
	}
}

func (w *Worker) receiveSignal(msg *nats.Msg) {
	var word wire.Signal
	if json.Unmarshal(msg.Data, &word) == nil {
		w.hear(word)
	}
}

func (w *Worker) hear(word wire.Signal) {
	w.mu.Lock()
	watch := w.watches[watchKey{word.Inbox, word.RequestID}]
	w.mu.Unlock()
	if watch == nil {
		return
	}
	if word.Stop {
		watch.callerLeft()
		return
	}
	watch.heard.Store(time.Now().UnixNano())
	watch.read.Store(int64(word.Read))
	watch.readerBusy.Store(word.Busy)
	watch.moved.notify()
}

// checkWatches is called every wire.KeepAlive.
func (w *Worker) checkWatches() {
	w.mu.Lock()
	watches := slices.Collect(maps.Values(w.watches))
	w.mu.Unlock()
	for _, watch := range watches {
		if !watch.inSession {
			continue
		}
		w.sendHeartbeat(watch)
		if time.Since(time.Unix(0, watch.heard.Load())) > wire.MaxSilence {
			watch.callerLeft()
		}
	}
}

func (w *Worker) sendHeartbeat(watch *watch) {
	frame := wire.Frame{RequestID: watch.key.requestID, Heartbeat: true}
	if watch.near != nil {
		watch.near.Reply(frame)
	} else {
		_ = w.Conn.NATS.Publish(wire.ReplySubject(watch.key.inbox), wire.EncodeFrames(frame))
	}
}

// Interrupt ends the streams that run on a target that is no longer served, and the sequences with the given keys.
func (w *Worker) Interrupt(target *Target, sequences []string, cause error) {
	for _, key := range sequences {
		_ = w.Conn.NATS.Publish(wire.SequenceSubject(w.Model, key), nil) // As a caller ends one.
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, watch := range w.watches {
		if watch.target.Load() == target && watch.streams {
			watch.cancel(cause)
		}
	}
}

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
			} else if time.Since(stalled) >= maxStall && j.holdsUpOthers() {
				j.watch.cancel(infer.Errorf(infer.DeadlineExceeded, "the stream of %v was not read for %v while other requests waited", j.target.Version, maxStall))
			}
		}
	}
	return false
}

// readerHasRoom lets nothing follow a large response until it has been read, since that waits in a bucket or in memory that all models share.
func (j *job) readerHasRoom() bool {
	read := int(j.watch.read.Load())
	return j.frames < read+wire.StreamWindow && read >= j.large
}

// holdsUpOthers reports whether work waits for the job's place. In a pool it does so only when all places are taken.
func (j *job) holdsUpOthers() bool {
	if j.target.Pooled && j.target.Handlers[j.slot.index].Room(infer.Live) > 0 {
		return false
	}
	return j.slot.isWanted(j.Context)
}

// isWanted reports whether work waits that the slot could take.
func (s *slot) isWanted(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, wire.KeepAlive)
	defer cancel()
	return s.sequences.waiting() || slices.ContainsFunc(s.worker.served(), func(t *Target) bool { return s.worker.HasWork(ctx, t.Version) })
}
