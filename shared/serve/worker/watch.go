package worker

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// watchKey names a request across the mesh.
type watchKey struct{ inbox, requestID string }

// watch links a live job to its caller, where a caller's leaving or the replica's death must be noticed at once.
type watch struct {
	key     watchKey
	version *spec.Version
	cancel  context.CancelCauseFunc
	// target is set once the job runs.
	target atomic.Pointer[Target]
	// read counts the responses that the caller has passed on, and moved signals that it has grown.
	read  atomic.Int64
	moved chan struct{}
	// readerBusy is the caller's last word on wire.Signal.Busy.
	readerBusy atomic.Bool
	// heard is the caller's last sign of life, in Unix nanoseconds.
	heard atomic.Int64
}

// watch gives a job a context of its own, if its model has a use for that. A plain batch
// has none, since it is soon over and its other requests still want it.
func (w *Worker) watch(j *job, v *spec.Version, inbox string) {
	if !v.RunsOnce() && v.Runtime != spec.RuntimeEnsemble {
		return
	}
	j.watch = &watch{key: watchKey{inbox, j.ID}, version: v, moved: make(chan struct{}, 1)}
	j.watch.heard.Store(time.Now().UnixNano())
	j.Context, j.watch.cancel = context.WithCancelCause(j.Context)
	w.mu.Lock()
	w.watches[j.watch.key] = j.watch
	w.mu.Unlock()
	if v.RunsOnce() {
		w.sendHeartbeat(j.watch.key)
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
	if watch.version.Streaming || watch.version.Sequence == nil {
		watch.cancel(infer.ErrCallerLeft)
	}
}

func (w *Worker) receiveSignal(msg *nats.Msg) {
	var signal wire.Signal
	if json.Unmarshal(msg.Data, &signal) != nil {
		return
	}
	w.mu.Lock()
	watch := w.watches[watchKey{signal.Inbox, signal.RequestID}]
	w.mu.Unlock()
	if watch == nil {
		return
	}
	if signal.Stop {
		watch.callerLeft()
		return
	}
	watch.heard.Store(time.Now().UnixNano())
	watch.read.Store(int64(signal.Read))
	watch.readerBusy.Store(signal.Busy)
	select {
	case watch.moved <- struct{}{}:
	default:
	}
}

// checkWatches is called every wire.KeepAlive, with w.mu held.
func (w *Worker) checkWatches() {
	for key, watch := range w.watches {
		if !watch.version.RunsOnce() {
			continue
		}
		w.sendHeartbeat(key)
		if time.Since(time.Unix(0, watch.heard.Load())) > wire.MaxSilence {
			watch.callerLeft()
		}
	}
}

func (w *Worker) sendHeartbeat(key watchKey) {
	_ = w.Conn.NATS.Publish(wire.ReplySubject(key.inbox), wire.EncodeFrames(wire.Frame{RequestID: key.requestID, Heartbeat: true}))
}
