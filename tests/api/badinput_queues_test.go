package api

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const badInputInbox = "badinput"

func (b badInput) publish(t *testing.T, subject string, body []byte) {
	t.Helper()
	_, err := b.js.Publish(t.Context(), subject, body)
	require.NoError(t, err)
}

// damagedForms gives a sound message of ours in ways that cannot be read.
func damagedForms(sound []byte) [][]byte {
	return [][]byte{
		nil, []byte("\x00\xff garbage"), []byte(badInputSound), []byte(string(sound[:1]) + "his is text"),
		sound[:2], sound[:len(sound)/2], []byte(string(sound[:2]) + "\xff\xff\xff\xff"), []byte(string(sound[:2]) + "\x00\x00\x00\x00\xff\xff\xff\xff"),
	}
}

func envelopeOf(request wire.Request) []byte {
	return wire.Envelope{Inbox: badInputInbox, Requests: []wire.Request{request}}.Encode()
}

func soundEnvelope() []byte {
	return envelopeOf(fixture.RequestOf("", tensor.New("x", tensor.Shape{1, 1}, []float32{1})))
}

// listen returns a function that waits for the next frame to badInputInbox that is no heartbeat.
func (b badInput) listen(t *testing.T) func() wire.Frame {
	sub, err := b.js.Conn().SubscribeSync(wire.ReplySubject(badInputInbox))
	require.NoError(t, err)
	t.Cleanup(func() { _ = sub.Unsubscribe() })
	return func() wire.Frame {
		for limit := mesh.Limit(t, "a frame is no heartbeat"); ; limit() {
			msg, err := sub.NextMsg(mesh.Patience)
			require.NoError(t, err)
			frames, err := wire.DecodeFrames(msg.Data)
			require.NoError(t, err)
			if !frames[0].Heartbeat {
				return frames[0]
			}
		}
	}
}

func (b badInput) clearsLiveQueue(t *testing.T) {
	next := b.listen(t)
	refused := func(model string, request wire.Request, text string) {
		b.publish(t, wire.LiveSubject(model, 1), envelopeOf(request))
		failure := next().Err
		require.NotNil(t, failure, text)
		require.Contains(t, failure.Message, text)
	}
	for _, c := range badTensors(t) {
		if c.Validate() == nil {
			refused(c.model, fixture.RequestOf("", c.Tensor), c.text)
		} else {
			b.publish(t, wire.LiveSubject(c.model, 1), envelopeOf(fixture.RequestOf("", c.Tensor))) // The envelope as a whole is unreadable.
		}
	}
	flag := tensor.New("x", tensor.Shape{1, 1}, []bool{true})
	refused("flags", fixture.RequestOf("{", flag), "one JSON object")
	refused("flags", fixture.RequestOf(`{"a":"`+strings.Repeat("a", 1<<20)+`"}`, flag), "the limit is 65536")
	refused("double", wire.Request{Stored: wire.Stored{Name: "missing", Size: 1 << 60}}, "missing")
	for _, model := range []string{"double", "mean", "flags", "total"} {
		later, crowded := soundEnvelope(), wire.Envelope{Inbox: badInputInbox, Requests: make([]wire.Request, 10_000)}.Encode()
		later[1]++
		for _, body := range append(damagedForms(soundEnvelope()), later, crowded) {
			b.publish(t, wire.LiveSubject(model, 1), body)
		}
		fixture.AwaitLive(t, b.js, model, 0)
	}
	b.requireServing(t)
}

// taskEntry makes the queue entry of a new task. members overlay those of a sound description.
func taskEntry(model, members string, content []byte) (id, subject string, body []byte) {
	token := strings.ToLower(rand.Text()[:24])
	id = model + "-" + token
	description := fmt.Sprintf(`{"id": %q, "model": %q, "version": 1, "state": "queued"%s}`, id, model, members)
	return id, wire.EntrySubject(model, "1", token, "0"), wire.EncodeTask([]byte(description), content)
}

func (b badInput) publishTask(t *testing.T, model, members string, content []byte) string {
	id, subject, body := taskEntry(model, members, content)
	b.publish(t, subject, body)
	return id
}

func (b badInput) clearsTaskQueue(t *testing.T) {
	missing := b.publishTask(t, "double", `, "input": {"name": "missing", "size": 1152921504606846976}`, envelopeOf(wire.Request{}))
	for _, c := range badTensors(t) {
		id := b.publishTask(t, c.model, "", envelopeOf(fixture.RequestOf("", c.Tensor)))
		requireBadTask(t, fixture.TaskEnds(t, b.Mesh, id, task.Failed, 1), c.code, c.text)
	}
	for _, content := range damagedForms(soundEnvelope()) {
		requireBadTask(t, fixture.TaskEnds(t, b.Mesh, b.publishTask(t, "double", "", content), task.Failed, 1), infer.InvalidInput, "cannot be read")
	}
	requireBadTask(t, fixture.TaskFinal(t, b.Mesh, missing), infer.Internal, "missing")

	long := strings.Repeat("a", 10_000)
	for _, model := range []string{"double", "mean"} {
		_, subject, sound := taskEntry(model, "", nil)
		for _, body := range damagedForms(sound) {
			b.publish(t, subject, body)
		}
		for _, members := range []string{
			`"id": "a"`, `"model": "a b"`, `"model": "` + long + `"`, `"state": "lost"`, `"state": "running", "owner": "` + long + `"`,
			`"attempts": -9`, `"attempts": 9223372036854775807`, `"due_at": "9999-01-01T00:00:00Z"`, `"submitted_at": "2026-01-01T00:00:00+24:00"`,
			`"input": {"name": "` + long + `", "size": 1}`, `"key": "` + strings.Repeat("<", 2<<20) + `"`, `"version": []`,
		} {
			b.publishTask(t, model, ", "+members, soundEnvelope())
		}
		b.publishTask(t, model, "", make([]byte, int(b.js.Conn().MaxPayload())-len(sound)))
		fixture.TaskAwaitEmptyQueue(t, b.js, model)
	}
	b.requireServing(t)
	require.Empty(t, fixture.TaskList(t, b.Mesh, "model=double&state=queued"))
}

