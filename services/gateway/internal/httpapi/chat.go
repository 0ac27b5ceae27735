package httpapi

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	// headerIgnored lists the keys of a request that a chat model had no use for.
	headerIgnored = "Jetinfer-Ignored"
	// keepAlive is how long a stream of events stays silent. Proxies commonly close a connection after a minute of that.
	keepAlive = 30 * time.Second
	// maxUnsent bounds the events that are written together.
	maxUnsent = 16 << 10
)

// passedOn is the decoder of a route that an engine may answer, as may any model that fits it.
func passedOn(route openai.Route) foreignDecoder {
	return func(_ http.Header, body []byte) (codec.Foreign, error) { return openai.Decode(route.Path(), body) }
}

// chat serves the routes that generate text. The model always streams if it can, so that no answer is cut while it flows.
func (a *api) chat(w http.ResponseWriter, r *http.Request, b *buffer) error {
	request, unreadable := openai.Decode(r.URL.Path, b.bytes)
	in, err := a.buildForeign(r, b, request, unreadable, nil, ingress.Incoming{Stream: true})
	if err != nil {
		return err
	}
	if ignored := request.Ignored(); len(ignored) > 0 {
		w.Header().Set(headerIgnored, strings.Join(ignored, ", "))
	}
	stream, err := a.Ingress.Serve(in.Request)
	if err != nil {
		return err
	}
	defer stream.Close()
	if !request.Streams() {
		body, err := relayAll(r, in, request.Relay(), stream, nil)
		if err != nil {
			return err
		}
		noteCache(w, in, stream.Cached())
		return a.writeAnswer(w, r, in.Reservation, codec.Answer{Body: body})
	}

	events := newEventWriter(w, in.Request, keepAlive)
	last, err := relayAll(r, in, request.Relay(), stream, events.send)
	if begun := events.stopKeepingAlive(); err != nil && !begun {
		return err // A request that is refused gets an ordinary error, with its status.
	}
	if err != nil {
		last = request.AppendFailure(last, auth.FromContext(r.Context()).Screen(err, a.Log))
	}
	_ = events.send(last) // Nobody is left to tell.
	_ = events.controller.SetWriteDeadline(time.Time{})
	return nil
}

// relayAll passes a model's responses through the relay, and returns what it has not sent. send is nil for a caller who wants one body.
func relayAll(r *http.Request, in decoded, relay openai.Relay, stream *call.Stream, send func(events []byte) error) (unsent []byte, err error) {
	charged, sent := int64(ingress.RequestOverhead), false
	for done := false; !done; {
		reply, err := stream.Next(r.Context())
		if errors.Is(err, io.EOF) {
			return relay.End(unsent, stream.Report())
		}
		if err == nil {
			unsent, done, err = relay.Add(unsent, reply)
		}
		if grown := int64(cap(unsent)+relay.Held()) - charged; err == nil && grown > 0 {
			err, charged = in.Reservation.Borrow(grown), charged+grown
		}
		if err != nil {
			return unsent, err
		}
		// Responses that are already there share a write, but the first never waits.
		if len(unsent) > 0 && (!sent || !stream.Ready() || len(unsent) > maxUnsent) {
			if err := send(unsent); err != nil {
				return nil, err
			}
			unsent, sent = unsent[:0], true
		}
	}
	return relay.End(unsent, nil)
}

// eventWriter writes server-sent events, and a comment whenever there has been none for a while.
// The status goes out with the first of either.
type eventWriter struct {
	w          http.ResponseWriter
	controller *http.ResponseController
	request    ingress.Request
	interval   time.Duration

	mu             sync.Mutex // guards the rest, and the use of w
	timer          *time.Timer
	written        time.Time
	begun, stopped bool
}

func newEventWriter(w http.ResponseWriter, request ingress.Request, interval time.Duration) *eventWriter {
	e := &eventWriter{w: w, controller: http.NewResponseController(w), request: request, interval: interval}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer = time.AfterFunc(interval, e.keepAlive)
	return e
}

func (e *eventWriter) keepAlive() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return
	}
	if time.Since(e.written) >= e.interval {
		_ = e.write([]byte(": waiting\n\n")) // A client that has left ends the request's context.
	}
	e.timer.Reset(e.interval - time.Since(e.written))
}

// stopKeepingAlive must be called before the handler returns. It reports whether the status has been sent.
func (e *eventWriter) stopKeepingAlive() (begun bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopped = true
	e.timer.Stop()
	return e.begun
}

func (e *eventWriter) send(events []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.write(events)
}

func (e *eventWriter) write(events []byte) error {
	if !e.begun {
		e.begun = true
		setEventHeaders(e.w.Header())
	}
	e.written = time.Now()
	_ = e.controller.SetWriteDeadline(eventsDue(e.request)) // The write fails too.
	_, err := e.w.Write(events)
	if cmp.Or(err, e.controller.Flush()) != nil {
		return infer.ErrCallerLeft
	}
	return nil
}
