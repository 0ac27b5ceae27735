// Package task keeps durable tasks.
//
// A task is stored in two parts. Its entry is a message in the model's queue, and has the request. A task is
// accepted by that one publish, so no crash can leave half a task. Its record is the last message of a subject
// in another stream, and has the state and the result. The entry alone stands for the task until a replica or a
// cancel writes a record. Every such write is a compare-and-set, so of two rivals only one goes on.
//
// A replica pulls an entry, inspects it (claimer.go), and claims the task by writing a running record, which
// begins an attempt (attempt.go). The attempt ends with another record. A final one is followed by the task's
// announcement and follow-ups (followups.go), and only then is the entry acknowledged. So whoever is killed on
// the way, the entry is delivered again, and the next replica finishes what is left.
//
// ending.go explains why an entry that outlasts its record cannot bring the task back, budget.go how often
// a task runs, and shares.go how models share the broker's storage.
package task

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// State is where a task is in its life.
type State string

// The states. The last three are final: only Retry leads out of them.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// Final reports whether the task has finished.
func (s State) Final() bool { return s != Queued && s != Running }

// retryable reports whether Retry leads out of the state.
func (s State) retryable() bool { return s == Failed || s == Cancelled }

// Status is what callers are told about a task. Its JSON form is public.
type Status struct {
	ID      string `json:"id"`
	Model   string `json:"model"`
	Version int    `json:"version"`
	State   State  `json:"state"`
	// Attempts counts the runs that have begun since it was submitted or last retried.
	Attempts int     `json:"attempts"`
	Progress float64 `json:"progress"`
	// Error and Code say why the last attempt failed.
	Error string     `json:"error,omitempty"`
	Code  infer.Code `json:"code,omitempty"`
	Key   string     `json:"key,omitempty"`
	// Client is the name of the key that submitted it.
	Client string `json:"client,omitempty"`
	// Priority is left out if it is normal.
	Priority infer.Priority `json:"priority,omitempty"`
	// Parent is the ensemble task of which this is a step.
	Parent string `json:"parent,omitempty"`
	// Batch is the batch of which this is a line.
	Batch       string    `json:"batch,omitempty"`
	SubmittedAt time.Time `json:"submitted_at"`
	// DueAt is when a delay or a back-off ends.
	DueAt      time.Time `json:"due_at,omitzero"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
}

// tokenLength base32 digits are 120 bits.
const tokenLength = 24

const tokenDigits = "abcdefghijklmnopqrstuvwxyz234567"

var tokenEncoding = base32.NewEncoding(tokenDigits).WithPadding(base32.NoPadding)

// id is a task's id, "<model>-<token>". It names the model so that it alone leads to the task's streams.
type id struct{ model, token string }

// newID derives the id from seed. An empty seed gives a random one.
func newID(model, seed string) id {
	if seed == "" {
		seed = rand.Text()
	}
	digest := sha256.Sum256([]byte(seed))
	return id{model, tokenEncoding.EncodeToString(digest[:])[:tokenLength]}
}

func parseID(text string) (id, error) {
	dash := strings.LastIndexByte(text, '-')
	task := id{text[:max(dash, 0)], text[dash+1:]}
	if len(task.token) != tokenLength || strings.Trim(task.token, tokenDigits) != "" || spec.CheckName(task.model) != nil {
		return id{}, notFound(text)
	}
	return task, nil
}

func (i id) String() string { return i.model + "-" + i.token }

func notFound(id string) error {
	return infer.Errorf(infer.NotFound, "there is no task %.200q; a finished task is removed after its model's tasks.keep", id)
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
