package broker

import (
	"context"
	"maps"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

// MaxAtomic is the most messages that a broker takes in one atomic batch, unless it is configured otherwise.
const MaxAtomic = 1000

// PublishAtomic stores all of the messages, one after another in one stream, or none of them.
// It returns the sequence number of the last. The stream must allow atomic batches.
func (c *Conn) PublishAtomic(ctx context.Context, messages []*nats.Msg) (last uint64, err error) {
	batch := nuid.Next()
	var msg *nats.Msg
	for i, original := range messages {
		msg = nats.NewMsg(original.Subject)
		msg.Data = original.Data
		maps.Copy(msg.Header, original.Header)
		msg.Header.Set("Nats-Batch-Id", batch)
		msg.Header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i == len(messages)-1 {
			break
		}
		if err := c.NATS.PublishMsg(msg); err != nil {
			return 0, err
		}
	}
	msg.Header.Set("Nats-Batch-Commit", "1")
	ack, err := c.JS.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}
