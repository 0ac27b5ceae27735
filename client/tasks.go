package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// State is where a task is in its life.
type State string

// The states. A task that waits for a delay or for its next attempt is Queued.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Final reports whether the task has finished. Only a retry leads out of a final state.
func (s State) Final() bool { return s == Succeeded || s == Failed || s == Cancelled }

// Task is the status of a task at one moment. Its times are zero until they apply.
type Task struct {
	ID      string `json:"id"`
	Model   string `json:"model"`
	Version int    `json:"version"`
	State   State  `json:"state"`
	// Attempts counts the runs that have begun since it was submitted or last retried.
	Attempts int `json:"attempts"`
	// Progress goes from 0 to 1, for a model that reports it.
	Progress float64 `json:"progress"`
	// Error and Code say why the last attempt failed.
	Error string `json:"error,omitempty"`
	Code  string `json:"code,omitempty"`
	// Key is the idempotency key.
	Key string `json:"key,omitempty"`
	// Client is the name of the API key that submitted it.
	Client string `json:"client,omitempty"`
	// Priority is empty for a normal task.
	Priority Priority `json:"priority,omitempty"`
	// Parent is the id of the ensemble task of which this is a step.
	Parent string `json:"parent,omitempty"`
	// Batch is the id of the batch of which this is a line.
	Batch       string    `json:"batch,omitempty"`
	SubmittedAt time.Time `json:"submitted_at"`
	// DueAt is when a delay, or the pause before the next attempt, ends.
	DueAt      time.Time `json:"due_at,omitzero"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// ExpiresAt is when a finished task is removed, with its result.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// SubmitOptions adjust one task. A nil pointer means the zero value.
type SubmitOptions struct {
	// Version picks one of the model's versions. 0 means its default.
	Version int
	// Parameters overlay the model's own. Each value is sent as its JSON.
	Parameters map[string]any
	// Key is an idempotency key of up to 256 bytes. Submitting it again gives the same
	// task for as long as that is kept, or the error "conflict" if the request differs.
	Key string
	// Priority is empty for the default of the key or the model. One above the key's own is lowered to that.
	Priority Priority
	// Delay is how long the task waits before it may start.
	Delay time.Duration
	// Webhook is a URL to post the final status to. The gateway must allow its host.
	Webhook string
}

// Submit returns once the task is stored. The package's overview says what inputs may be.
// After a lost connection or a 503 it may have been stored too: set a Key to repeat it safely.
func (c *Client) Submit(ctx context.Context, model string, inputs any, options *SubmitOptions) (Task, error) {
	if options == nil {
		options = &SubmitOptions{}
	}
	call, err := modelCall(model, "tasks", inputs, options.Version, options.Priority, options.Parameters)
	if err != nil {
		return Task{}, err
	}
	call.key = options.Key
	if options.Delay != 0 {
		call.query.Set("delay", options.Delay.String())
	}
	if options.Webhook != "" {
		call.query.Set("webhook", options.Webhook)
	}
	return fetch[Task](ctx, c, call)
}

// Status returns a task as it is now. An unknown or expired id gives the error "not_found".
func (c *Client) Status(ctx context.Context, id string) (Task, error) {
	return fetch[Task](ctx, c, call{method: http.MethodGet, path: []string{"tasks", id}})
}

// Result returns what Predict would have, errors included. It does not wait: an
// unfinished task gives the error "not_finished", and a cancelled one "cancelled".
func (c *Client) Result(ctx context.Context, id string) (*Result, error) {
	return c.fetchResult(ctx, call{method: http.MethodGet, path: []string{"tasks", id, "result"}})
}

// RawResult is Result for one output that has a single element, such as an image.
func (c *Client) RawResult(ctx context.Context, id, output string) (content []byte, contentType string, err error) {
	if output == "" {
		return nil, "", errors.New("jetinfer: RawResult needs the name of an output")
	}
	return c.send(ctx, call{method: http.MethodGet, path: []string{"tasks", id, "result"}, query: url.Values{"output": {output}}})
}

// Cancel ends a queued task, or interrupts a running one. One that has succeeded or failed gives the error "conflict".
func (c *Client) Cancel(ctx context.Context, id string) (Task, error) {
	return fetch[Task](ctx, c, call{method: http.MethodPost, path: []string{"tasks", id, "cancel"}})
}

// Retry queues a failed or cancelled task again, under the same id. Any other gives the error "conflict".
func (c *Client) Retry(ctx context.Context, id string) (Task, error) {
	return fetch[Task](ctx, c, call{method: http.MethodPost, path: []string{"tasks", id, "retry"}})
}

// RetryFailed retries every failed task of a model, or of all models if it is empty, and says how many.
func (c *Client) RetryFailed(ctx context.Context, model string) (int, error) {
	answer, err := fetch[struct{ Retried int }](ctx, c, call{method: http.MethodPost, path: []string{"tasks", "retry"}, query: url.Values{"model": {model}}})
	return answer.Retried, err
}

// ListOptions select tasks. An empty field, like a nil pointer, matches all.
type ListOptions struct {
	Model string
	State State
}

// List yields tasks by model: first the unfinished and then the finished, each oldest first.
// It fetches pages as the loop needs them, and ends after an error. A task that changes
// its state meanwhile may appear twice or not at all.
func (c *Client) List(ctx context.Context, options *ListOptions) iter.Seq2[Task, error] {
	var selection ListOptions
	if options != nil {
		selection = *options
	}
	return func(yield func(Task, error) bool) {
		query := url.Values{"model": {selection.Model}, "state": {string(selection.State)}}
		for {
			page, err := fetch[struct {
				Tasks []Task
				Next  string
			}](ctx, c, call{method: http.MethodGet, path: []string{"tasks"}, query: query})
			if err != nil {
				yield(Task{}, err)
				return
			}
			for _, task := range page.Tasks {
				if !yield(task, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			query.Set("cursor", page.Next)
		}
	}
}
