package worker

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
)

// directLane is the replica's end of the direct lane, which package direct explains. It puts the requests
// that it accepts in the line of their version (line.go), whether they come from this process or by NATS (remote.go).
type directLane struct {
	worker *Worker
	// token names the replica to callers in other processes, and leave takes it from those in this one.
	token string
	leave func()
	turns turns

	mu    sync.Mutex // guards the rest, and what the lines say it does
	lines []*line
	// held has the requests that were accepted and have not ended.
	held map[watchKey]*directMessage
	// streams counts those of them that are streams and have begun. They would have left a queue, and so count against none of its bounds.
	streams int
	// callers has those in other processes, by inbox.
	callers map[string]farCaller
}

var _ direct.Replica = (*directLane)(nil)

// directMessage is a message with one request that came by the direct lane.
type directMessage struct {
	liveMessage
	request [1]wire.Request
	line    *line
	// near is nil for a caller in another process.
	near      direct.Caller
	arrived   time.Time
	bytes     int64
	withdrawn atomic.Bool
	// turn is its place in the line.
	turn lineTurn
	// streaming means that the lane counts it among its streams. The lane's mu guards it.
	streaming bool
}

// newDirectLane returns a lane that stays empty if the worker has no Process.
func newDirectLane(w *Worker) *directLane {
	d := &directLane{worker: w, token: nuid.Next(), leave: func() {}, held: map[watchKey]*directMessage{}, callers: map[string]farCaller{}}
	d.turns.lane = d
	if w.Process != nil {
		d.leave = w.Process.Add(w.Model, d)
	}
	return d
}

// serve gives each target a line. What waits in the line of one that is no longer served goes to the queue.
// It is not called concurrently.
func (d *directLane) serve(targets []*Target, slots []*slot) {
	var declined []*directMessage
	d.mu.Lock()
	d.lines = slices.DeleteFunc(d.lines, func(l *line) bool {
		if slices.Contains(targets, l.target) {
			return false
		}
		declined = append(declined, l.close()...)
		return true
	})
	for _, target := range targets {
		if v := target.Version; d.worker.Process != nil && target.line.Load() == nil && !v.RunsOnce() && !v.Ordered {
			d.lines = append(d.lines, openLine(d, target, slots[:len(target.Handlers)]))
		}
	}
	d.mu.Unlock()
	declineAll(declined)
}

// find is called with d.mu held, and returns nil for a version that has no line.
func (d *directLane) find(version int) *line {
	for _, l := range d.lines {
		if l.target.Version.Number == version {
			return l
		}
	}
	return nil
}

func (d *directLane) Room(version int) wire.Room {
	d.mu.Lock()
	defer d.mu.Unlock()
	room := wire.Room{Held: int(d.worker.Gauges.Running.Load())}
	if l := d.find(version); l != nil {
		room.Free, room.Held = l.free(), room.Held+len(l.waiting)
	}
	return room
}

func (d *directLane) Take(version int, inbox string, request infer.Request, from direct.Caller) bool {
	p := &directMessage{near: from, arrived: time.Now(), bytes: int64(tensor.DataSize(request.Inputs))}
	p.request[0].Request = request
	p.Inbox, p.Requests, p.worker, p.direct = inbox, p.request[:], d.worker, p
	p.open.Store(1)
	if from == nil {
		p.replySubject = wire.ReplySubject(inbox)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	p.line = d.find(version)
	if p.line == nil || d.held[p.key()] != nil || !p.line.fits(p) {
		return false
	}
	d.worker.unsettled.Add(1)
	d.held[p.key()] = p
	p.line.push(p)
	return true
}

func (d *directLane) Withdraw(inbox, requestID string) {
	key := watchKey{inbox, requestID}
	d.mu.Lock()
	p := d.held[key]
	waited := p != nil && p.line.remove(p)
	d.mu.Unlock()
	switch {
	case waited:
		p.release()
	case p != nil:
		p.withdrawn.Store(true)
		d.worker.stopJob(key)
	}
}

func (d *directLane) Signal(word wire.Signal) { d.worker.hear(word) }

// review is called when a slot begins a run. It finds what still waits another slot, or else declines it if none will be free soon.
func (d *directLane) review() {
	var declined []*directMessage
	d.mu.Lock()
	for _, l := range d.lines {
		switch {
		case len(l.waiting) == 0:
		case l.places() == 0:
			declined = append(declined, l.pop(len(l.waiting))...)
		default:
			l.rouse()
		}
	}
	d.mu.Unlock()
	declineAll(declined)
}

// lasting counts the requests that have been here for longer than wire.KeepAlive.
func (d *directLane) lasting() (count int64) {
	since := time.Now().Add(-wire.KeepAlive)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.held {
		if p.arrived.Before(since) {
			count++
		}
	}
	return count
}

func (p *directMessage) key() watchKey { return watchKey{p.Inbox, p.request[0].ID} }

// settle ends a request that a slot has taken.
func (p *directMessage) settle() {
	if p.unanswered.Load() {
		p.decline()
	} else {
		p.release()
	}
}

// decline has the caller queue the request.
func (p *directMessage) decline() {
	if p.near != nil {
		p.near.Reply(wire.Frame{Declined: true})
	} else {
		p.worker.direct.decline(p.Inbox, p.request[0].ID)
	}
	p.release()
}

func declineAll(messages []*directMessage) {
	for _, p := range messages {
		p.decline()
	}
}

// release forgets a request whose caller has had its reply, or wants none.
func (p *directMessage) release() {
	d := p.worker.direct
	d.mu.Lock()
	delete(d.held, p.key())
	if p.streaming {
		d.streams--
	}
	d.mu.Unlock()
	p.worker.unsettled.Done()
}
