package spec

import (
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// CanStream reports whether a request may get any number of responses.
func (v *Version) CanStream() bool { return v.Streaming || len(v.Yields) > 0 }

// Streams reports whether this request does. With Streaming every request does, and with Yields those that ask for it.
func (v *Version) Streams(request *infer.Request) bool {
	return v.Streaming || request.Stream && len(v.Yields) > 0
}

// Responses is the signature of one streamed response.
func (v *Version) Responses() []tensor.Info {
	if len(v.Yields) > 0 {
		return v.Yields
	}
	return v.Outputs
}

// RunsOnce reports whether no request may ever run a second time, as it may otherwise after a fault.
// A stream of a version with Yields may, but only until its first response has arrived.
func (v *Version) RunsOnce() bool { return v.Streaming || v.Sequence != nil }

// InSession reports whether a request leaves its queue when a replica takes it, so that the broker never
// delivers it twice. Its caller and its replica then watch each other instead.
func (v *Version) InSession(request *infer.Request) bool { return v.RunsOnce() || v.Streams(request) }

// Stoppable reports whether a replica watches for a live request's caller to leave, and then stops the work.
// Both sides go by this. A plain batch is not worth that, since it is soon over and its other requests still want it.
func (v *Version) Stoppable() bool {
	return v.RunsOnce() || v.CanStream() || v.Runtime == RuntimeEnsemble
}

// HearsLeaving reports whether a caller tells the replica that it has left. Beside what is Stoppable, that is so for
// Python, where only the loaded class shows whether it is async or calls other models.
func (v *Version) HearsLeaving() bool {
	return v.Stoppable() || v.Runtime == RuntimePython || v.TakesLists()
}

// Streams reports whether the step takes the responses of v, its model, one by one.
func (s *Step) Streams(v *Version) bool { return v.Streams(&infer.Request{Stream: s.Stream}) }
