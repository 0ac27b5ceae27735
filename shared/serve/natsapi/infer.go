package natsapi

import (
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
)

// maxWindow bounds the responses that a caller may ask to have on their way.
const maxWindow = 1024

// decoded is a NATS caller's request, ready for a queue.
type decoded struct {
	version *spec.Version
	// asked is the version that the caller named, or 0.
	asked   int
	body    codec.Call
	request infer.Request
}

// liveCall is a request that has been queued.
type liveCall struct {
	decoded
	x      *exchange
	stream *call.Stream
	// window is how many responses may go unacknowledged, and 0 for any number.
	window int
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
	if c.decoded, err = x.decode(model); err != nil {
		return c, x.server.node.Caller.Refuse(c.version, err)
	}
	if text := x.header(wire.HeaderWindow); text != "" {
		if c.window, err = strconv.Atoi(text); err != nil || c.window < 1 || c.window > maxWindow {
			return c, infer.Errorf(infer.InvalidInput, "%s is %.40q; it must be from 1 to %d", wire.HeaderWindow, text, maxWindow)
		}
	}
	if c.version.Sequence != nil {
		headers := map[string]string{infer.HeaderAdmission: infer.Admission(fingerprint(x.msg), inOrder)}
		maps.Copy(headers, c.request.Headers)
		c.request.Headers = headers
	}
	c.stream, err = x.server.node.Caller.Serve(x.hold, c.version, c.request)
	return c, err
}

func (c liveCall) answer() error {
	defer c.stream.Close()
	if c.version.Streaming {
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
	answer, err := call.EncodeAnswer(nil, c.body, c.version, reply)
	msg := &nats.Msg{Data: answer.Body}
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
	waiting, stopWaiting := context.WithTimeoutCause(ctx, c.version.Queue.Timeout,
		infer.Errorf(infer.DeadlineExceeded, "%d responses of the stream were still not acknowledged after %v", c.window, c.version.Queue.Timeout))
	defer stopWaiting()
	for number := 0; ; number++ {
		msg, err := c.next(ctx)
		if errors.Is(err, io.EOF) {
			return conn.PublishMsg(&nats.Msg{Subject: c.x.msg.Reply, Header: nats.Header{wire.HeaderFinal: {"true"}}})
		}
		if err != nil {
			return err
		}
		if c.window > 0 && number >= c.window {
			if err := c.awaitAcknowledgement(waiting, acknowledged, probeSubject); err != nil {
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
	for {
		select {
		case <-acknowledged:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(wire.KeepAlive):
			_ = c.x.send(&nats.Msg{Reply: probeSubject, Header: nats.Header{wire.HeaderWaiting: {"true"}}}) // Another follows.
		}
	}
}

func (x *exchange) decode(model string) (in decoded, err error) {
	if err := checkHeaders(x.msg.Header); err != nil {
		return in, err
	}
	options := call.Options{TraceParent: x.header(wire.HeaderTraceParent), TraceState: x.header(wire.HeaderTraceState)}
	if options.Timings, err = call.ParseSwitch(infer.HeaderTimings, x.header(infer.HeaderTimings)); err != nil {
		return in, err
	}
	if client := x.client(); client != "" {
		// Anyone can name another's inbox, so this must differ from the name that a key proves, which holds no space.
		options.Owner = "inbox " + client
	}
	if in.asked, err = call.ParseVersion(x.header(wire.HeaderVersion)); err != nil {
		return in, err
	}
	if in.version, err = x.server.node.Catalog.Resolve(x.server.ctx, model, in.asked); err != nil {
		return in, err
	}
	if options.Timeout, err = call.ParseDuration(wire.HeaderTimeout, x.header(wire.HeaderTimeout)); err != nil {
		return in, err
	}
	if options.Parameters, err = infer.ParseParameters([]byte(x.header(wire.HeaderParameters))); err != nil {
		return in, err
	}
	if encoding := x.header("Content-Encoding"); encoding != "" && encoding != "identity" {
		return in, infer.Errorf(infer.Unsupported, "Content-Encoding %.40q is not supported over NATS; send the body as it is", encoding)
	}
	body, err := x.body()
	if err != nil {
		return in, err
	}
	if in.body, err = codec.DecodeMessage(in.version, x.header(wire.HeaderContentType), x.header(wire.HeaderJSONSize), body); err != nil {
		return in, err
	}
	if err = x.hold.Unpacked(len(body), in.body.Inputs); err != nil {
		return in, err
	}
	in.request, err = options.Request(in.body)
	return in, err
}
