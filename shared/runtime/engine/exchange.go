package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

const (
	// exitWait is how long after its connections break a dying engine is expected to have ended.
	exitWait = time.Second
	// maxOpening bounds the events that wait for the first token.
	maxOpening = 16
)

var errSilent = errors.New("the engine is silent")

// exchange is one request in the engine.
type exchange struct {
	*instance
	request *request
	engine  *process
	take    func(data []byte, event openai.EngineEvent) error
	// alarm runs only while the engine is waited for, and not while a reader is behind.
	alarm    *time.Timer
	patience time.Duration
	// opening has the events before the model's first token. While the caller has seen nothing, another replica can still take over.
	opening []heldEvent
	begun   bool
	ended   bool
	result  result
}

type heldEvent struct {
	data  []byte
	event openai.EngineEvent
}

// exchange sends a request, and gives each event to take. It returns no error only if the answer is whole, and then the
// reason and the counts. When ctx ends the connection closes, which frees the engine's slot. A patience of 0 has no limit.
func (i *instance) exchange(ctx context.Context, r *request, patience time.Duration, take func([]byte, openai.EngineEvent) error) (result, error) {
	select {
	case i.places <- struct{}{}:
		defer func() { <-i.places }()
	case <-ctx.Done():
		return result{}, context.Cause(ctx)
	}
	engine, err := i.acquire(ctx)
	if err != nil {
		return result{}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	x := &exchange{instance: i, request: r, engine: engine, take: take, patience: cmp.Or(patience, math.MaxInt64)}
	x.alarm = time.AfterFunc(x.patience, func() { cancel(errSilent) })
	defer x.alarm.Stop()
	err = x.run(ctx)
	_, coded := errors.AsType[*infer.Error](err)
	switch {
	case err == nil || coded:
	case errors.Is(context.Cause(ctx), errSilent):
		err = x.hung()
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	default:
		err = x.brokeOff(err)
	}
	return x.result, err
}

// run gives an error without a code if the connection has failed.
func (x *exchange) run(ctx context.Context) error {
	body, err := x.request.encode(x.engine.model)
	if err != nil {
		return err
	}
	response, err := x.engine.send(ctx, x.request.route.Path(), body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode != http.StatusOK:
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxSmallAnswer)) // The status says enough.
		return x.refusal(response.StatusCode, reason)
	case strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"):
		err = x.readEvents(response.Body)
	default:
		err = x.readWhole(response.Body)
	}
	if err == nil && !x.ended {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (x *exchange) readEvents(body io.Reader) error {
	for events := openai.NewEventReader(body); ; {
		data, err := events.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case string(data) == openai.StreamDone:
			// Responses and Messages have an end of their own.
			x.ended = x.ended || x.request.route == openai.Chat || x.request.route == openai.Completions
			return x.release()
		}
		if err := x.receive(data); err != nil {
			return err
		}
	}
}

// readWhole is for a route that does not stream, and for a server that cannot.
func (x *exchange) readWhole(body io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(body, openai.MaxEngineAnswer+1))
	switch route := x.request.route; {
	case err != nil:
		return err
	case len(data) > openai.MaxEngineAnswer:
		return openai.ErrAnswerTooLarge
	case route == openai.Responses || route == openai.Messages:
		return infer.Errorf(infer.ModelFailed, "the engine of %v did not stream its answer on %s", x.version, route.Path())
	}
	if err := x.request.checkDimensions(data); err != nil {
		return err
	}
	for _, event := range asEvents(x.request.route, data) {
		if err := x.receive(event); err != nil {
			return err
		}
	}
	x.ended = true
	return x.release()
}

