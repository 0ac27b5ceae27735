package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// PredictOptions adjust one live call. A nil pointer means the zero value.
type PredictOptions struct {
	// Version picks one of the model's versions. 0 means its default.
	Version int
	// Parameters overlay the model's own. Each value is sent as its JSON.
	Parameters map[string]any
	// Timeout is how long the mesh may take before it answers "deadline_exceeded".
	// 0 leaves that to the model's queue.timeout, which for a stream bounds only the wait for each response.
	Timeout time.Duration
	// Priority is empty for the default of the key or the model. One above the key's own is lowered to that.
	Priority Priority
}

// Predict calls a model and waits for its answer. The package's overview says what inputs may be.
func (c *Client) Predict(ctx context.Context, model string, inputs any, options *PredictOptions) (*Result, error) {
	call, err := liveCall(model, inputs, options)
	if err != nil {
		return nil, err
	}
	return c.fetchResult(ctx, call)
}

func liveCall(model string, inputs any, options *PredictOptions) (call, error) {
	if options == nil {
		options = &PredictOptions{}
	}
	call, err := modelCall(model, "predict", inputs, options.Version, options.Priority, options.Parameters)
	if err == nil && options.Timeout != 0 {
		call.query.Set("timeout", options.Timeout.String())
	}
	return call, err
}

func modelCall(model, route string, inputs any, version int, priority Priority, parameters map[string]any) (call, error) {
	query := url.Values{}
	if version != 0 {
		query.Set("version", strconv.Itoa(version))
	}
	if priority != "" {
		query.Set("priority", string(priority))
	}
	for name, value := range parameters {
		text, err := json.Marshal(value)
		if err != nil {
			return call{}, fmt.Errorf("jetinfer: parameter %q: %w", name, err)
		}
		query.Set("param."+name, string(text))
	}
	body, contentType, err := encodeInputs(inputs)
	if err != nil {
		return call{}, fmt.Errorf("jetinfer: inputs: %w", err)
	}
	return call{method: http.MethodPost, path: []string{"models", model, route}, query: query, body: body, contentType: contentType}, nil
}

// Priority says which of the calls and tasks that wait for a model goes first.
type Priority string

// The priorities.
const (
	High   Priority = "high"
	Normal Priority = "normal"
	Low    Priority = "low"
)

// answer is the JSON of a Result.
type answer struct {
	Model   string
	Version int
	Outputs map[string]json.RawMessage
}

func (a answer) result() *Result {
	return &Result{Model: a.Model, Version: a.Version, outputs: a.Outputs}
}

func (c *Client) fetchResult(ctx context.Context, call call) (*Result, error) {
	answer, err := fetch[answer](ctx, c, call)
	if err != nil {
		return nil, err
	}
	return answer.result(), nil
}
