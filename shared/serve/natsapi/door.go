// Package natsapi answers plain NATS clients. Gateways and replicas hold its
// subjects as one queue group, which only admits a request to the model's queue.
package natsapi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// AllModels stands for every model in Open.
const AllModels = ">"

// anyTask stands in for a model as the key of the subscription for results, which every open door can give.
const anyTask = ""

// maxRefusals bounds the refusals that wait to be sent. Each keeps a goroutine and a reply subject, and nothing of the body.
const maxRefusals = 1 << 14

// Door is one process's share of the public subjects.
type Door struct {
	node    *node.Node
	objects *payload.Bucket
	// enqueued is apart from the node's budget, since its messages may wait for hours behind a full queue.
	enqueued *call.Budget
	refusals chan struct{}
	// closing ends when Close is called, and ctx when the requests still open then are abandoned.
	closing      context.Context
	beginClosing context.CancelFunc
	ctx          context.Context
	abandon      context.CancelCauseFunc
	// changed signals that the door has opened or shut for a model.
	changed chan struct{}
	// busy counts subscriptions that may still deliver, requests not yet answered, and duties.
	busy sync.WaitGroup

	mu   sync.Mutex // guards subs
	subs map[string][]*nats.Subscription
}

// handler answers one request. rest is what follows the subject's prefix.
type handler func(x *exchange, rest string) error

// New returns a door that is open for no model yet.
func New(n *node.Node) *Door {
	d := &Door{node: n, objects: payload.NewBucket(n.Conn, wire.CallerPayloadsBucket()), subs: map[string][]*nats.Subscription{}}
	d.ctx, d.abandon = context.WithCancelCause(context.Background())
	d.closing, d.beginClosing = context.WithCancel(context.Background())
	d.changed = make(chan struct{}, 1)
	d.enqueued, d.refusals = call.NewBudget(n.Conn.NATS.MaxPayload(), intakeMemory), make(chan struct{}, maxRefusals)
	d.busy.Go(d.runDuties)
	d.busy.Go(d.runExpiry)
	return d
}

// Open admits callers of a model, or of AllModels. It does nothing if that is so already, or after Close.
func (d *Door) Open(model string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.subs == nil || d.subs[model] != nil {
		return nil
	}
	defer d.signalChange()
	var err error
	if d.subs[anyTask] == nil {
		err = d.subscribe(anyTask, wire.ResultPrefix, ">", d.result)
	}
	return errors.Join(err, d.subscribe(model, wire.InferPrefix, model, d.infer), d.subscribe(model, wire.SubmitPrefix, model, d.submit))
}

func (d *Door) isOpen(model string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.subs[model] != nil || d.subs[AllModels] != nil
}

func (d *Door) signalChange() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *Door) subscribe(model, prefix, rest string, handle handler) error {
	sub, err := d.listen(prefix+rest, wire.DoorGroup, func(msg *nats.Msg) { d.admit(msg, strings.TrimPrefix(msg.Subject, prefix), handle) })
	if err == nil {
		d.subs[model] = append(d.subs[model], sub)
	}
	return err
}

// listen makes a subscription that Close waits for. group may be empty. A handler of callers'
// requests must not wait: those behind it would pile up in the library, outside any budget.
func (d *Door) listen(subject, group string, handle nats.MsgHandler) (*nats.Subscription, error) {
	sub, err := d.node.Conn.NATS.QueueSubscribe(subject, group, handle)
	if err != nil {
		return nil, fmt.Errorf("subscribing to %s: %w", subject, err)
	}
	d.busy.Add(1)
	sub.SetClosedHandler(func(string) { d.busy.Done() })
	return sub, nil
}

func (d *Door) drain(subs []*nats.Subscription) {
	for _, sub := range subs {
		d.node.Conn.Drain(sub)
	}
}

// Shut stops admitting callers of a model. Those already on their way are still answered.
func (d *Door) Shut(model string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shut(model)
}

func (d *Door) shut(model string) {
	d.drain(d.subs[model])
	delete(d.subs, model)
	d.signalChange()
}

// Close shuts the door and waits for the answers it owes, failing those that outlast the drain timeout.
func (d *Door) Close() {
	d.beginClosing()
	d.mu.Lock()
	for model := range d.subs {
		d.shut(model)
	}
	d.subs = nil
	d.mu.Unlock()
	abandon := func() { d.abandon(infer.Errorf(infer.Unavailable, "this jetinfer process is shutting down")) }
	timeout := time.AfterFunc(d.node.DrainTimeout, abandon)
	defer timeout.Stop()
	d.busy.Wait()
	abandon()
}

func (d *Door) admit(msg *nats.Msg, rest string, handle handler) {
	if !answerable(msg) {
		return
	}
	x := d.newExchange(msg, rest)
	if err := x.reserveMessage(); err != nil {
		d.refuse(msg.Reply, d.orderQuestion(msg), err)
		return
	}
	d.busy.Go(func() {
		defer x.release()
		if err := handle(x, rest); err != nil {
			x.fail(err)
		}
	})
}

// refuse fails a request in the background, unless the question shows that it is the ordered door's.
func (d *Door) refuse(reply string, question *nats.Msg, err error) {
	select {
	case d.refusals <- struct{}{}:
	default:
		return // Its caller times out.
	}
	d.busy.Go(func() {
		defer func() { <-d.refusals }()
		if !d.leftToOrderedDoor(question) {
			d.fail(reply, err)
		}
	})
}

// maxReplyLength keeps an answer's control line within the broker's limit, past which it closes the connection for good.
const maxReplyLength = 1024

func answerable(msg *nats.Msg) bool {
	return msg.Reply != "" && len(msg.Reply) <= maxReplyLength && !wire.Reserved(msg.Reply)
}
