package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// A request that must not run twice leaves its queue when a replica takes it. From then
// on, replica and caller each tell the other every KeepAlive that they are still there.
const (
	// MaxSilence is how long either side waits for the other before it gives the request up.
	MaxSilence = 5 * time.Second
	// StreamWindow is how many responses a producer may send beyond those that were read.
	StreamWindow = 16
)

// HeaderWaiting marks an empty message to a NATS caller whose window is full. It is not a response.
const HeaderWaiting = "Jetinfer-Waiting"

// Signal is a caller's word to whichever replica has its request.
type Signal struct {
	Inbox     string `json:"inbox"`
	RequestID string `json:"id"`
	// Read counts the responses of a stream that the caller has passed on.
	Read int `json:"read,omitempty"`
	// Busy means that the caller of a stream is at work on a response, and so has not stalled however long that takes.
	Busy bool `json:"busy,omitempty"`
	// Stop means that the caller has left.
	Stop bool `json:"stop,omitempty"`
}

// SignalSubject reaches every replica of a model.
func SignalSubject(model string) string { return internalPrefix + "signal." + Escape(model) }

// StandIn is a replica's word on whether it can take a version's work from another. Its reply subject names the replica.
type StandIn struct {
	Version int `json:"version"`
	// Failing asks every other replica for its word.
	Failing bool `json:"failing,omitempty"`
	// Lanes are those that it offers to work on.
	Lanes []infer.Lane `json:"lanes,omitempty"`
}

// StandInSubject is where a replica that keeps failing asks the model's others.
func StandInSubject(model string) string { return internalPrefix + "standin." + Escape(model) }

// SequenceSubject reaches the owner of a sequence. Its subscription is the only record
// of ownership, so that ends with the owner, and callers learn of it at once. A message
// without a reply subject closes the sequence, and holds the new owner's token if there is one.
func SequenceSubject(model, sequenceKey string) string {
	digest := sha256.Sum256([]byte(sequenceKey))
	return internalPrefix + "sequence." + Escape(model) + "." + hex.EncodeToString(digest[:16])
}

// OrderSubject is answered by the one process that admits a model's NATS callers, where their order matters.
func OrderSubject(model string) string { return internalPrefix + "order." + Escape(model) }

// LeaseTime is how long a lease outlives its last renewal.
const LeaseTime = 3 * time.Second

// LeasesBucket says, under a model's name, which process that is.
func LeasesBucket() jetstream.KeyValueConfig {
	return jetstream.KeyValueConfig{Bucket: "jetinfer-leases", Storage: jetstream.MemoryStorage, TTL: LeaseTime}
}
