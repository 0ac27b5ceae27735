package batches_test

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// bench is a store on a broker of its own. The test plays the gateways.
type bench struct {
	*batches.Store
	t      *testing.T
	broker *brokertest.Broker
	// life is that of the files that it makes.
	life time.Duration
}

func newBench(t *testing.T) *bench {
	t.Parallel()
	server := brokertest.Start(t)
	return &bench{Store: batches.NewStore(server.Conn), t: t, broker: server, life: 2 * time.Hour}
}

func (b *bench) tryUpload(owner, text string) (*batches.File, error) {
	upload, err := b.Upload(b.t.Context(), owner, strings.NewReader(text), 0)
	if err != nil {
		return nil, err
	}
	defer upload.Close(b.t.Context())
	return upload.Keep(b.t.Context(), "in.jsonl", b.life)
}

func (b *bench) upload(owner, text string) *batches.File {
	b.t.Helper()
	file, err := b.tryUpload(owner, text)
	require.NoError(b.t, err)
	return file
}

func (b *bench) begin(file *batches.File) *batches.Claim {
	b.t.Helper()
	order := batches.Order{Owner: file.Owner, InputID: file.ID, Endpoint: "/v1/completions", Window: "24h", OutputLife: b.life, Metadata: map[string]string{"k": "v"}}
	batch, err := b.Create(b.t.Context(), batches.Viewer(file.Owner), order)
	require.NoError(b.t, err)
	return b.claim(batch.ID)
}

func (b *bench) claim(id string) *batches.Claim {
	b.t.Helper()
	claim, err := b.Claim(b.t.Context(), id)
	require.NoError(b.t, err)
	return claim
}

func (b *bench) batch(id string) *batches.Batch {
	b.t.Helper()
	batch, err := b.Batch(b.t.Context(), "", id)
	require.NoError(b.t, err)
	return batch
}

func (b *bench) read(content batches.Content) string {
	b.t.Helper()
	text, err := io.ReadAll(b.Open(b.t.Context(), content))
	require.NoError(b.t, err)
	require.Len(b.t, text, int(content.Bytes))
	return string(text)
}

func (b *bench) readFile(id string) string {
	b.t.Helper()
	file, err := b.File(b.t.Context(), "", id)
	require.NoError(b.t, err)
	return b.read(file.Content)
}

func (b *bench) requireEmpty() {
	b.t.Helper()
	empty, err := b.Empty(b.t.Context())
	require.NoError(b.t, err)
	require.True(b.t, empty)
}

func TestReadingCreatesNoStream(t *testing.T) {
	b := newBench(t)
	b.requireEmpty()
	files, _, err := b.Files(t.Context(), "", "", batches.Query{Limit: 1})
	require.NoError(t, err)
	require.Empty(t, files)
	_, err = b.Batch(t.Context(), "", "batch_"+strings.Repeat("0", 32))
	require.True(t, infer.HasCode(err, infer.NotFound), err)
	require.NoError(t, b.Sweep(t.Context(), time.Now()))
	_, err = b.broker.Conn.JS.Stream(t.Context(), wire.BatchesStream)
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound)
}

func TestOnlyTheLatestClaimCanWrite(t *testing.T) {
	b, ctx := newBench(t), t.Context()
	frozen := b.begin(b.upload("", "input"))
	long := strings.Repeat("x", 600<<10) + "\n"
	require.NoError(t, frozen.Succeed(ctx, []byte("one\n")))
	require.NoError(t, frozen.Commit(ctx))
	require.NoError(t, frozen.Succeed(ctx, []byte(long)), "two of its chunks are stored, and never committed")

	next := b.claim(frozen.Batch.ID)
	require.Equal(t, 1, next.Batch.Output.Lines)
	require.NoError(t, next.Succeed(ctx, []byte("two\n")))
	require.NoError(t, next.Commit(ctx))
	require.NoError(t, next.Succeed(ctx, []byte("three\n")))
	require.NoError(t, next.Commit(ctx))
	require.NoError(t, next.Succeed(ctx, []byte("four\n")))
	require.NoError(t, next.Commit(ctx))
	require.ErrorIs(t, frozen.Commit(ctx), batches.ErrTakenOver, "it would overwrite a chunk")
	require.NoError(t, next.End(ctx))
	require.ErrorIs(t, frozen.End(ctx), batches.ErrTakenOver)

	ended := b.batch(frozen.Batch.ID)
	require.Equal(t, batches.Completed, ended.Status())
	require.Equal(t, "one\ntwo\nthree\nfour\n", b.readFile(ended.Output.FileID))
	require.Empty(t, ended.Errors.FileID)
	_, err := b.Cancel(ctx, "", ended.ID)
	require.True(t, infer.HasCode(err, infer.Conflict), err)
}

