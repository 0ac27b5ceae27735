package task

import (
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// On an account that requires a size of every stream, each can be full by itself while the broker has room. A full one
// refuses, so nothing is lost, but an accepted task would wait. So a model takes a new task only while:
//
//   - its stream of records stays a quarter free with the results that its tasks are expected to have;
//   - the bucket of large payloads stays half free, since a large input leaves only after its result has been stored.

// bound is the state of a stream that has MaxBytes. Its zero value stands for any other.
type bound struct {
	limit, used int64
	// each is what one more result is expected to add.
	each int64
}

func boundOf(info *jetstream.StreamInfo) bound {
	used := int64(info.State.Bytes)
	return bound{limit: max(info.Config.MaxBytes, 0), used: used, each: used / max(int64(info.State.Msgs), 1)}
}

func payloadsStream() string { return "OBJ_" + wire.TaskPayloadsBucket().Bucket }

// expected is how full a model's stream of records will be once so many more tasks have finished.
func (c census) expected(model string, more int64) (bytes, limit int64) {
	b, own := c.bounds[wire.RecordsName(model)], c.models[model]
	each := b.each
	if own.declared < wire.MaxMessageSize {
		each = max(each, own.declared)
	}
	return b.used + (own.queued+more)*(each+taskOverhead), b.limit
}

// checkBounds is checkTask for the streams that have a size of their own. It allows so many tenths of their room.
func (c census) checkBounds(model string, size, tenths int64) error {
	if bytes, limit := c.expected(model, 1); limit > 0 && bytes*keyPart > (limit-limit/4)*tenths {
		return boundRefusal(model, wire.RecordsName(model), limit)
	}
	b := c.bounds[payloadsStream()]
	if b.limit > 0 && b.used > 0 && size >= wire.MaxMessageSize && (b.used+size)*keyPart > b.limit/2*tenths {
		return boundRefusal(model, payloadsStream(), b.limit)
	}
	return nil
}

func boundRefusal(model, stream string, limit int64) error {
	return infer.Errorf(infer.QueueFull, "the broker's storage is full for model %q; wait until tasks finish and expire, lower tasks.keep, "+
		"or raise max_bytes of stream %s, which is %d MiB", model, stream, limit>>20)
}

// boundsCrowded is crowded for those streams.
func (c census) boundsCrowded() bool {
	for model := range c.models {
		if bytes, limit := c.expected(model, 0); limit > 0 && bytes > limit/crowdedShare {
			return true
		}
	}
	b := c.bounds[payloadsStream()]
	return b.limit > 0 && b.used > b.limit/crowdedShare
}
