package infer

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
)

// An error's message is for whoever made the request, and may end in details for operators: text that jetinfer did
// not write, which can hold paths, addresses and secrets. A mark in the message divides the two. It is no field of
// its own because messages are wrapped by ensembles, sent and stored as text, and the mark has to survive all of that.
const detailsMark = "; details: "

// Details is the end of a message, with a cause that callers with a client's key are not shown.
func Details(cause any) string { return detailsMark + fmt.Sprint(cause) }

// ForClient returns e without what only operators may see.
func (e *Error) ForClient() *Error {
	if e.Code == Internal {
		// Any error without a code ends up as this one, so nothing is known about its text.
		return Errorf(Internal, "jetinfer failed on this request; its operator can see why")
	}
	message, _, _ := strings.Cut(e.Message, detailsMark)
	if e.Code.Status() >= http.StatusInternalServerError {
		// Further lines are a traceback or a process's output, as in tasks that an earlier release stored.
		message, _, _ = strings.Cut(message, "\n")
	}
	return &Error{Code: e.Code, Message: message}
}

// Screen is ForClient for an error on its way to a client. It logs an internal one, which nothing else has recorded.
func Screen(err error, log *slog.Logger) *Error {
	failure := AsError(err)
	if failure.Code == Internal {
		log.Error("a client's request failed", "error", failure.Shortened())
	}
	return failure.ForClient()
}
