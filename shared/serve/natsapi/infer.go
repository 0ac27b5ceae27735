package natsapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// maxWindow bounds the responses that a caller may ask to have on their way.
const maxWindow = 1024

// liveCall is a request that has been queued.
type liveCall struct {
	ingress.Request
	x      *exchange
	stream *call.Stream
	// window is how many responses may go unacknowledged, and 0 for any number.
	window int
	// framed means that the caller expects numbered responses and a final message, even if the model gives just one.
	framed bool
}

func (s *Server) infer(x *exchange, model string) error {
	if s.leftToOrderedServer(s.orderQuestion(x.msg)) {
		return nil
	}
	c, err := x.begin(model, false)
	if err != nil {
		return err
	}
	return c.answer()
}

// begin queues the request. inOrder is set for the process that keeps the model's order.
func (x *exchange) begin(model string, inOrder bool) (c liveCall, err error) {
	c.x = x
	c.Request, err = x.build(model, false)
	if err != nil {
		return c, err
	}
	asked, _ := x.asksForStream() // Build has checked it.
	c.framed = asked || c.Stream
	if text := x.header(wire.HeaderWindow); text != "" {
		c.window, err = strconv.Atoi(text)
		if err != nil || c.window < 1 || c.window > maxWindow {
			err = infer.Errorf(infer.InvalidInput, "%s is %.40q; it must be from 1 to %d", wire.HeaderWindow, text, maxWindow)
			return c, x.server.node.Caller.Refuse(c.Version, err)
		}
	}
	if c.Version.Sequence != nil {
		headers := map[string]string{infer.HeaderAdmission: infer.Admission(fingerprint(x.msg), inOrder)}
		maps.Copy(headers, c.Headers)
		c.Headers = headers
	}
	c.stream, err = x.server.node.Ingress.Serve(c.Request)
	return c, err
}

func (c liveCall) answer() error {
	defer c.stream.Close()
	if c.framed {
		return c.answerStream()
	}
	msg, err := c.next(c.x.server.ctx)
	if err != nil {
		return err
	}
	return c.x.send(msg)
}