// asEvents makes the chunks of a whole answer, each on one line. What is not JSON stays as it is, to be refused.
func asEvents(route openai.Route, answer []byte) [][]byte {
	var fields map[string]json.RawMessage
	var choices []map[string]any
	if route.Streams() && json.Unmarshal(answer, &fields) == nil && json.Unmarshal(fields["choices"], &choices) == nil {
		for _, choice := range choices {
			message, ok := choice["message"].(map[string]any)
			if !ok {
				continue
			}
			calls, _ := message["tool_calls"].([]any)
			for index, call := range calls {
				if call, ok := call.(map[string]any); ok {
					call["index"] = index
				}
			}
			choice["delta"], fields["object"] = message, raw("chat.completion.chunk")
			delete(choice, "message")
		}
		usage := fields["usage"]
		delete(fields, "usage")
		fields["choices"] = raw(choices)
		events := [][]byte{raw(fields)}
		if usage != nil {
			fields["choices"], fields["usage"] = json.RawMessage("[]"), usage
			events = append(events, raw(fields))
		}
		return events
	}
	var line bytes.Buffer
	if json.Compact(&line, answer) != nil {
		return [][]byte{answer}
	}
	return [][]byte{line.Bytes()}
}

func (x *exchange) receive(data []byte) error {
	x.alarm.Stop()
	defer x.alarm.Reset(x.patience)
	x.engine.progressed.Store(time.Now().UnixNano())
	event, err := openai.ReadEvent(x.request.route, data)
	if err != nil {
		return err
	}
	if event.ErrorStatus != 0 {
		return x.refusal(event.ErrorStatus, data)
	}
	if event.Model != "" && event.Model != x.version.Model {
		data = renamed(data, event.Model, x.version.Model)
	}
	if x.request.cutter != nil {
		data = x.request.cutter.cut(x.request.route, data, &event)
	}
	r := &x.result
	r.finishReason, x.ended = cmp.Or(r.finishReason, event.FinishReason), x.ended || event.Ends
	r.usage = infer.Usage{InputTokens: max(event.Usage.InputTokens, r.usage.InputTokens), OutputTokens: max(event.Usage.OutputTokens, r.usage.OutputTokens)}
	if !x.begun && event.Opening && len(x.opening) < maxOpening {
		x.opening = append(x.opening, heldEvent{data, event})
		return nil
	}
	if err := x.release(); err != nil {
		return err
	}
	return x.pass(data, event)
}

// release passes on the events that have waited.
func (x *exchange) release() error {
	opening := x.opening
	x.opening, x.begun = nil, true
	for _, held := range opening {
		if err := x.pass(held.data, held.event); err != nil {
			return err
		}
	}
	return nil
}

// pass gives take's errors a code, so that they are not taken for the connection's.
func (x *exchange) pass(data []byte, event openai.EngineEvent) error {
	if err := x.take(data, event); err != nil {
		return infer.AsError(err)
	}
	return nil
}

// renamed puts the mesh's name for the model in place of the engine's, which may be a path. Text cannot match, since its quotes are escaped.
func renamed(data []byte, from, to string) []byte {
	for _, key := range []string{`"model":`, `"model": `} {
		data = bytes.Replace(data, append([]byte(key), raw(from)...), append([]byte(key), raw(to)...), 1)
	}
	return data
}

func (x *exchange) refusal(status int, body []byte) error {
	if x.request.passes {
		return openai.NewEngineError(status, body)
	}
	code, reason := openai.EngineCode(status), openai.EngineReason(body)
	if code.BadRequest() {
		return infer.Errorf(code, "model %q: %s", x.version.Model, reason)
	}
	return infer.Errorf(code, "%v failed: its engine answered %d%s", x.version, status, infer.Details(reason))
}

// hung ends the engine unless that has been at work for others.
func (x *exchange) hung() error {
	if x.engine.idleFor(x.patience) {
		x.engine.endFor(fmt.Sprintf("had sent nothing for the model's timeout of %v", x.patience))
	}
	return infer.Errorf(infer.ModelHung, "the engine of %v sent nothing for its timeout of %v", x.version, x.patience)
}

// brokeOff waits a moment for the engine's end, so that the replica takes no more work for one that is dying.
func (x *exchange) brokeOff(cause error) error {
	select {
	case <-x.engine.exited:
	case <-time.After(exitWait):
	}
	if x.engine.usable() {
		return infer.Errorf(infer.ModelCrashed, "the engine of %v broke off before its answer was whole%s", x.version, infer.Details(cause))
	}
	return infer.Errorf(infer.ModelCrashed, "%v crashed: its engine %s; the replica's log has its output", x.version, x.engine.describeExit())
}
