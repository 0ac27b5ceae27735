package httpapi

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	eventStream = "text/event-stream"
	// writeGrace is the time for the last events of a stream that has run out of its own.
	writeGrace = 5 * time.Second
)

// answerEvents sends each response as a server-sent event. The status waits for
// the first, so that a request that is refused gets an ordinary error.
func (a *api) answerEvents(w http.ResponseWriter, r *http.Request, in decoded) error {
	if in.query.Get("output") != "" {
		return infer.Errorf(infer.InvalidInput, "?output= returns one whole body, and cannot be used with a stream of events")
	}
	stream, err := a.Ingress.Serve(in.Request)
	if err != nil {
		return err
	}
	defer stream.Close()
	reply, err := stream.Next(r.Context())
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	setEventHeaders(w.Header())
	noteCache(w, in, reply.Cached())
	controller := http.NewResponseController(w)
	allowWrite := func() { _ = controller.SetWriteDeadline(eventsDue(in.Request)) }
	defer controller.SetWriteDeadline(time.Time{}) //nolint:errcheck // It fails only when the client has left.
	var event codec.Answer
	charged := int64(ingress.RequestOverhead)
	for err == nil {
		event, err = in.EncodeAnswer(event.Body, reply)
		if err != nil {
			break
		}
		if grown := int64(cap(event.Body)) - charged; grown > 0 {
			err = in.Reservation.Borrow(grown)
			if err != nil {
				break
			}
			charged += grown
		}
		allowWrite()
		_, _ = io.WriteString(w, "data: ") // A failed write shows in Flush.
		_, _ = w.Write(append(event.Body, "\n\n"...))
		if !stream.Ready() && controller.Flush() != nil {
			return nil
		}
		reply, err = stream.Next(r.Context())
	}
	if !errors.Is(err, io.EOF) {
		err = auth.FromContext(r.Context()).Screen(err, a.Log)
	}
	allowWrite()
	_, _ = io.WriteString(w, lastEvent(in.Body.Form, err))
	return nil
}

func setEventHeaders(header http.Header) {
	header.Set("Content-Type", eventStream+"; charset=utf-8")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Accel-Buffering", "no") // Or nginx holds the events back.
}

// eventsDue is the deadline of a write. A reader that has stalled is not waited for much longer than its stream is.
func eventsDue(request ingress.Request) time.Time {
	return infer.Earlier(time.Now().Add(request.Version.Queue.Timeout), request.Deadline).Add(writeGrace)
}

// lastEvent keeps to what Triton's clients expect of generate_stream, where every data line is a response or an error.
func lastEvent(form codec.Form, err error) string {
	if errors.Is(err, io.EOF) {
		if form == codec.Generate {
			return "event: end\n\n"
		}
		return "event: end\ndata: {}\n\n"
	}
	failure, _ := json.Marshal(infer.AsError(err).Shortened()) // Two strings always encode.
	if form == codec.Generate {
		return "data: " + string(failure) + "\n\n"
	}
	return "event: error\ndata: " + string(failure) + "\n\n"
}