func (c liveCall) next(ctx context.Context) (*nats.Msg, error) {
	reply, err := c.stream.Next(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := c.EncodeAnswer(nil, reply)
	msg := &nats.Msg{Data: answer.Body}
	if result := c.CacheResult(reply.Cached()); result != "" {
		setHeader(msg, infer.HeaderCache, string(result))
	}
	if answer.JSONSize > 0 {
		setHeader(msg, wire.HeaderContentType, answer.ContentType())
		setHeader(msg, wire.HeaderJSONSize, strconv.Itoa(answer.JSONSize))
	}
	return msg, err
}

// answerStream sends each response with a reply subject. The caller acknowledges it there, and
// the broker reports there that nobody listens any more.
func (c liveCall) answerStream() error {
	conn := c.x.server.node.Conn.NATS
	ctx, leave := context.WithCancelCause(c.x.server.ctx)
	defer leave(nil)
	acknowledged := make(chan struct{}, maxWindow)
	inbox := conn.NewInbox()
	ackSubject, probeSubject := inbox+".ack", inbox+".probe"
	sub, err := conn.Subscribe(inbox+".*", func(msg *nats.Msg) {
		if broker.NoResponders(msg) {
			leave(infer.ErrCallerLeft)
		} else if msg.Subject == ackSubject {
			select {
			case acknowledged <- struct{}{}:
			default:
			}
		}
	})
	if err != nil {
		return err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	for number := 0; ; number++ {
		msg, err := c.next(ctx)
		if errors.Is(err, io.EOF) {
			return conn.PublishMsg(&nats.Msg{Subject: c.x.msg.Reply, Header: nats.Header{wire.HeaderFinal: {"true"}}})
		}
		if err != nil {
			return err
		}
		if c.window > 0 && number >= c.window {
			if err := c.awaitAcknowledgement(ctx, acknowledged, probeSubject); err != nil {
				return err
			}
		}
		msg.Reply = ackSubject
		setHeader(msg, wire.HeaderFrame, strconv.Itoa(number))
		if err := c.x.send(msg); err != nil {
			return err
		}
	}
}

// awaitAcknowledgement probes the caller meanwhile, since only a message can reveal that it has left.
func (c liveCall) awaitAcknowledgement(ctx context.Context, acknowledged <-chan struct{}, probeSubject string) error {
	began := time.Now()
	limit := time.After(infer.Earlier(began.Add(c.Version.Queue.Timeout), c.Deadline).Sub(began))
	for {
		select {
		case <-limit:
			return infer.Errorf(infer.DeadlineExceeded, "%d responses of the stream were still not acknowledged after %v", c.window, time.Since(began).Round(time.Millisecond))
		case <-acknowledged:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(wire.KeepAlive):
			_ = c.x.send(&nats.Msg{Reply: probeSubject, Header: nats.Header{wire.HeaderWaiting: {"true"}}}) // Another follows.
		}
	}
}

// build passes the message to ingress.
func (x *exchange) build(model string, isTask bool) (ingress.Request, error) {
	if err := checkHeaders(x.msg.Header); err != nil {
		return ingress.Request{}, err
	}
	stream, _ := x.asksForStream() // decode reports a bad value, which then counts for the model.
	incoming := ingress.Incoming{Model: model, Version: x.header(wire.HeaderVersion), Task: isTask, Stream: stream, Reservation: x.reservation}
	ctx := x.server.ctx
	if text := x.header(wire.HeaderKeyPriority); text != "" {
		priority, err := infer.ParsePriority(text)
		if err != nil {
			return ingress.Request{}, err
		}
		ctx = infer.WithAllowance(ctx, infer.Allowance{Priority: &priority})
	}
	return x.server.node.Ingress.Build(ctx, incoming, x.decode)
}

func (x *exchange) asksForStream() (bool, error) {
	return ingress.ParseSwitch(wire.HeaderStream, x.header(wire.HeaderStream))
}

func (x *exchange) decode(v *spec.Version) (ingress.Decoded, error) {
	stream, err := x.asksForStream()
	if err != nil {
		return ingress.Decoded{}, err
	}
	if v.Streaming && !stream && x.header(wire.HeaderStream) != "" {
		return ingress.Decoded{}, infer.Errorf(infer.Unsupported, "%v always streams its responses; send %s: true", v, wire.HeaderStream)
	}
	options, err := x.options()
	if err != nil {
		return ingress.Decoded{}, err
	}
	sent, err := x.body()
	if err != nil {
		return ingress.Decoded{}, err
	}
	body, err := codec.DecodeMessage(v, x.header(wire.HeaderContentType), x.header(wire.HeaderJSONSize), sent)
	return ingress.Decoded{Body: body, Options: options, Reserved: len(sent)}, err
}

func (x *exchange) options() (ingress.Options, error) {
	options := ingress.Options{TraceParent: x.header(wire.HeaderTraceParent), TraceState: x.header(wire.HeaderTraceState)}
	if client := x.client(); client != "" {
		options.Owner = infer.InboxOwner + client
	}
	options.AskedPriority = x.header(infer.HeaderPriority)
	options.Cache = ingress.ParseCacheControl(x.header(ingress.HeaderCacheControl))
	var badTimings, badTimeout, badParameters error
	options.Timings, badTimings = ingress.ParseSwitch(infer.HeaderTimings, x.header(infer.HeaderTimings))
	options.Timeout, badTimeout = ingress.ParseDuration(wire.HeaderTimeout, x.header(wire.HeaderTimeout))
	options.Parameters, badParameters = infer.ParseParameters([]byte(x.header(wire.HeaderParameters)))
	return options, cmp.Or(badTimings, badTimeout, badParameters)
}
