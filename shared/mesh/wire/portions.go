package wire

import (
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// leastPortion holds a few of the largest messages, and leastBucket a few payloads that are too large for one.
	leastPortion = 4 * MaxMessageSize
	leastBucket  = 32 << 20
)

// Portion is the MaxBytes of a stream on an account that requires one of every stream, out of the account's
// total for that kind of storage. The shared streams get about three fifths of the disk and half of the memory,
// and the rest is for models.
//
// A portion is never changed afterwards. The broker deletes messages to meet a lower limit, and
// has no compare-and-set for settings, so two processes that resized a stream at once could lose data.
func Portion(config jetstream.StreamConfig, total int64) int64 {
	part, most := int64(256), int64(1<<30)
	switch name := config.Name; {
	case name == ReserveStream:
		return 9 << 20 // Its blocks, and the broker's overhead.
	case name == "OBJ_"+filesBucket:
		part, most = 4, total
	case name == "OBJ_"+TaskPayloadsBucket().Bucket, name == BatchesStream:
		part, most = 8, total
	case name == "OBJ_"+requestsBucket, name == "OBJ_"+repliesBucket:
		part = 4
	case name == "OBJ_"+PayloadsBucket:
		part = 16
	case name == "KV_"+LeasesBucket().Bucket:
		most = leastPortion
	case name == FollowUpsStream, strings.HasPrefix(name, RecordsName("")):
		part, most = 64, 4<<30
	case strings.HasPrefix(name, StreamName(infer.Tasks, "")):
		part, most = 128, 2<<30
	}
	return max(min(total/part, most), leastPortion)
}

// LeastSize is how far a new stream's MaxBytes may be lowered on a broker with little room.
func LeastSize(config jetstream.StreamConfig) int64 {
	switch {
	case config.Name == ReserveStream:
		return config.MaxBytes
	case strings.HasPrefix(config.Name, "OBJ_"):
		return leastBucket
	default:
		return leastPortion
	}
}

// MayDropOldest reports whether a stream that has reached its Portion may delete messages to take new ones.
// Any other must refuse, since it holds results or work that is still to be done.
func MayDropOldest(stream string) bool {
	return stream == DoneStream || stream == ReceiptsStream || stream == ReserveStream
}

// CommonStreams lists all that a mesh may come to have besides its models' own streams, with buckets as their streams.
func CommonStreams() []jetstream.StreamConfig {
	return append(SharedStreams(), BatchesStreamConfig(),
		KeyValueStream(ModelsBucket()), KeyValueStream(FoldersBucket()), KeyValueStream(LeasesBucket()),
		ObjectStream(FilesBucket()), ObjectStream(TaskPayloadsBucket()), ObjectStream(CallerPayloadsBucket()),
		ObjectStream(RequestsBucket()), ObjectStream(RepliesBucket()))
}
