package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
)

// maxEventSize bounds one response of a stream, as text.
const maxEventSize = 1 << 30

// Stream calls a model and yields each of its responses as it arrives. A model that is no generator has one.
// An error is the last thing yielded, and a stream that breaks off always has one. Leaving the loop stops the model.
func (c *Client) Stream(ctx context.Context, model string, inputs any, options *PredictOptions) iter.Seq2[*Result, error] {
	return func(yield func(*Result, error) bool) {
		err := c.stream(ctx, model, inputs, options, func(r *Result) bool { return yield(r, nil) })
		if err != nil {
			yield(nil, err)
		}
	}
}

func (c *Client) stream(ctx context.Context, model string, inputs any, options *PredictOptions, each func(*Result) bool) error {
	call, err := liveCall(model, inputs, options)
	if err != nil {
		return err
	}
	call.accept = "text/event-stream"
	response, err := c.open(ctx, call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return readEvents(response.Body, each)
}

// readEvents relies on the gateway giving each event one line of data, after its name if it has one.
func readEvents(body io.Reader, each func(*Result) bool) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventSize)
	var name string
	for lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		if string(field) == "event" {
			name = string(bytes.TrimSpace(value))
		}
		if string(field) != "data" {
			continue
		}
		var event struct {
			answer
			Error, Code string
		}
		switch err := json.Unmarshal(value, &event); {
		case err != nil:
			return &transportError{fmt.Errorf("the stream broke off at %.100q: %w", value, cmp.Or(lines.Err(), err))}
		case name == "end":
			return nil
		case name == "error":
			return &Error{Code: event.Code, Message: event.Error}
		}
		wantsMore := each(event.result())
		if !wantsMore {
			return nil
		}
	}
	return &transportError{fmt.Errorf("the stream broke off: %w", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))}
}
