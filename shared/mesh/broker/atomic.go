package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

// MaxAtomic is the most messages that a broker takes in one atomic batch, unless it is configured otherwise.
const MaxAtomic = 1000

const commitTimeout = 30 * time.Second

var errBatchIgnored = errors.New("a server has ignored an atomic batch")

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
	return c.commit(ctx, msg, len(messages))
}

// commit sends a batch's last message. It reads the acknowledgement itself, since the library leaves out the count.
// That is missing if an old server has joined a cluster and leads the stream. Such a server takes each message by
// itself, so any of them may have been stored, just as when an answer is lost.
func (c *Conn) commit(ctx context.Context, msg *nats.Msg, count int) (last uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	answer, err := c.NATS.RequestMsgWithContext(ctx, msg)
	if errors.Is(err, nats.ErrNoResponders) {
		return 0, jetstream.ErrNoStreamResponse
	}
	if err != nil {
		return 0, err
	}
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
		Count    int                 `json:"count"`
	}
	switch err := json.Unmarshal(answer.Data, &ack); {
	case err != nil:
		return 0, fmt.Errorf("reading the acknowledgement of a batch: %w", err)
	case ack.Error != nil:
		return 0, ack.Error
	case ack.Count != count:
		return 0, fmt.Errorf("%w; %w", errBatchIgnored, ErrTooOld)
	default:
		return ack.Sequence, nil
	}
}
