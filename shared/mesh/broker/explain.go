package broker

import "github.com/jetinfer/jetinfer/shared/core/infer"

// Explain gives the broker's errors the codes that callers know.
func Explain(err error) error {
	switch {
	case Full(err):
		return infer.Errorf(infer.QueueFull, "the broker's storage is full%s", infer.Details(err))
	case Transient(err):
		return infer.Errorf(infer.Unavailable, "the broker cannot be reached%s", infer.Details(err))
	default:
		return err
	}
}