func (b badInput) clearsFollowUps(t *testing.T) {
	stream, err := b.js.Stream(t.Context(), wire.FollowUpsStream)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context())) // Those of earlier tasks wait until these expire.

	id, _, sound := taskEntry("double", "", nil)
	for kind, descriptions := range map[wire.FollowUp][]string{
		wire.FollowUpRelease: {
			`{"task": "` + id + `", "stored": {"name": "missing", "size": 1152921504606846976}}`,
			`{"task": "` + id + `", "stored": {"name": "` + strings.Repeat("a", 10_000) + `", "size": 1}}`,
			`{"task": "` + id + `", "due": "9999-01-01T00:00:00Z"}`, `{"task": ">"}`, `null`, `[]`,
		},
		wire.FollowUpWebhook: {`{"url": ":"}`, `{"status": {"finished_at": "9999-01-01T00:00:00Z"}}`, `null`, `[]`},
	} {
		bodies := damagedForms(sound)
		for _, description := range descriptions {
			bodies = append(bodies, wire.EncodeTask([]byte(description), nil))
		}
		for _, body := range bodies {
			b.publish(t, kind.Subject(), body)
		}
	}
	fixture.AwaitStored(t, b.js, wire.FollowUpsStream, 0)
	b.requireServing(t)
}

func (b badInput) keepsSequence(t *testing.T) {
	add := func(query string) mesh.Answer { return b.Predict("total?param.sequence_id=s"+query, `{"x": [2]}`) }
	first := add("&param.sequence_start=true")
	require.Equal(t, 200, first.Status, first.Body)

	next, subject := b.listen(t), wire.SequenceSubject("total", infer.Sequence{ID: "s"}.Key())
	for _, body := range append(damagedForms(soundEnvelope()), soundEnvelope()) {
		require.NoError(t, b.js.Conn().PublishRequest(subject, "nobody", body))
		require.NoError(t, b.js.Conn().Publish(wire.SignalSubject("total"), body))
	}
	require.ErrorContains(t, next().Err, "has datatype FP32, expected INT64")
	require.Equal(t, 200, add("").Status)

	// Without a reply subject, any message reads as word that another replica owns the sequence.
	require.NoError(t, b.js.Conn().Publish(subject, []byte("\x00\xff garbage")))
	require.NoError(t, b.js.Conn().Flush())
	mesh.Becomes(t, "the sequence is closed", func() int { return add("").Status }, infer.SequenceLost.Status(), 200)
	require.Equal(t, first.Body, add("&param.sequence_start=true&param.sequence_end=true").Body)
}

func (b badInput) ignoresReports(t *testing.T) {
	report := func(id, members string) []byte {
		return fmt.Appendf(nil, `{"id": %q, "service": "model", "started": "9999-01-01T00:00:00Z", %s}`, id, members)
	}
	const most = "9223372036854775807"
	for _, body := range append(damagedForms(report("cut", `"pid": 1`)), []byte("null"), []byte(strings.Repeat("[", 1<<20)),
		report("refused-sum", `"tallies": [{"model": "double", "compute": {"n": 1, "s": 1e308}}]`),
		report("refused-count", `"tallies": [{"model": "double", "version": 1, "live": {"ok": -1000000}}]`),
		report("refused-bucket", `"tallies": [{"model": "double", "request": {"b": {"1": `+most+`}}}]`),
		report("refused-time", `"started": "2026-01-01T00:00:00+24:00"`),
		report("odd", `"gpus": [{"uuid": "\ud800"}, {}, {}], "tallies": [{"model": "double", "version": 1, "live": {"": 1, "\n\"": 1}}]`),
		report("last", `"models": {"double": {"places": `+most+`, "running": -`+most+`, "revisions": [{"state": "serving"}]}, "": null}`),
	) {
		require.NoError(t, b.js.Conn().Publish(wire.ReportSubject, body))
	}
	// Reports are taken in order, and one that is not repeated is soon forgotten. Its tallies are not.
	require.NoError(t, b.js.Conn().Publish(wire.ReportSubject, report("mark", `"tallies": [{"model": "double", "version": 1, "live": {"mark": 1}}]`)))
	mesh.Until(t, "the last report is counted", func() bool { return strings.Contains(b.Get("/metrics").Body, `code="mark"`) })
	require.NotContains(t, b.Get("/api/replicas").Body, "refused")
	require.NotRegexp(t, `(?m)^jetinfer_\w+_(total|sum|count|bucket)\{.*\} (-|.*e\+[1-9]\d)`, b.Get("/metrics").Body)
	for _, route := range []string{"/api/replicas", "/api/queues", "/api/gpus", "/v2/models/stats"} {
		mesh.Decode[any](t, b.Get(route))
	}
	b.requireServing(t)
}

// During an upgrade, deleting what a later release has stored would lose accepted work.
func (b badInput) keepsLaterFormat(t *testing.T) {
	_, subject, later := taskEntry("double", "", soundEnvelope())
	later[1]++
	b.publish(t, subject, later)
	b.Broker.Await(`leaving a task to other replicas`)
	b.requireServing(t)
	fixture.AwaitStored(t, b.js, wire.StreamName(infer.Tasks, "double"), 1)
}
