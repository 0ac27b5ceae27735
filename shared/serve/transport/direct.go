package transport

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/coalesce"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
)

// Direct is the caller's end of the direct lane, which package direct explains. It is the
// Transport that sends a request straight to a replica with room, and otherwise to a Queue.
type Direct struct {
	queue   *Queue
	conn    *broker.Conn
	process *direct.Process
	// outbox gathers the small requests for a replica that has others already.
	outbox *coalesce.Buffer[*link, *passage]

	inbox, replySubject, grantSubject string
	sub                               *nats.Subscription
	lastID                            atomic.Uint64
	started                           time.Time
	stop                              context.CancelFunc
	tending                           sync.WaitGroup

	mu sync.Mutex // guards the maps, and the routes and links in them
	// routes has the versions that were called lately.
	routes map[spec.VersionKey]*route
	// abroad has the requests that replicas in other processes have not answered yet.
	abroad map[string]*passage
	// seeking has the turns of conversations that wait to hear which replica ran the one before.
	seeking map[string]*passage
}

// NewDirect subscribes to an inbox of its own. It must be closed before the queue is.
func NewDirect(queue *Queue, process *direct.Process) (*Direct, error) {
	d := &Direct{
		queue: queue, conn: queue.conn, process: process, inbox: nuid.Next(), started: time.Now(),
		routes: map[spec.VersionKey]*route{}, abroad: map[string]*passage{}, seeking: map[string]*passage{},
	}
	d.replySubject, d.grantSubject = wire.ReplySubject(d.inbox), wire.GrantSubject(d.inbox)
	d.outbox = coalesce.New(d.sendBundles)
	var err error
	d.sub, err = d.conn.NATS.Subscribe(wire.InboxPrefix(d.inbox)+"*", d.receive)
	if err == nil {
		err = d.sub.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, maxUnreadReplies)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribing to direct replies: %w", err)
	}
	var ctx context.Context
	ctx, d.stop = context.WithCancel(context.Background())
	d.tending.Go(func() {
		for broker.Sleep(ctx, wire.RoomInterval) == nil {
			d.tend()
		}
	})
	return d, nil
}

// Close ends the background work. The deliveries must have been closed before.
func (d *Direct) Close() {
	d.stop()
	_ = d.sub.Unsubscribe()
	d.tending.Wait()
	d.outbox.Wait()
}

// Send tries one replica at most. What that declines is better left to the queue, from which any idle replica takes it.
func (d *Direct) Send(request *Request, to Receiver) Delivery {
	if request.Again || request.Version.RunsOnce() || request.Version.Ordered {
		return d.queue.Send(request, to)
	}
	p := &passage{Request: request, direct: d, to: to, id: strconv.FormatUint(d.lastID.Add(1), 36)}
	p.mu.Lock()
	defer p.mu.Unlock()
	underWay := p.awaitGrants() || p.seek() || p.depart(preference{})
	if !underWay {
		return d.queue.Send(request, to)
	}
	return p
}

// nearest returns the replica of this process that has room for a version, if one has.
func (d *Direct) nearest(v *spec.Version) (direct.Replica, wire.Room) {
	for _, replica := range d.process.Replicas(v.Model) {
		if room := replica.Room(v.Number); room.Free > 0 {
			return replica, room
		}
	}
	return nil, wire.Room{}
}

// sendBundles publishes the requests that the outbox has coalesced for one replica.
func (d *Direct) sendBundles(l *link, passages []*passage) {
	maxSize := min(payload.Room(d.conn), wire.MaxBundleSize)
	for len(passages) > 0 {
		n := 1
		for size := passages[0].size; n < min(len(passages), wire.MaxRequests) && size+passages[n].size <= maxSize; n++ {
			size += passages[n].size
		}
		bundle := passages[:n]
		err := d.send(l, bundle...)
		if err != nil {
			d.recall(func(p *passage) bool { return slices.Contains(bundle, p) })
		}
		passages = passages[n:]
	}
}

// send publishes requests in one message. It is where their inputs leave the process.
func (d *Direct) send(l *link, passages ...*passage) error {
	envelope := wire.Envelope{Inbox: d.inbox, Requests: make([]wire.Request, len(passages))}
	for i, p := range passages {
		request := wire.Request{Request: p.named()}
		if p.shared {
			if err := d.share(&request); err != nil {
				return err
			}
		}
		envelope.Requests[i] = request
	}
	return d.conn.Send(l.subject, l.bounceSubject, envelope.EncodeIn)
}

func (d *Direct) receive(msg *nats.Msg) {
	switch {
	case msg.Subject == d.replySubject:
		d.receiveFrames(msg.Data)
	case msg.Subject == d.grantSubject:
		d.receiveGrant(msg.Data)
	case broker.NoResponders(msg):
		if id, sought := strings.CutPrefix(msg.Subject, wire.InboxPrefix(d.inbox)+seekBounce); sought {
			d.endSeek(id, preference{})
		} else {
			d.abandon(func(l *link) bool { return l.bounceSubject == msg.Subject })
		}
	}
}

func (d *Direct) receiveFrames(body []byte) {
	frames, err := wire.DecodeFrames(body)
	if err != nil {
		d.queue.log.Warn("ignoring a reply", "error", err)
		return
	}
	for _, frame := range frames {
		var p *passage
		if frame.Final || frame.Declined {
			p = d.land(frame.RequestID, &frame.Room)
		} else {
			p = d.begin(frame.RequestID)
		}
		if p != nil {
			p.Reply(frame)
		} else {
			d.withPayload(frame).Discard()
		}
	}
}

// publish sends a word that may be lost.
func (d *Direct) publish(subject string, word any) {
	if body, err := json.Marshal(word); err == nil && !d.conn.Cut() {
		_ = d.conn.NATS.Publish(subject, body)
	}
}
