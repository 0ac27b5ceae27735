package infer

import "github.com/jetinfer/jetinfer/shared/core/tensor"

// HeaderCallerID is the key in a request's Headers that has the caller's own id, for a model that may read it.
const HeaderCallerID = "Jetinfer-Caller-Id"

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