func TestACancelBetweenTwoCommitsLosesNeither(t *testing.T) {
	b, ctx := newBench(t), t.Context()
	claim := b.begin(b.upload("", "input"))
	require.NoError(t, claim.Fail(ctx, []byte("one\n")))
	cancelled, err := b.Cancel(ctx, "", claim.Batch.ID)
	require.NoError(t, err)
	require.Equal(t, batches.Cancelling, cancelled.Status())
	require.NoError(t, claim.End(ctx))
	ended, err := b.Cancel(ctx, "", claim.Batch.ID)
	require.NoError(t, err)
	require.Equal(t, batches.Cancelled, ended.Status())
	require.Equal(t, "one\n", b.readFile(ended.Errors.FileID))
}

func TestContentStaysForAsLongAsItIsNeeded(t *testing.T) {
	b, ctx := newBench(t), t.Context()
	_, err := b.Upload(ctx, "", io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<20)), iotest.ErrReader(errors.New("left"))), 0)
	require.ErrorContains(t, err, "left")
	b.requireEmpty()

	_, err = b.Upload(ctx, "", strings.NewReader("its gateway is killed"), 0)
	require.NoError(t, err)
	deleted, expired := b.upload("", "deleted"), b.upload("", "expired")
	first, second := b.begin(deleted), b.begin(expired)
	require.NoError(t, second.Succeed(ctx, []byte("one\n")))
	require.NoError(t, second.Commit(ctx))
	require.NoError(t, b.DeleteFile(ctx, "", deleted.ID))
	require.NoError(t, b.Sweep(ctx, time.Now().Add(b.life+time.Minute)))
	files, _, err := b.Files(ctx, "", "", batches.Query{Limit: 9})
	require.NoError(t, err)
	require.Empty(t, files)
	require.Equal(t, "deleted", b.read(deleted.Content))
	require.Equal(t, "expired", b.read(expired.Content))

	require.NoError(t, first.End(ctx))
	require.NoError(t, second.End(ctx))
	_, err = io.ReadAll(b.Open(ctx, deleted.Content))
	require.ErrorIs(t, err, batches.ErrGone)
	require.NoError(t, b.Sweep(ctx, time.Now().Add(b.life-time.Minute)))
	require.Equal(t, "one\n", b.readFile(second.Batch.Output.FileID))
	require.NoError(t, b.Sweep(ctx, time.Now().Add(batches.LongestLife+time.Minute)))
	b.requireEmpty()

	b.life = -time.Second
	_, err = b.File(ctx, "", b.upload("", "not swept yet").ID)
	require.True(t, infer.HasCode(err, infer.NotFound), err)
}

func TestOneKeyLeavesRoomForAnother(t *testing.T) {
	b, ctx := newBench(t), t.Context()
	// The smallest broker counts, so this leaves 16 MiB for files.
	limit := func() {
		require.NoError(t, b.broker.Conn.NATS.Publish(wire.StorageSubject, []byte(`{"broker": "small", "limit": 67108864}`)))
		require.Eventually(t, func() bool {
			limit, _, _ := b.broker.Conn.StorageLimit(ctx)
			return limit == 64<<20
		}, time.Minute, time.Millisecond)
	}
	full := func(owner string, mib int) bool {
		limit()
		_, err := b.tryUpload(owner, strings.Repeat("x", mib<<20))
		require.True(t, err == nil || infer.HasCode(err, infer.QueueFull), err)
		return err != nil
	}
	require.False(t, full("greedy", 7))
	require.True(t, full("greedy", 2))
	require.False(t, full("modest", 3))

	claim := b.begin(b.upload("modest", "input"))
	require.NoError(t, claim.Succeed(ctx, make([]byte, 11<<19)))
	require.NoError(t, claim.Commit(ctx))
	limit()
	require.ErrorContains(t, b.CheckOutputRoom(ctx, "modest"), "yours take 8.5 MiB")
	require.NoError(t, b.CheckOutputRoom(ctx, "newcomer"))
}

