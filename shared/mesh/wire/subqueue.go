package wire

import (
	"hash/fnv"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// BellInterval is the least time between two calls of one process on a BellSubject for the same subqueue.
const BellInterval = time.Second

const (
	maxKeyName = 64
	// keyLetters has no capitals, since a consumer's name is also a folder's, and some file systems ignore case.
	keyLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_"
)

// Subqueue is the part of a model's queue that has one share's messages for one version. It is a token of their
// subjects, and a consumer. The plain one, of the zero share, exists from the push on, and the others only while they are used.
type Subqueue struct {
	Version int
	// The share's key is as it stands in the name.
	infer.Share
}

// NewSubqueue replaces a key's name with its hash if it cannot stand in a subject as it is.
func NewSubqueue(version int, share infer.Share) Subqueue {
	if !isKeyName(share.Key) {
		digest := fnv.New64a()
		_, _ = digest.Write([]byte(share.Key)) // A hash takes every write.
		share.Key = "~" + strconv.FormatUint(digest.Sum64(), 36)
	}
	return Subqueue{version, share}
}

func isKeyName(text string) bool {
	return len(text) <= maxKeyName && strings.Trim(text, keyLetters) == ""
}

// Plain reports whether the subqueue has the normal requests of callers without keys.
func (s Subqueue) Plain() bool { return s.Share == infer.Share{} }

// Name is "3" for the plain subqueue of version 3, and otherwise like "3_low" or "3_normal_shop". It is stored data.
func (s Subqueue) Name() string {
	version := strconv.Itoa(s.Version)
	switch {
	case s.Plain():
		return version
	case s.Key == "":
		return version + "_" + s.Priority.String()
	default:
		return version + "_" + s.Priority.String() + "_" + s.Key
	}
}

// ParseSubqueue reads just what Name writes.
func ParseSubqueue(name string) (s Subqueue, ok bool) {
	version, share, _ := strings.Cut(name, "_")
	priority, key, _ := strings.Cut(share, "_")
	// What these two cannot read gives another name.
	s.Version, _ = strconv.Atoi(version)
	s.Priority, _ = infer.ParsePriority(priority)
	s.Key = key
	return s, s.Version > 0 && s.Name() == name && isKeyName(strings.TrimPrefix(key, "~"))
}

// ConsumerName names the consumer that all replicas share.
func (s Subqueue) ConsumerName() string { return "v" + s.Name() }

// SubqueueOfConsumer undoes ConsumerName.
func SubqueueOfConsumer(name string) (Subqueue, bool) {
	name, found := strings.CutPrefix(name, "v")
	s, ok := ParseSubqueue(name)
	return s, found && ok
}

// SubqueueOfSubject says where a message of a model's live or tasks stream is.
func SubqueueOfSubject(subject string) (Subqueue, bool) {
	tokens := strings.SplitN(strings.TrimPrefix(subject, internalPrefix), ".", 4) // The lane and the model come first.
	if len(tokens) < 3 {
		return Subqueue{}, false
	}
	return ParseSubqueue(tokens[2])
}

// Subject is where live requests are published, or the filter for the entries of tasks.
func (s Subqueue) Subject(lane infer.Lane, model string) string {
	if lane == infer.Tasks {
		return lanePrefix(lane, model) + s.Name() + ".>"
	}
	return lanePrefix(lane, model) + s.Name()
}

// Consumer is the subqueue's durable consumer in one lane.
func (s Subqueue) Consumer(lane infer.Lane, model string) jetstream.ConsumerConfig {
	config := pullConsumer(s.ConsumerName(), s.Subject(lane, model))
	config.MemoryStorage = lane == infer.Live
	return config
}

// BellSubject is where a model's replicas hear that a subqueue other than the plain one has messages. The body is its name.
func BellSubject(lane infer.Lane, model string) string {
	return internalPrefix + "bell." + Escape(model) + "." + string(lane)
}

// HeaderDisplaced marks a queue's late refusal of a live request, whose place another has taken. The sender is that one's caller.
const HeaderDisplaced = "Jetinfer-Displaced"

// HeaderKeyPriority is the embedded broker's mark on the requests of a client whose key has a priority, which is their default and ceiling.
const HeaderKeyPriority = "Jetinfer-Key-Priority"
