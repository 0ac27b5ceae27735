package wire

import (
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// BatchesStream holds the files and batches of OpenAI's API. The first upload creates it.
	BatchesStream = "jetinfer-batches"
	// BatchesChangedSubject tells gateways to look at that stream. Its body is a batch's id, or empty.
	BatchesChangedSubject = internalPrefix + "batcheschanged"
	// BatchesLease is the key in LeasesBucket of the gateway that runs the batches. It cannot be a model's name.
	BatchesLease = "=batches"

	batchesPrefix = internalPrefix + "batches."
)

// BatchPart is a kind of message in BatchesStream. Its subject has all that it takes
// to count a key's storage and to find what has expired, so neither reads a message.
type BatchPart string

// The kinds, with the tokens that follow each in a subject.
const (
	// BatchChunk is a piece of a file's content: the content's name and the piece's number.
	BatchChunk BatchPart = "chunk"
	// BatchFile describes a file: its owner, id, content's name, size, and expiry in Unix seconds.
	BatchFile BatchPart = "file"
	// BatchOpen is the record of an unfinished batch: its owner, id, and the name of its input's content.
	BatchOpen BatchPart = "open"
	// BatchEnded is the last record of a batch: its owner, id, and expiry in Unix seconds.
	BatchEnded BatchPart = "ended"
)

// Subject is where a part with those tokens is stored.
func (p BatchPart) Subject(tokens ...string) string {
	return batchesPrefix + string(p) + "." + strings.Join(tokens, ".")
}

// Tokens undoes Subject.
func (p BatchPart) Tokens(subject string) []string {
	return strings.Split(strings.TrimPrefix(subject, p.Subject()), ".")
}

// BatchesStreamConfig has no MaxBytes, which the broker would reserve. Its writers keep to a share of the storage.
func BatchesStreamConfig() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: BatchesStream, Subjects: []string{batchesPrefix + ">"}, MaxMsgsPerSubject: 1, Duplicates: shortestDedupe}
}
