package wire

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	// AckWait is how long after a replica's death its messages go to another.
	AckWait = 4 * time.Second
	// KeepAlive is how often a replica tells the broker that it is still working on its
	// unacked messages. Two of those in a row may be late without a second delivery.
	KeepAlive = time.Second
	// MaxMessageSize bounds a queued message, whatever the broker allows. Larger
	// tensors travel through a payload bucket.
	MaxMessageSize = 1 << 20
)

// Buckets.
const (
	modelsBucket   = "jetinfer-models"
	filesBucket    = "jetinfer-files"
	requestsBucket = "jetinfer-live-requests"
	repliesBucket  = "jetinfer-live-replies"
	// PayloadsBucket is public: NATS callers exchange oversized bodies through it.
	PayloadsBucket = "jetinfer-payloads"
)

// ModelsStream is the stream beneath ModelsBucket.
const ModelsStream = "KV_" + modelsBucket

// ModelSubject is where ModelsStream keeps a model's record.
func ModelSubject(model string) string { return "$KV." + modelsBucket + "." + model }

// payloadAge outlasts the longest queue timeout. It only clears what a killed process left.
const payloadAge = time.Hour + 5*time.Minute

// StreamName names a model's queue in a lane.
func StreamName(lane infer.Lane, model string) string {
	return "jetinfer-" + string(lane) + "-" + Escape(model)
}

// ConsumerName names the consumer of a version's plain Subqueue.
func ConsumerName(version int) string { return Subqueue{Version: version}.ConsumerName() }

// IsQueue reports whether a stream is one that StreamName or IntakeName names.
func IsQueue(stream string) bool {
	return strings.HasPrefix(stream, StreamName(infer.Live, "")) || strings.HasPrefix(stream, StreamName(infer.Tasks, "")) ||
		strings.HasPrefix(stream, IntakeName(""))
}

// IsOwn reports whether a stream, or the bucket that it holds, is one of the mesh's.
func IsOwn(stream string) bool {
	return strings.HasPrefix(strings.TrimPrefix(strings.TrimPrefix(stream, "KV_"), "OBJ_"), "jetinfer-")
}

// Streams lists the streams that belong to one model.
func Streams(model *spec.Model) []jetstream.StreamConfig {
	return []jetstream.StreamConfig{liveStream(model), tasksStream(model), recordsStream(model), intakeStream(model)}
}

// liveStream is the queue of a model's live requests. Its versions share it, so
// the largest of their bounds holds.
func liveStream(model *spec.Model) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name:      StreamName(infer.Live, model.Name),
		Subjects:  []string{lanePrefix(infer.Live, model.Name) + "*"},
		Storage:   jetstream.MemoryStorage,
		Retention: jetstream.WorkQueuePolicy,
		// The default would drop waiting requests to make room for new ones.
		Discard: jetstream.DiscardNew,
	}
	for _, v := range model.Versions {
		config.MaxMsgs = max(config.MaxMsgs, v.Queue.MaxRequests)
		config.MaxBytes = max(config.MaxBytes, v.Queue.MaxBytes)
		// Callers withdraw their own expired requests. This clears those of killed callers.
		config.MaxAge = max(config.MaxAge, v.Queue.Timeout+time.Second)
	}
	return config
}

// Consumer is the durable consumer of a version's plain Subqueue in one lane.
func Consumer(lane infer.Lane, v *spec.Version) jetstream.ConsumerConfig {
	return Subqueue{Version: v.Number}.Consumer(lane, v.Model)
}

func pullConsumer(name, filter string) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{
		Durable:       name,
		FilterSubject: filter,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       AckWait,
		// At this cap pulls stall or spin. Replicas bound themselves by pulling only what they can run.
		MaxAckPending: -1,
		// One open pull for each idle instance in the mesh. This cannot be changed later.
		MaxWaiting: 1 << 14,
	}
}

// ModelsBucket holds each model's record under its name.
func ModelsBucket() jetstream.KeyValueConfig {
	return jetstream.KeyValueConfig{Bucket: modelsBucket, Storage: jetstream.FileStorage}
}

// FilesBucket holds model files under their digests.
func FilesBucket() jetstream.ObjectStoreConfig {
	return jetstream.ObjectStoreConfig{Bucket: filesBucket, Storage: jetstream.FileStorage}
}

// RequestsBucket holds the tensors of live requests that exceed MaxMessageSize.
func RequestsBucket() jetstream.ObjectStoreConfig { return liveBucket(requestsBucket) }

// RepliesBucket does the same for replies. In one bucket, a backlog of requests
// would leave no room for the replies that clear it.
func RepliesBucket() jetstream.ObjectStoreConfig { return liveBucket(repliesBucket) }

func liveBucket(name string) jetstream.ObjectStoreConfig {
	return jetstream.ObjectStoreConfig{Bucket: name, Storage: jetstream.MemoryStorage, MaxBytes: 1 << 30, TTL: payloadAge}
}

// CallerPayloadAge is how long an object stays in PayloadsBucket while no enqueued message waits.
const CallerPayloadAge = payloadAge

// CallerPayloadsBucket is the configuration of PayloadsBucket. It has no time to live, since an enqueued
// message may name an object and wait for any time. The processes that take such messages in remove old objects.
func CallerPayloadsBucket() jetstream.ObjectStoreConfig {
	return jetstream.ObjectStoreConfig{Bucket: PayloadsBucket, Storage: jetstream.FileStorage, MaxBytes: 1 << 30}
}
