package infer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Code is the stable name of a kind of failure. Callers see it on every API.
type Code string

// The codes. Status gives the HTTP status of each.
const (
	InvalidInput     Code = "invalid_input"
	Unauthenticated  Code = "unauthenticated"
	Forbidden        Code = "forbidden"
	NotFound         Code = "not_found"
	MethodNotAllowed Code = "method_not_allowed"
	Conflict         Code = "conflict"
	NotFinished      Code = "not_finished"
	SequenceLost     Code = "sequence_lost"
	TooLarge         Code = "too_large"
	RateLimited      Code = "rate_limited"
	Cancelled        Code = "cancelled"
	ModelFailed      Code = "model_failed"
	ModelCrashed     Code = "model_crashed"
	ModelHung        Code = "model_hung"
	Internal         Code = "internal"
	Unsupported      Code = "unsupported"
	QueueFull        Code = "queue_full"
	Unavailable      Code = "unavailable"
	DeadlineExceeded Code = "deadline_exceeded"
	// A model of Triton's Python backend may answer with these, which have the statuses that Triton gives.
	// They are codes of their own so that the mesh never takes them for its own verdicts, such as that a model does not exist.
	ItemNotFound      Code = "item_not_found"
	AlreadyExists     Code = "already_exists"
	ModelUnsupported  Code = "model_unsupported"
	ModelCancelled    Code = "model_cancelled"
	ModelUnknownError Code = "model_unknown_error"
	// Superseded is for an ensemble, whose step has not run. See Pins.
	Superseded Code = "superseded"
)

// Status is the HTTP status for the code, which NATS callers get in a header.
func (c Code) Status() int {
	switch c {
	case InvalidInput, AlreadyExists, ModelCancelled, ModelUnknownError:
		return http.StatusBadRequest
	case Unauthenticated:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case NotFound, ItemNotFound:
		return http.StatusNotFound
	case MethodNotAllowed:
		return http.StatusMethodNotAllowed
	case Conflict, Cancelled, NotFinished, SequenceLost:
		return http.StatusConflict
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case RateLimited:
		return http.StatusTooManyRequests
	case Unsupported, ModelUnsupported:
		return http.StatusNotImplemented
	case QueueFull, Unavailable, Superseded:
		return http.StatusServiceUnavailable
	case DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusInternalServerError
	}
}

// BadRequest reports whether the same request would fail again on a healthy model.
func (c Code) BadRequest() bool {
	return c.Status() == http.StatusBadRequest || c == TooLarge || c == ItemNotFound || c == ModelUnsupported
}

// Error is a failure as callers see it. Its JSON form is the error body of every API.
type Error struct {
	Message string `json:"error"`
	Code    Code   `json:"code"`
}

func (e *Error) Error() string { return e.Message }

// ErrCallerLeft ends a request that nobody waits for any more.
var ErrCallerLeft = Errorf(Cancelled, "the caller has left")

// ErrOutOfGPUMemory is wrapped by the error of a run that might succeed with fewer rows.
var ErrOutOfGPUMemory = Errorf(ModelFailed, "ran out of GPU memory")

// Errorf makes an Error.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError gives err's whole message the code of the Error that it wraps. Without
// one, the end of a context keeps its meaning and anything else is Internal.
func AsError(err error) *Error { return Classify(err, Internal) }

// Classify is AsError with another code for errors that carry none.
func Classify(err error, fallback Code) *Error {
	code := fallback
	switch coded, ok := errors.AsType[*Error](err); {
	case ok:
		code = coded.Code
	case errors.Is(err, context.DeadlineExceeded):
		code = DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = Cancelled
	case fallback == Unavailable:
		// The broker's errors, and the network's, name addresses and files.
		return Errorf(code, "an exchange with the broker failed%s", Details(err))
	}
	return &Error{Code: code, Message: err.Error()}
}

// HasCode reports whether err wraps an Error with the given code.
func HasCode(err error, code Code) bool {
	coded, ok := errors.AsType[*Error](err)
	return ok && coded.Code == code
}

// Shortened returns e with a message that is fit to be stored or sent, whatever a model put in it.
func (e *Error) Shortened() *Error {
	const keep = 2 << 10
	if len(e.Message) <= 2*keep {
		return e
	}
	head, gap, tail := e.Message[:keep], " ... ", e.Message[len(e.Message)-keep:]
	if mark := strings.Index(e.Message, detailsMark); mark+len(detailsMark) > keep && mark < len(e.Message)-keep {
		gap = " ..." + detailsMark // Or the tail would pass for public text.
	}
	return &Error{Code: e.Code, Message: strings.ToValidUTF8(head+gap+tail, "")}
}
