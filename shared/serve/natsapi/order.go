package natsapi

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// A queue group would scatter one client's requests over many servers, and lose their order. So for a model whose order
// matters, the servers compete for a lease. Its holder, the ordered server, subscribes to the model's subject outside
// the group, and so gets every request, in order.
//
// Some member of the group still gets a copy of each request, and asks the ordered server whether it has that request.
// The member drops its copy unless the answer is no, or nobody holds the lease. Thus a request runs once, and is still
// answered while the lease changes hands.
const (
	renewInterval = wire.LeaseTime / 6
	askTimeout    = time.Second
	// openingTime is how long after a server has opened the group may still ask about requests from before.
	openingTime = 2 * time.Second
	// declined answers a question about a request that the ordered server will not admit.
	declined = "no"
)

// orderQuestion asks the ordered server whether it has a request. It is nil where order does not matter.
func (s *Server) orderQuestion(msg *nats.Msg) *nats.Msg {
	model, live := strings.CutPrefix(msg.Subject, wire.InferPrefix)
	records, _ := s.node.Catalog.Records()
	if active := records[model].Active; !live || active == nil || !active.KeepsOrder() {
		return nil
	}
	return &nats.Msg{Subject: wire.OrderSubject(model), Data: []byte(fingerprint(msg))}
}

// leftToOrderedServer reports whether another subscription has the request. While no
// server holds the lease, the group answers after all, since that beats no answer.
func (s *Server) leftToOrderedServer(question *nats.Msg) bool {
	if question == nil {
		return false
	}
	answer, err := s.node.Conn.NATS.RequestMsg(question, askTimeout)
	if err != nil {
		return !errors.Is(err, nats.ErrNoResponders)
	}
	return string(answer.Data) != declined
}

// orderedServer admits one model's callers in the order of their messages, and answers each in that order.
type orderedServer struct {
	*Server
	model string
	// These are set while it is open.
	requests, questions *nats.Subscription
	verdicts            *verdicts

	// answers has a line for each caller, or for each of a caller's sequences.
	answers ingress.Order[string]

	mu sync.Mutex // guards queued
	// queued closes when the latest request has been queued, or has failed.
	queued chan struct{}
}

// competeForOrder keeps or seeks the model's lease until ctx ends.
func (s *Server) competeForOrder(ctx context.Context, model string) {
	o := &orderedServer{Server: s, model: model}
	var leases jetstream.KeyValue
	var held uint64
	for ctx.Err() == nil {
		var err error
		renewing, cancel := context.WithTimeout(context.Background(), 2*renewInterval)
		if leases == nil {
			leases, err = broker.OpenKeyValue(renewing, s.node.Conn.JS, wire.LeasesBucket())
		}
		if err == nil && held == 0 {
			held, err = leases.Create(renewing, model, nil)
		} else if err == nil {
			held, err = leases.Update(renewing, model, nil, held)
		}
		cancel()
		if err == nil && o.verdicts == nil {
			err = o.open()
		} else if err == nil {
			o.verdicts.expire()
		}
		if err != nil {
			o.shut()
			held = 0
			if !errors.Is(err, jetstream.ErrKeyExists) {
				leases = nil // It is gone when the broker has restarted.
			}
		}
		_ = broker.Sleep(ctx, renewInterval) // The loop's condition sees the end.
	}
	o.shut()
	if held != 0 {
		releasing, cancel := context.WithTimeout(context.Background(), renewInterval)
		defer cancel()
		_ = leases.Delete(releasing, model, jetstream.LastRevision(held)) // Or it expires.
	}
}

// open takes questions first: the other way round, the group would run a request that is also admitted here.
func (o *orderedServer) open() (err error) {
	verdicts, opened := newVerdicts(), time.Now()
	o.verdicts = verdicts
	o.questions, err = o.listen(wire.OrderSubject(o.model), "", func(msg *nats.Msg) {
		answer := func(expected bool) {
			admitted := verdicts.decide(string(msg.Data), byQuestion, expected)
			if admitted {
				_ = msg.Respond(nil)
			} else {
				_ = msg.Respond([]byte(declined))
			}
		}
		if time.Since(opened) > openingTime {
			answer(true)
			return
		}
		// The request may be older than the subscription. If not, it arrived before the question did.
		_ = o.node.Conn.NATS.Barrier(func() { answer(false) }) // It fails only on a closed connection.
	})
	if err != nil {
		return err
	}
	o.requests, err = o.listen(wire.InferPrefix+o.model, "", func(msg *nats.Msg) {
		admitted := answerable(msg) && verdicts.decide(fingerprint(msg), byRequest, true)
		if admitted {
			o.admitInOrder(msg)
		}
	})
	return err
}

// shut leaves new requests to the group, and stays for its questions about those that were admitted here.
func (o *orderedServer) shut() {
	if o.verdicts == nil {
		return
	}
	select {
	case <-o.verdicts.close():
	case <-time.After(askTimeout):
	}
	for _, sub := range []*nats.Subscription{o.requests, o.questions} {
		if sub != nil {
			o.node.Conn.Drain(sub)
		}
	}
	o.requests, o.questions, o.verdicts = nil, nil, nil
}

// admitInOrder queues the request after the one before it, so that replicas work on it while earlier ones are still out.
func (o *orderedServer) admitInOrder(msg *nats.Msg) {
	x := o.newExchange(msg, o.model)
	if err := x.reservation.Take(cost(msg)); err != nil {
		o.refuse(msg.Reply, nil, err) // Out of order: to wait would take the memory that is lacking.
		return
	}
	queued := make(chan struct{})
	o.mu.Lock()
	before := o.queued
	o.queued = queued
	o.mu.Unlock()
	o.busy.Go(func() {
		defer x.reservation.Release()
		if before != nil {
			<-before
		}
		o.serve(x, queued)
	})
}

// serve closes queued once the next request may follow, and answers after the caller's earlier requests.
func (o *orderedServer) serve(x *exchange, queued chan<- struct{}) {
	c, err := x.begin(o.model, true)
	caller := callerOf(x.msg.Reply)
	if err == nil && !c.Version.Ordered {
		// One client's sequences do not wait for each other.
		sequence, _ := c.Sequence()
		caller += " " + sequence.ID
	}
	place := o.answers.Join(caller)
	defer place.Leave()
	close(queued)
	place.Wait(context.Background()) // The request ahead always ends, at the latest when the server abandons it.
	if err == nil {
		err = c.answer()
	}
	if err != nil {
		o.fail(x.msg.Reply, err)
	}
}

// callerOf gives the part of a reply subject that one client's requests share: _INBOX.<client>.<request>.
func callerOf(reply string) string {
	if strings.Count(reply, ".") < 2 {
		return reply
	}
	return reply[:strings.LastIndex(reply, ".")]
}
