package infer

import (
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The keys in a request's Headers that have the caller's own id, and its timeout in microseconds, for a model that may read them.
const (
	HeaderCallerID      = "Jetinfer-Caller-Id"
	HeaderCallerTimeout = "Jetinfer-Caller-Timeout"
)

// DescribeCaller sets those of the two that are not zero.
func DescribeCaller(headers map[string]string, id string, timeout time.Duration) {
	if id != "" {
		headers[HeaderCallerID] = id
	}
	if timeout > 0 {
		headers[HeaderCallerTimeout] = strconv.FormatInt(timeout.Microseconds(), 10)
	}
}

// Item is one request of a run that takes them side by side. Run sets its Outputs or its Err.
type Item struct {
	Inputs     []tensor.Tensor
	Parameters Parameters

	Outputs []tensor.Tensor
	Err     error
}

// Pacer is a Concurrent runner that begins its runs one at a time, though many may then go on. It calls Job.Released
// when it could begin another. Until then the replica leaves further work to other instances.
type Pacer interface {
	// Paces never changes.
	Paces() bool
}

// Paces reports whether a runner is a Pacer.
func Paces(runner Runner) bool {
	pacer, ok := runner.(Pacer)
	return ok && pacer.Paces()
}
