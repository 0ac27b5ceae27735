package modeldir

import (
	"cmp"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

const (
	maxVersion       = 999_999_999
	maxTrafficWeight = 1_000_000
	maxInstances     = 1024
	maxCount         = 1_000_000_000
	maxAttempts      = 1000

	defaultQueueTimeout = time.Minute
	// chatQueueTimeout is how long OpenAI's clients wait. A caller may be behind several answers that each take a minute.
	chatQueueTimeout = 10 * time.Minute

	// largestQueued is the most that one request takes in a queue; a larger one travels outside it.
	largestQueued = mebibyte
	// queuedCallers is 64 callers at once, with room for envelopes and for rows above the estimate.
	queuedCallers = 80
	// assumedDimension stands for a dynamic dimension other than 0.
	assumedDimension = 512
	leastQueueBytes  = 16 * mebibyte
)

// setLimits fills in instances, timeouts and queue bounds. It needs the signature.
func (b *Builder) setLimits() error {
	timeout := defaultQueueTimeout
	if b.Typed != nil && openai.ChatInput(b.Version) != "" {
		timeout = chatQueueTimeout
	}
	b.Queue = spec.Queue{MaxRequests: 10_000, Timeout: cmp.Or(b.Queue.Timeout, timeout)}
	b.Tasks = spec.Tasks{Attempts: 5, Lenient: b.config.Tasks.Attempts == nil, Timeout: 6 * time.Hour, Keep: day, MaxQueued: 1_000_000}
	queue, tasks, maxBytes := b.config.Queue, b.config.Tasks, defaultQueueBytes(b.Inputs)
	maxEnqueued := 128 * mebibyte
	err := cmp.Or(
		setWithin(&b.Instances, b.config.Instances, at("instances"), 1, maxInstances),
		setWithin(&b.Queue.MaxRequests, queue.MaxRequests, at("queue", "max_requests"), 1, maxCount),
		setWithin(&maxBytes, queue.MaxBytes, at("queue", "max_bytes"), 2*largestQueued, 64*gibibyte),
		setWithin(&b.Queue.Timeout, queue.Timeout, at("queue", "timeout"), time.Millisecond, time.Hour),
		setWithin(&b.Tasks.Attempts, tasks.Attempts, at("tasks", "attempts"), 1, maxAttempts),
		setWithin(&b.Tasks.Timeout, tasks.Timeout, at("tasks", "timeout"), time.Millisecond, 30*day),
		setWithin(&b.Tasks.Keep, tasks.Keep, at("tasks", "keep"), time.Second, 36500*day),
		setWithin(&b.Tasks.MaxQueued, tasks.MaxQueued, at("tasks", "max_queued"), 1, maxCount),
		setWithin(&maxEnqueued, tasks.MaxEnqueuedBytes, at("tasks", "max_enqueued_bytes"), mebibyte, 1024*gibibyte),
	)
	if err != nil {
		return err
	}
	b.Queue.MaxBytes, b.Tasks.MaxEnqueuedBytes, b.Timeout = int64(maxBytes), int64(maxEnqueued), b.Queue.Timeout
	if b.Batch != nil && b.Batch.MaxWait >= b.Queue.Timeout {
		return failf(at("batch", "max_wait"), "is %s; it must be less than queue.timeout, which is %s",
			spell(b.Batch.MaxWait), spell(b.Queue.Timeout))
	}
	return setWithin(&b.Timeout, b.config.Timeout, at("timeout"), time.Millisecond, day)
}

// defaultQueueBytes follows the size of a one-row request, since the broker
// reserves the bound and cannot afford a generous one for every model.
func defaultQueueBytes(inputs []tensor.Info) byteSize {
	return max(leastQueueBytes, queuedCallers*rowBytes(inputs, largestQueued))
}

// rowBytes estimates the size of one row of all the tensors, up to a limit of at most 1 GiB.
func rowBytes(infos []tensor.Info, limit byteSize) byteSize {
	var request byteSize
	for _, info := range infos {
		size := byteSize(info.Datatype.Size())
		if info.Datatype == tensor.Bytes || info.AnyRank {
			size = largestQueued
		}
		for i, dim := range info.Shape {
			if dim == -1 && i == 0 {
				continue
			}
			if dim == -1 {
				dim = assumedDimension
			}
			size = min(size*min(byteSize(dim), limit), limit)
		}
		request += size
	}
	return min(request, limit)
}

// setWithin replaces a default with the given value, if there is one.
func setWithin[T cmp.Ordered](target, given *T, path []string, least, most T) error {
	if given == nil {
		return nil
	}
	*target = *given
	return checkRange(path, *given, least, most)
}

func checkRange[T cmp.Ordered](path []string, value, least, most T) error {
	if value < least || value > most {
		return failf(path, "is %s; it must be from %s to %s", spell(value), spell(least), spell(most))
	}
	return nil
}
