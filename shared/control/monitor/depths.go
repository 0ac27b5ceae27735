package monitor

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

const (
	// manyQueues is where listing them each second begins to cost.
	manyQueues = 30
	// maxListAge bounds the harm of changes that cancel out to the byte.
	maxListAge = 10 * time.Second
)

// depthReader spares an idle mesh with many models the listing of its streams.
// If all queues were empty and the broker holds exactly as much as it did then, they still are.
type depthReader struct {
	// empty is the last listing, if it was of many queues that were all empty.
	empty  map[string]queue.Depth
	usage  usage
	listed time.Time
}

type usage struct {
	memory, disk uint64
	streams      int
}

func (r *depthReader) read(ctx context.Context, js jetstream.JetStream) (map[string]queue.Depth, error) {
	var now usage
	if r.empty != nil {
		account, err := js.AccountInfo(ctx)
		if err != nil {
			return nil, err
		}
		if now = (usage{account.Memory, account.Store, account.Streams}); now == r.usage && time.Since(r.listed) < maxListAge {
			return r.empty, nil
		}
	}
	depths, err := queue.Depths(ctx, js)
	r.empty, r.usage, r.listed = depths, now, time.Now()
	for _, depth := range depths {
		if !depth.Oldest.IsZero() || len(depths) < manyQueues {
			r.empty = nil
		}
	}
	return depths, err
}
