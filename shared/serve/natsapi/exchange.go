package natsapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	// headerRoom is left for a reply's headers.
	headerRoom = 1 << 10
	// headerOverhead is what a header takes once it is parsed, beyond its text, which may be four bytes.
	headerOverhead = 128
)

// exchange is one request and its reply.
type exchange struct {
	server      *Server
	msg         *nats.Msg
	reservation *ingress.Reservation
}

// newExchange reserves nothing yet. The caller releases the reservation.
func (s *Server) newExchange(msg *nats.Msg, model string) *exchange {
	// The library's message links to those that waited behind it, and would keep them all in memory.
	alone := &nats.Msg{Subject: msg.Subject, Reply: msg.Reply, Header: msg.Header, Data: msg.Data}
	return &exchange{server: s, msg: alone, reservation: s.node.Ingress.Reserve(model, wire.ClientOf(msg.Reply))}
}

// cost counts headers twice, since the library parses a copy of them.
func cost(msg *nats.Msg) int64 {
	size := ingress.RequestOverhead + 2*msg.Size() - len(msg.Data)
	for _, values := range msg.Header {
		size += headerOverhead * len(values)
	}
	return int64(size)
}

func (x *exchange) header(name string) string { return wire.Header(x.msg.Header, name) }

// client is empty unless the answer goes to a client's inbox. NATS does not tell who has published, but
// only that client can read there, so the answer may hold what is that client's and nothing else.
func (x *exchange) client() string { return wire.ClientOf(x.msg.Reply) }

// mayUseBucket is false for a caller who is no operator, since the bucket's objects have no owners.
func (x *exchange) mayUseBucket() bool {
	return x.client() == "" && !strings.HasPrefix(x.msg.Reply, wire.GuestInboxPrefix) && x.header(wire.HeaderRelayed) == ""
}

// body is the message's own, or the object that it names.
func (x *exchange) body() ([]byte, error) {
	if encoding := x.header("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, infer.Errorf(infer.Unsupported, "Content-Encoding %.40q is not supported over NATS; send the body as it is", encoding)
	}
	budget := x.server.node.Ingress.Budget
	name := x.header(wire.HeaderObject)
	if name == "" {
		return x.msg.Data, budget.CheckSize(int64(len(x.msg.Data)))
	}
	if !x.mayUseBucket() {
		return nil, infer.Errorf(infer.Forbidden, "only an operator can use bucket %s, whose objects have no owners; send large bodies to a gateway", wire.PayloadsBucket)
	}
	if len(name) > wire.MaxNameLength {
		return nil, infer.Errorf(infer.InvalidInput, "the name in %s has %d bytes; the limit is %d", wire.HeaderObject, len(name), wire.MaxNameLength)
	}
	body, err := x.server.objects.GetWhole(x.server.ctx, name, func(size int64) error {
		if err := budget.CheckSize(size); err != nil {
			return err
		}
		return x.reservation.Take(size)
	})
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil, infer.Errorf(infer.InvalidInput, "bucket %s has no object %.200q", wire.PayloadsBucket, name)
	}
	if errors.Is(err, jetstream.ErrDigestMismatch) {
		return nil, infer.Errorf(infer.InvalidInput, "object %.200q in bucket %s does not match its digest", name, wire.PayloadsBucket)
	}
	if err != nil {
		return nil, fmt.Errorf("reading object %.200q: %w", name, err)
	}
	return body, nil
}

// send addresses a message to the caller. A body above the broker's limit goes through the payload bucket.
func (x *exchange) send(msg *nats.Msg) error {
	if size := int64(len(msg.Data)); size > ingress.RequestOverhead { // A task that was accepted must be told so.
		if err := x.reservation.Borrow(size); err != nil {
			return err
		}
		defer x.reservation.Return(size)
	}
	conn, limit := x.server.node.Conn.NATS, x.server.node.Conn.MaxPayload()
	msg.Subject = x.msg.Reply
	if int64(len(msg.Data))+headerRoom <= limit {
		return conn.PublishMsg(msg)
	}
	if !x.mayUseBucket() {
		return infer.Errorf(infer.TooLarge, "the answer has %d bytes, and the broker's limit for a message is %d; ask a gateway", len(msg.Data), limit)
	}
	name := "reply-" + nuid.Next()
	if err := x.server.objects.PutWhole(x.server.ctx, name, msg.Data); err != nil {
		return fmt.Errorf("the answer is too large for a message: %w", err)
	}
	msg.Data = nil
	setHeader(msg, wire.HeaderObject, name)
	return conn.PublishMsg(msg)
}

func setHeader(msg *nats.Msg, name, value string) {
	if msg.Header == nil {
		msg.Header = nats.Header{}
	}
	msg.Header.Set(name, value)
}

func (s *Server) fail(reply string, err error) {
	if wire.ClientOf(reply) != "" {
		err = infer.Screen(err, s.node.Log)
	}
	failure := infer.AsError(err).Shortened()
	body, _ := json.Marshal(failure) // Two strings always encode.
	// The message may quote the caller's text, which must not become a header of its own.
	summary := strconv.QuoteToASCII(fmt.Sprintf("%.300s", failure.Message))
	_ = s.node.Conn.NATS.PublishMsg(&nats.Msg{Subject: reply, Data: body, Header: nats.Header{
		wire.HeaderFinal:      {"true"},
		micro.ErrorHeader:     {summary[1 : len(summary)-1]},
		micro.ErrorCodeHeader: {strconv.Itoa(failure.Code.Status())},
	}})
}
