package worker

import (
	"container/list"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// maxTurns bounds the turns that a replica remembers. An engine has long since dropped the state of an older one.
	maxTurns = 4096
	// maxSeekers bounds the queries that wait for an answer. The caller of one that is dropped goes on without.
	maxSeekers = 1024
)

// turns remembers the turns of conversations that a replica has run, which package affinity explains. The only record of
// each is a subscription, so the broker is the directory: it finds the replica for any caller, says at once if there is
// none, and forgets with the replica. Where several have run the same turn it picks one at random, which spreads conversations that begin alike.
type turns struct {
	lane    *directLane
	queries chan *nats.Msg
	// answering ends when the worker's work does.
	answering sync.WaitGroup

	mu sync.Mutex // guards the rest
	// recent has the subscriptions, the oldest first. bySubject is nil until the first.
	recent    list.List
	bySubject map[string]*list.Element
	closed    bool
}

// remember is called before any frame of the turn is sent, so the broker knows of it before the next turn can ask.
func (t *turns) remember(key string) {
	w := t.lane.worker
	subject := wire.TurnSubject(w.Model, key)
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.bySubject[subject]; known != nil {
		t.recent.MoveToBack(known)
		return
	}
	if t.closed {
		return
	}
	if t.bySubject == nil {
		t.bySubject, t.queries = map[string]*list.Element{}, make(chan *nats.Msg, maxSeekers)
		t.answering.Go(t.answer)
	}
	sub, err := w.Conn.NATS.ChanQueueSubscribe(subject, wire.TurnGroup, t.queries)
	if err != nil {
		return // Only a closed connection refuses a subscription.
	}
	t.bySubject[subject] = t.recent.PushBack(sub)
	if t.recent.Len() > maxTurns {
		t.drop(t.recent.Front())
	}
}

func (t *turns) answer() {
	for {
		select {
		case <-t.lane.worker.work.Done():
			return
		case msg := <-t.queries:
			room := t.lane.grant(msg.Data)
			if room.Free == 0 {
				t.forget(msg.Subject) // The conversation moves. One whose caller gives it a lasting key must not be found in both places.
			}
		}
	}
}

func (t *turns) forget(subject string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.bySubject[subject]; known != nil {
		t.drop(known)
	}
}

// drop is called with t.mu held.
func (t *turns) drop(turn *list.Element) {
	sub := t.recent.Remove(turn).(*nats.Subscription)
	delete(t.bySubject, sub.Subject)
	_ = sub.Unsubscribe()
}

// close is called once the worker's work has ended.
func (t *turns) close() {
	t.mu.Lock()
	t.closed = true
	for t.recent.Len() > 0 {
		t.drop(t.recent.Front())
	}
	t.mu.Unlock()
	t.answering.Wait()
}