// storedFile has the messages that the first release with batches wrote. WRITE_STORED_BATCHES=1 writes it, under a new name for a new format.
const storedFile = "../../../tests/testdata/stored/batches-v1.json"

type storedMessage struct{ Subject, Body string }

func TestStoredBatchesOpen(t *testing.T) {
	b, ctx := newBench(t), t.Context()
	js := b.broker.Conn.JS
	if os.Getenv("WRITE_STORED_BATCHES") != "" {
		b.writeStored()
	}
	text, err := os.ReadFile(storedFile)
	require.NoError(t, err)
	var messages []storedMessage
	require.NoError(t, json.Unmarshal(text, &messages))
	require.NoError(t, queue.EnsureStream(ctx, js, wire.BatchesStreamConfig()))
	for _, message := range messages {
		_, err := js.Publish(ctx, message.Subject, []byte(message.Body))
		require.NoError(t, err)
	}

	found, _, err := b.Batches(ctx, "shop", batches.Query{Limit: 9, Oldest: true})
	require.NoError(t, err)
	require.Len(t, found, 2)
	ended, open := found[0], b.claim(found[1].ID)
	require.Equal(t, batches.Expired, ended.Status())
	require.Equal(t, batches.Usage{Input: 4, Cached: 3, Output: 2, Reasoning: 1}, ended.Usage)
	require.Equal(t, map[string]string{"k": "v"}, ended.Metadata)
	require.Equal(t, "a\nb\nc\n", b.readFile(ended.InputID))
	require.Equal(t, "B\n", b.readFile(ended.Output.FileID))
	require.Equal(t, "A\nC\n", b.readFile(ended.Errors.FileID))

	require.Equal(t, batches.InProgress, open.Batch.Status())
	require.Equal(t, []any{"m", 2, []int{0}, 2}, []any{open.Batch.Target, open.Batch.Next, open.Batch.Open, open.Batch.Unanswered()})
	require.Equal(t, "a\nb\nc\n", b.read(open.Batch.Input))
	require.NoError(t, open.Succeed(ctx, []byte("A\n")))
	require.NoError(t, open.End(ctx))
	require.Equal(t, "B\nA\n", b.readFile(open.Batch.Output.FileID))
}

func (b *bench) writeStored() {
	t, ctx := b.t, b.t.Context()
	b.life = 100 * 365 * 24 * time.Hour
	file := b.upload("shop", "a\nb\nc\n")
	for _, ends := range []bool{true, false} {
		claim := b.begin(file)
		batch := claim.Batch
		batch.Model, batch.Target, batch.Total, batch.StartedAt, batch.Next, batch.Open = "owner/m", "m", 3, time.Now().UTC(), 2, []int{0}
		batch.Usage = batches.Usage{Input: 4, Cached: 3, Output: 2, Reasoning: 1}
		require.NoError(t, errors.Join(claim.Succeed(ctx, []byte("B\n")), claim.Commit(ctx)))
		if ends {
			batch.Next, batch.Open, batch.Unrun = 3, nil, 2
			require.NoError(t, errors.Join(claim.Fail(ctx, []byte("A\n")), claim.Fail(ctx, []byte("C\n")), claim.End(ctx)))
		}
	}
	stream, err := b.broker.Conn.JS.Stream(ctx, wire.BatchesStream)
	require.NoError(t, err)
	var messages []storedMessage
	for sequence := range stream.CachedInfo().State.LastSeq {
		if msg, err := stream.GetMsg(ctx, sequence+1); err == nil {
			messages = append(messages, storedMessage{msg.Subject, string(msg.Data)})
		}
	}
	text, err := json.MarshalIndent(messages, "", "  ")
	require.NoError(t, errors.Join(err, os.WriteFile(storedFile, append(text, '\n'), 0o644), stream.Purge(ctx)))
}
