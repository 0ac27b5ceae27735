package wire

import "github.com/nats-io/nats.go/jetstream"

// ReceiptsStream notes which results of tasks have been collected, for all models.
const ReceiptsStream = "jetinfer-receipts"

const receiptsPrefix = internalPrefix + "receipts."

// ReceiptSubject holds the receipt for the result with which a task finished at a given time.
func ReceiptSubject(model, token, finished string) string {
	return receiptsPrefix + Escape(model) + "." + token + "." + finished
}

// receiptsStream drops its oldest messages when full, whose results then count as uncollected.
func receiptsStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:               ReceiptsStream,
		Subjects:           []string{receiptsPrefix + ">"},
		MaxMsgs:            10_000_000,
		MaxMsgsPerSubject:  1,
		AllowAtomicPublish: true,
		AllowMsgTTL:        true,
		Duplicates:         shortestDedupe,
	}
}
