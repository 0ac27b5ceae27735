// Package wire owns everything that processes must agree on to meet over NATS:
// subjects, headers, stream and bucket settings, and the envelope.
package wire

import (
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Release is the version of jetinfer that processes announce.
const Release = "0.1.0"

// Public subjects. ResultPrefix is followed by a task's id, and the others by a model's name.
const (
	InferPrefix   = "jetinfer.infer."
	SubmitPrefix  = "jetinfer.submit."
	ResultPrefix  = "jetinfer.result."
	EnqueuePrefix = "jetinfer.enqueue."
	DonePrefix    = "jetinfer.done."
)

// APIGroup is the queue group of every process that admits NATS callers.
const APIGroup = "jetinfer"

// Public headers.
const (
	HeaderContentType = "Content-Type"
	HeaderParameters  = "Jetinfer-Parameters"
	HeaderVersion     = "Jetinfer-Version"
	HeaderTimeout     = "Jetinfer-Timeout"
	HeaderObject      = "Jetinfer-Object"
	HeaderFrame       = "Jetinfer-Frame"
	HeaderFinal       = "Jetinfer-Final"
	HeaderStream      = "Jetinfer-Stream"
	HeaderWindow      = "Jetinfer-Window"
	HeaderDelay       = "Jetinfer-Delay"
	HeaderWait        = "Jetinfer-Wait"
	HeaderKey         = "Idempotency-Key"
	// HeaderJSONSize is the length of the JSON in a body that goes on with binary tensors. The name is Triton's.
	HeaderJSONSize = "Inference-Header-Content-Length"
	// HeaderTraceParent and HeaderTraceState are W3C trace context. They are also its keys in infer.Request.Headers.
	HeaderTraceParent = "traceparent"
	HeaderTraceState  = "tracestate"
)

// Reply subjects.
const (
	// MeshInbox starts the inboxes of jetinfer's own connections.
	MeshInbox = "_INBOX._jetinfer"
	// ClientInboxPrefix is followed by a client's name, and starts the only subjects that this client may read.
	ClientInboxPrefix = "_CLIENT."
	// GuestInboxPrefix starts the reply subjects of a local user other than the broker's own. The broker puts it there.
	GuestInboxPrefix = "_GUEST."
)

// HeaderRelayed is the embedded broker's mark on a message that names an object and is not an operator's.
// An enqueued message has lost its reply subject, which would otherwise tell.
const HeaderRelayed = "Jetinfer-Relayed"

const internalPrefix = "jetinfer.internal."

// Subjects on which processes announce themselves.
const (
	// ReportSubject carries each process's status report.
	ReportSubject = internalPrefix + "report"
	// RollCallSubject asks every process for its report at once.
	RollCallSubject = internalPrefix + "rollcall"
	// RetainSubject carries the infer.Pins that a push has replaced and a process still needs.
	RetainSubject = internalPrefix + "retain"
)

// Escape makes a model's name fit in one subject token and in a stream's name.
// Names never hold a tilde, so no two collide.
func Escape(model string) string { return strings.ReplaceAll(model, ".", "~") }

// LiveSubject is where live requests for a version are published.
func LiveSubject(model string, version int) string {
	return lanePrefix(infer.Live, model) + strconv.Itoa(version)
}

func lanePrefix(lane infer.Lane, model string) string {
	return internalPrefix + string(lane) + "." + Escape(model) + "."
}

// InboxPrefix starts every subject on which the caller with the given token listens.
// A queue's acknowledgement of a request comes on the prefix and the request's id.
func InboxPrefix(inbox string) string { return internalPrefix + "inbox." + inbox + "." }

// ReplySubject is where that caller takes reply frames. Envelopes carry only
// the token, so that no message can make a replica publish elsewhere.
func ReplySubject(inbox string) string { return InboxPrefix(inbox) + "_frames" }

// PullSubject is where pulls from a consumer are sent.
func PullSubject(stream, consumer string) string {
	return "$JS.API.CONSUMER.MSG.NEXT." + stream + "." + consumer
}

// DeleteSubject is where a message is deleted from a model's queue.
func DeleteSubject(lane infer.Lane, model string) string {
	return "$JS.API.STREAM.MSG.DELETE." + StreamName(lane, model)
}

// Reserved reports whether a subject belongs to the mesh or the broker, and so
// cannot be an outside caller's reply address.
func Reserved(subject string) bool {
	return strings.HasPrefix(subject, "jetinfer.") || strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, MeshInbox)
}

// ClientOf names the client whose inbox a reply subject is in, and is empty for any other subject.
func ClientOf(reply string) string {
	rest, ok := strings.CutPrefix(reply, ClientInboxPrefix)
	if !ok {
		return ""
	}
	name, _, _ := strings.Cut(rest, ".")
	return name
}

// Header returns a header's value whatever its letter case, which NATS keeps and clients treat differently.
func Header(headers map[string][]string, name string) string {
	for key, values := range headers {
		if strings.EqualFold(key, name) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}
