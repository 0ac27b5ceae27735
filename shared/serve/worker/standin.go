package worker

import (
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A replica that has not asked for work within this long, nor within twice its usual run, cannot stand in for
// another: it may be busy for hours. Tasks have no deadline, so they wait longer rather than fail on a broken replica.
const (
	liveAbsence = 5 * time.Second
	taskAbsence = 30 * time.Second
)

// appetite is when a target last had room for work from each lane, in Unix nanoseconds.
type appetite struct{ live, tasks atomic.Int64 }

func (a *appetite) of(lane infer.Lane) *atomic.Int64 {
	if lane == infer.Tasks {
		return &a.tasks
	}
	return &a.live
}

// standsInOn returns the lanes from which the target can be expected to take more work soon.
func (t *Target) standsInOn() (lanes []infer.Lane) {
	absence := func(lane infer.Lane) time.Duration { return time.Since(time.Unix(0, t.appetite.of(lane).Load())) }
	liveRun, taskRun := time.Duration(t.runTime.mean.Load()), time.Duration(t.taskTime.mean.Load())
	if absence(infer.Live) < max(liveAbsence, 2*liveRun) {
		lanes = append(lanes, infer.Live)
	}
	if absence(infer.Tasks) < max(taskAbsence, 2*liveRun, 2*taskRun) {
		lanes = append(lanes, infer.Tasks)
	}
	return lanes
}

// hearPeers subscribes to other replicas' calls for a stand-in, and to their answers to this one's.
func (w *Worker) hearPeers() {
	w.inbox = w.Conn.NATS.NewInbox()
	for _, subject := range []string{wire.StandInSubject(w.Model), w.inbox} {
		sub, err := w.Conn.NATS.Subscribe(subject, w.receiveStandIn)
		if err != nil {
			w.Log.Error("cannot hear from other replicas", "error", err) // Only a closed connection refuses a subscription.
			return
		}
		w.peers = append(w.peers, sub)
	}
}

// consultBreaker is breaker.state, with the asking that this depends on. It never waits for an answer.
func (w *Worker) consultBreaker(target *Target, lane infer.Lane) (probing bool, wait time.Duration) {
	if target.breaker.shouldAsk() {
		w.sendStandIn(wire.StandInSubject(w.Model), wire.StandIn{Version: target.Version.Number, Failing: true})
	}
	return target.breaker.state(lane, w.Log)
}

func (w *Worker) sendStandIn(subject string, word wire.StandIn) {
	body, _ := json.Marshal(word)                          // It always encodes.
	_ = w.Conn.NATS.PublishRequest(subject, w.inbox, body) // The question is repeated.
}

// receiveStandIn takes a call for a stand-in as word that its sender is none, so that two failing replicas do not rest for each other.
func (w *Worker) receiveStandIn(msg *nats.Msg) {
	var word wire.StandIn
	if msg.Reply == w.inbox || json.Unmarshal(msg.Data, &word) != nil {
		return
	}
	for _, target := range w.served() {
		if target.Version.Number != word.Version {
			continue
		}
		target.breaker.hear(msg.Reply, word.Lanes)
		if !word.Failing {
			continue
		}
		answer := wire.StandIn{Version: word.Version}
		if !target.breaker.tripped() {
			answer.Lanes = target.standsInOn()
		}
		w.sendStandIn(msg.Reply, answer)
	}
}
