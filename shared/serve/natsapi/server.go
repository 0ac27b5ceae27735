// Package natsapi answers plain NATS clients. Gateways and replicas subscribe to its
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
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// AllModels stands for every model in Open.
const AllModels = ">"

// anyTask stands in for a model as the key of the subscription for results, which every open server can give.
const anyTask = ""

// maxRefusals bounds the refusals that wait to be sent. Each keeps a goroutine and a reply subject, and nothing of the body.
const maxRefusals = 1 << 14

// Server is one process's share of the public subjects.
type Server struct {
	node    *node.Node
	objects *payload.Bucket
	// enqueued is apart from the node's budget, since its messages may wait for hours behind a full queue.
	enqueued *ingress.Budget
	refusals chan struct{}
	// closing ends when Close is called, and ctx when the requests still open then are abandoned.
	closing      context.Context
	beginClosing context.CancelFunc
	ctx          context.Context
	abandon      context.CancelCauseFunc
	// changed signals that the server has opened or shut for a model.
	changed chan struct{}
	// busy counts subscriptions that may still deliver, requests not yet answered, and duties.
	busy sync.WaitGroup

	mu   sync.Mutex // guards subs
	subs map[string][]*nats.Subscription
}

// handler answers one request. rest is what follows the subject's prefix.
type handler func(x *exchange, rest string) error

// New returns a server that is open for no model yet.
func New(n *node.Node) *Server {
	s := &Server{node: n, objects: payload.NewBucket(n.Conn, wire.CallerPayloadsBucket()), subs: map[string][]*nats.Subscription{}}
	s.ctx, s.abandon = context.WithCancelCause(context.Background())
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	s.changed = make(chan struct{}, 1)
	s.enqueued, s.refusals = ingress.NewBudget(n.Conn.NATS.MaxPayload(), intakeMemory), make(chan struct{}, maxRefusals)
	s.busy.Go(s.runDuties)
	s.busy.Go(s.runExpiry)
	return s
}

// Open admits callers of a model, or of AllModels. It does nothing if that is so already, or after Close.
func (s *Server) Open(model string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subs == nil || s.subs[model] != nil {
		return nil
	}
	defer s.signalChange()
	var err error
	if s.subs[anyTask] == nil {
		err = s.subscribe(anyTask, wire.ResultPrefix, ">", s.result)
	}
	return errors.Join(err, s.subscribe(model, wire.InferPrefix, model, s.infer), s.subscribe(model, wire.SubmitPrefix, model, s.submit))
}

func (s *Server) isOpen(model string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subs[model] != nil || s.subs[AllModels] != nil
}

func (s *Server) signalChange() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *Server) subscribe(model, prefix, rest string, handle handler) error {
	sub, err := s.listen(prefix+rest, wire.APIGroup, func(msg *nats.Msg) { s.admit(msg, strings.TrimPrefix(msg.Subject, prefix), handle) })
	if err == nil {
		s.subs[model] = append(s.subs[model], sub)
	}
	return err
}

// listen makes a subscription that Close waits for. group may be empty. A handler of callers'
// requests must not wait: those behind it would accumulate in the library, outside any budget.
func (s *Server) listen(subject, group string, handle nats.MsgHandler) (*nats.Subscription, error) {
	sub, err := s.node.Conn.NATS.QueueSubscribe(subject, group, handle)
	if err != nil {
		return nil, fmt.Errorf("subscribing to %s: %w", subject, err)
	}
	s.busy.Add(1)
	sub.SetClosedHandler(func(string) { s.busy.Done() })
	return sub, nil
}

// Shut stops admitting callers of a model. Those already on their way are still answered.
func (s *Server) Shut(model string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shut(model)
}

func (s *Server) shut(model string) {
	for _, sub := range s.subs[model] {
		s.node.Conn.Drain(sub)
	}
	delete(s.subs, model)
	s.signalChange()
}

// Close shuts the server and waits for the answers it owes, failing those that outlast the drain timeout.
func (s *Server) Close() {
	s.beginClosing()
	s.mu.Lock()
	for model := range s.subs {
		s.shut(model)
	}
	s.subs = nil
	s.mu.Unlock()
	abandon := func() { s.abandon(infer.Errorf(infer.Unavailable, "this jetinfer process is shutting down")) }
	timeout := time.AfterFunc(s.node.DrainTimeout, abandon)
	defer timeout.Stop()
	s.busy.Wait()
	abandon()
}

func (s *Server) admit(msg *nats.Msg, rest string, handle handler) {
	if !answerable(msg) {
		return
	}
	x := s.newExchange(msg, rest)
	if err := x.reservation.Take(cost(msg)); err != nil {
		s.refuse(msg.Reply, s.orderQuestion(msg), err)
		return
	}
	s.busy.Go(func() {
		defer x.reservation.Release()
		if err := handle(x, rest); err != nil {
			s.fail(x.msg.Reply, err)
		}
	})
}

// refuse fails a request in the background, unless the question shows that it is the ordered server's.
func (s *Server) refuse(reply string, question *nats.Msg, err error) {
	select {
	case s.refusals <- struct{}{}:
	default:
		return // Its caller times out.
	}
	s.busy.Go(func() {
		defer func() { <-s.refusals }()
		if !s.leftToOrderedServer(question) {
			s.fail(reply, err)
		}
	})
}

// maxReplyLength keeps an answer's control line within the broker's limit, past which it closes the connection for good.
const maxReplyLength = 1024

func answerable(msg *nats.Msg) bool {
	return msg.Reply != "" && len(msg.Reply) <= maxReplyLength && !wire.Reserved(msg.Reply)
}
