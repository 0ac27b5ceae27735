package wire

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Streams that all models share. Like a model's own task streams, the first three allow atomic batches, which share a sync.
const (
	// DoneStream is public: it keeps the announcements on DonePrefix.
	DoneStream = "jetinfer-done"
	// FollowUpsStream holds what must happen after a task, whichever process is there to do it.
	// Its name and its subjects say "chores", and are stored data.
	FollowUpsStream = "jetinfer-chores"
	// EndingsStream remembers that a task has finished for as long as its entry is in a queue, which may outlast its record.
	EndingsStream = "jetinfer-endings"
	// ReserveStream holds filler, which is given up when the broker's storage is full.
	ReserveStream  = "jetinfer-reserve"
	ReserveSubject = internalPrefix + "reserve"
	// ReserveBlocks is how many messages a whole reserve has.
	ReserveBlocks = 32
)

// Any matches every value of a token in the subjects below, where token is the last part of a task's id.
const Any = "*"

// shortestDedupe is the least that the broker allows. Tasks are told apart by their
// subjects, which unlike the broker's table of message ids survive a restart.
const shortestDedupe = 100 * time.Millisecond

// EntrySubject is where a task is queued. Each retry by hand starts a new generation.
func EntrySubject(model, version, token, generation string) string {
	return lanePrefix(infer.Tasks, model) + version + "." + token + "." + generation
}

// RecordsName names the stream with the records of a model's tasks that have been started or cancelled.
func RecordsName(model string) string { return "jetinfer-records-" + Escape(model) }

// RecordSubject holds a task's record.
func RecordSubject(model, token string) string { return recordsPrefix(model) + "state." + token }

// KeptSubject holds the queue entry of a task that failed or was cancelled, for a retry.
func KeptSubject(model, token string) string { return recordsPrefix(model) + "kept." + token }

// EndingSubject is in EndingsStream, and belongs to one entry.
func EndingSubject(model, token, generation string) string {
	return internalPrefix + "endings." + Escape(model) + "." + token + "." + generation
}

// ChangedSubject is where the broker repeats each write of a task's record.
func ChangedSubject(model, token string) string {
	return internalPrefix + "changed." + Escape(model) + "." + token
}

// OwnerSubject is where a replica is asked about, or told to stop, a task that it runs.
func OwnerSubject(owner, verb string) string { return internalPrefix + "owner." + owner + "." + verb }

// IntakeName names the stream that stores what is published on a model's enqueue subject.
func IntakeName(model string) string { return "jetinfer-enqueue-" + Escape(model) }

// IntakeConsumer is shared by the processes that turn those messages into tasks.
func IntakeConsumer() jetstream.ConsumerConfig { return pullConsumer("intake", "") }

// FollowUp is a kind of work in FollowUpsStream.
type FollowUp string

// The kinds of follow-up.
const (
	// FollowUpRelease deletes a task's large input or result once the task no longer needs it.
	FollowUpRelease FollowUp = "release"
	// FollowUpWebhook tells a URL that a task has finished.
	FollowUpWebhook FollowUp = "webhook"
)

// Subject is where follow-ups of the kind are published.
func (f FollowUp) Subject() string { return internalPrefix + "chores." + string(f) }

// Consumer is shared by all who do follow-ups of the kind.
func (f FollowUp) Consumer() jetstream.ConsumerConfig { return pullConsumer(string(f), f.Subject()) }

// TaskPayloadsBucket holds the inputs and results of tasks that exceed MaxMessageSize. Follow-ups empty it.
func TaskPayloadsBucket() jetstream.ObjectStoreConfig {
	return jetstream.ObjectStoreConfig{Bucket: "jetinfer-task-payloads", Storage: jetstream.FileStorage}
}

// SharedStreams lists the streams that belong to no one model. The first three drop
// their oldest messages when full, since a refusal would keep tasks from finishing.
func SharedStreams() []jetstream.StreamConfig {
	return []jetstream.StreamConfig{
		{Name: DoneStream, Subjects: []string{DonePrefix + ">"}, MaxMsgs: 1_000_000, MaxAge: 7 * 24 * time.Hour, AllowAtomicPublish: true},
		{Name: FollowUpsStream, Subjects: []string{FollowUp(Any).Subject()}, Retention: jetstream.WorkQueuePolicy, MaxMsgs: 10_000_000, AllowAtomicPublish: true},
		{Name: EndingsStream, Subjects: []string{EndingSubject(Any, Any, Any)}, MaxMsgs: 10_000_000, Duplicates: shortestDedupe, AllowAtomicPublish: true},
		{Name: ReserveStream, Subjects: []string{ReserveSubject}, MaxMsgs: ReserveBlocks},
		receiptsStream(),
	}
}

// tasksStream has no MaxBytes, which the broker would reserve for every model; its storage limit bounds them all.
func tasksStream(model *spec.Model) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name:               StreamName(infer.Tasks, model.Name),
		Subjects:           []string{EntrySubject(model.Name, Any, Any, Any)},
		Retention:          jetstream.WorkQueuePolicy,
		Discard:            jetstream.DiscardNew,
		Duplicates:         shortestDedupe,
		AllowAtomicPublish: true,
	}
	for _, v := range model.Versions {
		config.MaxMsgs = max(config.MaxMsgs, v.Tasks.MaxQueued)
	}
	return config
}

// recordsStream is a key-value store in all but name. A bucket would not do: its
// compare-and-set cannot give the final record, and only that, a time to live.
func recordsStream(model *spec.Model) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:               RecordsName(model.Name),
		Subjects:           []string{recordsPrefix(model.Name) + ">"},
		MaxMsgsPerSubject:  1,
		AllowAtomicPublish: true,
		AllowMsgTTL:        true,
		Duplicates:         shortestDedupe,
		RePublish: &jetstream.RePublish{
			Source: RecordSubject(model.Name, Any), Destination: ChangedSubject(model.Name, "{{wildcard(1)}}"),
		},
	}
}

// intakeStream is apart from the tasks' queue, which could otherwise fill with messages that have no room to become tasks.
func intakeStream(model *spec.Model) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name:       IntakeName(model.Name),
		Subjects:   []string{EnqueuePrefix + model.Name},
		Retention:  jetstream.WorkQueuePolicy,
		Discard:    jetstream.DiscardNew,
		Duplicates: shortestDedupe,
	}
	for _, v := range model.Versions {
		config.MaxBytes = max(config.MaxBytes, v.Tasks.MaxEnqueuedBytes)
	}
	return config
}

func recordsPrefix(model string) string { return internalPrefix + "records." + Escape(model) + "." }
