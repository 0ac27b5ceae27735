package task_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// limit makes a stream refuse new messages past a number, as a full broker does.
func (b *bench) limit(stream string, messages int64) {
	b.t.Helper()
	config := b.stream(stream).CachedInfo().Config
	config.MaxMsgs, config.Discard = messages, jetstream.DiscardNew
	_, err := b.js.UpdateStream(b.t.Context(), config)
	require.NoError(b.t, err)
}

func (b *bench) followUpDeliveries() uint64 {
	consumer, err := b.js.Consumer(b.t.Context(), wire.FollowUpsStream, wire.FollowUpRelease.Consumer().Durable)
	require.NoError(b.t, err)
	return consumer.CachedInfo().Delivered.Consumer
}

func TestPayloadsGoWithTheirTasks(t *testing.T) {
	b := newBench(t, 1, time.Second)
	b.SetOrphanAge(time.Second)
	b.doFollowUps()
	claimer := b.claimer("a")
	_, entry := b.submit(large())
	require.True(t, b.claim(claimer, entry).Succeed(t.Context(), reply(large())).Finished)
	_, entry = b.submit(large())
	require.True(t, b.claim(claimer, entry).Fail(t.Context(), errBroken).Finished)
	b.ackAll()
	id, _ := b.submit(large())
	_, err := b.Cancel(t.Context(), id)
	require.NoError(t, err)

	b.until(func() bool { return b.payloadMessages() == 0 && b.count(wire.RecordsName(model)) == 0 })
}

func TestARetriedTaskKeepsItsInputPastTheFirstExpiry(t *testing.T) {
	b := newBench(t, 1, 2*time.Second)
	b.SetOrphanAge(time.Second)
	b.doFollowUps()
	id, _ := b.submit(large())
	_, err := b.Cancel(t.Context(), id)
	require.NoError(t, err)
	_, err = b.Retry(t.Context(), id)
	require.NoError(t, err)
	b.until(func() bool { return b.count(wire.FollowUpsStream) == 0 && b.count(wire.RecordsName(model)) == 0 })

	require.Equal(t, task.Queued, b.get(id).State)
	request, err := b.claim(b.claimer("a"), b.lastEntry().Data).Request()
	require.NoError(t, err)
	require.Len(t, request.Inputs[0].Elements()[0], len(large()))
}

func TestWhatAKilledWriterLeftIsRemoved(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	b.SetOrphanAge(time.Second)
	b.submit(large())
	b.ackAll() // As if the entry had never been published.
	_, err := b.js.Publish(t.Context(), "$O."+wire.TaskPayloadsBucket().Bucket+".C.stray", []byte("half of an object"))
	require.NoError(t, err)
	_, entry := b.submit(large())
	b.until(func() bool { return time.Since(b.lastEntry().Time) > time.Second }) // All of it is old enough now.
	wanted := b.payloadMessages() / 2

	b.doFollowUps()
	b.until(func() bool { return b.count(wire.FollowUpsStream) == 0 })
	require.Equal(t, wanted, b.payloadMessages())
	_, err = b.claim(b.claimer("a"), entry).Request()
	require.NoError(t, err)
}

func TestAResultOutlivesItsPrecautionWhileItsRecordWaits(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	b.SetOrphanAge(400 * time.Millisecond)
	b.doFollowUps()
	id, entry := b.submit("in")
	attempt := b.claim(b.claimer("a"), entry)
	records := b.stream(wire.RecordsName(model)).CachedInfo().Config
	deaf := records
	deaf.Subjects, deaf.RePublish = []string{"elsewhere"}, nil
	_, err := b.js.UpdateStream(t.Context(), deaf)
	require.NoError(t, err)

	verdict := make(chan task.Verdict, 1)
	go func() { verdict <- attempt.Succeed(t.Context(), reply(large())) }()
	b.until(func() bool {
		return b.followUpDeliveries() > 3 || b.followUpDeliveries() > 0 && b.count(wire.FollowUpsStream) == 0
	})
	_, err = b.js.UpdateStream(t.Context(), records)
	require.NoError(t, err)
	require.True(t, (<-verdict).Finished)
	b.requireResult(id, large())
}

func TestAResultThatWaitsForRoomLeavesOnePrecaution(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	bucket := wire.TaskPayloadsBucket()
	_, err := b.js.CreateObjectStore(t.Context(), bucket)
	require.NoError(t, err)
	b.limit("OBJ_"+bucket.Bucket, 1)
	id, entry := b.submit("in")
	attempt := b.claim(b.claimer("a"), entry)
	verdict := make(chan task.Verdict, 1)
	go func() { verdict <- attempt.Succeed(t.Context(), reply(large())) }()
	b.until(func() bool { return b.count(wire.ReserveStream) <= wire.ReserveBlocks-3 })
	require.EqualValues(t, 1, b.count(wire.FollowUpsStream))

	b.limit("OBJ_"+bucket.Bucket, -1)
	require.True(t, (<-verdict).Finished)
	b.requireResult(id, large())
}

func TestDuplicatesLeaveOneInput(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	b.submit(large())
	one := b.payloadMessages()
	errs := make(chan error, 4)
	submit := func(ctx context.Context) {
		submission := b.submission(large())
		submission.Key = "shared"
		_, err := b.Submit(ctx, submission)
		errs <- err
	}
	race(t.Context(), submit, submit, submit, submit)
	for range cap(errs) {
		require.NoError(t, <-errs)
	}
	require.Equal(t, 2*one, b.payloadMessages())
	_, err := b.claim(b.claimer("a"), b.lastEntry().Data).Request()
	require.NoError(t, err)
}

func TestTheNextReplicaAnnouncesForOneThatDied(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	id, entry := b.submit("in")
	attempt := b.claim(b.claimer("a"), entry)
	_, err := b.js.Publish(t.Context(), wire.DonePrefix+"other", nil)
	require.NoError(t, err)
	b.limit(wire.DoneStream, 1)
	ctx, die := context.WithCancel(t.Context())
	verdict := make(chan task.Verdict, 1)
	go func() { verdict <- attempt.Succeed(ctx, reply("out")) }()
	found, err := b.Get(t.Context(), id, time.Minute, nil)
	require.NoError(t, err)
	die()
	require.False(t, (<-verdict).Finished)

	b.limit(wire.DoneStream, -1)
	_, next := b.offer(b.claimer("b"), entry)
	require.True(t, next.Finished)
	msg, err := b.stream(wire.DoneStream).GetLastMsgForSubject(t.Context(), wire.DonePrefix+model)
	require.NoError(t, err)
	var announced task.Status
	require.NoError(t, json.Unmarshal(msg.Data, &announced))
	require.Equal(t, found.Status, announced)
}

func TestAnUploadThatBrokeOffGoesOnUnderAnotherName(t *testing.T) {
	b := newBench(t, 1, time.Hour)
	b.submit("makes the streams")
	try := b.Uploader(model, "token", texts(large()))
	first, err := try(t.Context())
	require.NoError(t, err)
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err = try(late)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	next, err := try(t.Context())
	require.NoError(t, err)
	require.NotEqual(t, first.Name, next.Name)
	require.EqualValues(t, 2, b.count(wire.FollowUpsStream), "each name has its precaution")
}
