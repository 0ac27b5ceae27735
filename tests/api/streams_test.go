package api

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const streamEndless = 1 << 40

// streamAPI opens a stream of count responses. parameters are pairs of name and value.
type streamAPI func(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (next fixture.FlowReader, leave func())

func streamByGenerate(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (fixture.FlowReader, func()) {
	return fixture.FlowEvents(t, m.HTTP+"/v2/models/"+model+"/generate_stream", fmt.Sprintf(`{"count": %d, "parameters": %s}`, count, fixture.FlowParameters(parameters...)))
}

func streamByNATS(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (fixture.FlowReader, func()) {
	in := fixture.NewFlowInbox(t, m)
	in.Send(model, fixture.StreamBody(count), fixture.FlowParameters(parameters...))
	return in.Stream(), func() { require.NoError(t, in.Sub.Unsubscribe()) }
}

func TestStreams(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddStream(t, "counter", "instances: 2")
	f.AddSum(t, "same", 1, "")
	f.AddEnsemble(t, "later", "count", `s: {model: counter, inputs: {count: count}}, each: {model: same, inputs: {x: s.n}}`, `{name: n, from: each.n}`)
	f.AddEnsemble(t, "nested", "count", `s: {model: later, inputs: {count: count}}, each: {model: same, inputs: {x: s.n}}`, `{name: n, from: each.n}`)
	f.AddEnsemble(t, "beside", "count", `s: {model: counter, inputs: {count: count}}, once: {model: same, inputs: {x: count}}`,
		`{name: n, from: s.n}, {name: once, from: once.n}`)
	f.AddEnsemble(t, "sifted", "count", `s: {model: counter, inputs: {count: count}}, each: {model: same, inputs: {x: s.n}, when: "s.n > 2"}`,
		`{name: n, from: each.n}`)
	m := mesh.Up(t, f.Dir)

	for api, open := range map[string]streamAPI{"predict": fixture.StreamByPredict, "generate": streamByGenerate, "nats": streamByNATS} {
		for _, model := range []string{"counter", "later", "nested"} {
			t.Run(api+" "+model, func(t *testing.T) {
				m, name := m.For(t), api+"-"+model
				for _, count := range []int{0, 1, 40} {
					next, _ := open(t, m, model, count)
					require.Equal(t, fixture.FlowCount(0, count)+"end", next.Rest())
				}

				next, _ := open(t, m, model, 3, "name", name, "hold_at", 1)
				require.Equal(t, "0", next().String(), "a response arrives before the next is produced")
				f.Release(t, name)
				require.Equal(t, "1 2 end", next.Rest())

				next, _ = open(t, m, model, 5, "fail_at", 3)
				require.Equal(t, "0 1 2 model_failed", next.Rest())

				next, leave := open(t, m, model, streamEndless, "name", name+"-left")
				next()
				leave()
				f.AwaitClosed(t, name+"-left")
			})
		}
	}

	fixture.ShareMesh(t, m, "other steps run once, and empty responses are not sent", func(t *testing.T, m *mesh.Mesh) {
		next, _ := fixture.StreamByPredict(t, m, "beside", 3, "name", "beside")
		for n := range 3 {
			require.Equal(t, fixture.FlowTensors{N: []int{n}, Once: []int{3}}, next().Outputs)
		}
		require.Equal(t, "end", next.Rest())
		require.ElementsMatch(t, []string{"0", "1", "2", "3"}, f.Records("beside"))
		next, _ = fixture.StreamByPredict(t, m, "sifted", 5)
		require.Equal(t, "3 4 end", next.Rest())
	})

	fixture.ShareMesh(t, m, "the deadline bounds the whole stream", func(t *testing.T, m *mesh.Mesh) {
		in := fixture.NewFlowInbox(t, m)
		in.Send("later", fixture.StreamBody(streamEndless), "{}", "Jetinfer-Timeout", "300ms")
		seen := in.Stream().Rest()
		require.Equal(t, fixture.FlowCount(0, strings.Count(seen, " "))+"deadline_exceeded", seen)
	})

	fixture.ShareMesh(t, m, "refusals are ordinary errors", func(t *testing.T, m *mesh.Mesh) {
		mesh.RequireError(t, m.Predict("counter", fixture.StreamBody(1)), 501, "unsupported", "text/event-stream")
		mesh.RequireError(t, m.Post("/v2/models/later/generate", `{"count": 1}`), 501, "unsupported", "generate_stream")
		mesh.RequireError(t, m.Post("/api/models/nested/predict?param.fail_at=0", fixture.StreamBody(1), "Accept", "text/event-stream"),
			500, "model_failed", "the ink ran out")
		mesh.RequireError(t, fixture.AskNATS(m.Connect(), "counter", fixture.StreamBody(1), "Jetinfer-Window", "1025"), 400, "invalid_input", "from 1 to 1024")
		streamRequireNoTasks(t, m, "counter", fixture.StreamBody(1))
		streamRequireNoTasks(t, m, "nested", fixture.StreamBody(1))
	})

	fixture.ShareMesh(t, m, "a model that does not stream gives one event", func(t *testing.T, m *mesh.Mesh) {
		for _, path := range []string{"/api/models/same/predict", "/v2/models/same/generate_stream"} {
			next, _ := fixture.FlowEvents(t, m.HTTP+path, `{"x": [4]}`)
			require.Equal(t, "4 end", next.Rest())
		}
	})

	fixture.ShareMesh(t, m, "a window paces the producer until its reader leaves", func(t *testing.T, m *mesh.Mesh) {
		const window = 3
		in := fixture.NewFlowInbox(t, m)
		in.Send("counter", fixture.StreamBody(streamEndless), fixture.FlowParameters("name", "window"), "Jetinfer-Window", fmt.Sprint(window))
		next := in.Stream()
		for range 30 {
			next()
		}
		for frames, limit := 0, mesh.Limit(t, "the window is full"); ; limit() {
			if in.Message().Header.Get("Jetinfer-Waiting") == "" {
				frames++
				require.LessOrEqual(t, frames, window)
			} else if frames == window {
				break
			}
		}
		require.NoError(t, in.Sub.Unsubscribe())
		f.AwaitClosed(t, "window")
		// The gateway and the replica each hold one more, while the generator computes its next.
		require.LessOrEqual(t, len(f.Records("window")), 30+window+wire.StreamWindow+3)
	})

	fixture.ShareMesh(t, m, "large responses wait for a slow reader, and leave nothing behind", func(t *testing.T, m *mesh.Mesh) {
		const width, inSockets = 1 << 18, 24 // A response is 2 MiB as a tensor, and 512 KiB as text.
		next, _ := fixture.StreamByPredict(t, m, "counter", 2, "width", width)
		require.Len(t, next().Outputs.Pad, width)
		require.Equal(t, "1 end", next.Rest())

		_, leave := fixture.StreamByPredict(t, m, "counter", streamEndless, "name", "slow", "width", width)
		f.AwaitRecords(t, "slow", 3) // One is being written, one is stored, and the third waits for that to be read.
		// A fast reader measures the wait, in which an unhindered producer would run far ahead.
		next, _ = fixture.StreamByPredict(t, m, "counter", 1500)
		require.Equal(t, fixture.FlowCount(0, 1500)+"end", next.Rest())
		leave()
		f.AwaitClosed(t, "slow")
		require.LessOrEqual(t, len(f.Records("slow")), 3+inSockets)
		fixture.AwaitStored(t, fixture.JetStreamOf(t, m), "OBJ_"+wire.RepliesBucket().Bucket, 0)
	})
}

// streamRequireNoTasks tries every API that takes tasks.
func streamRequireNoTasks(t *testing.T, m *mesh.Mesh, model, body string) {
	t.Helper()
	mesh.RequireError(t, m.Post("/api/models/"+model+"/tasks", body), 501, "unsupported", "takes no tasks")
	js := fixture.JetStreamOf(t, m)
	reply, err := js.Conn().Request(wire.SubmitPrefix+model, []byte(body), mesh.Patience)
	require.NoError(t, err)
	require.Equal(t, "unsupported", fixture.FlowDecode(t, string(reply.Data)).Code)
	_, err = js.Publish(t.Context(), wire.EnqueuePrefix+model, []byte(body))
	require.NoError(t, err)
	fixture.TaskAnnouncements(t, js, model, func(status task.Status) bool {
		require.Equal(t, infer.Unsupported, status.Code)
		return true
	})
}

func TestStreamsThroughFaults(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	for _, model := range []string{"killed", "left", "drained"} {
		f.AddStream(t, model, "")
	}
	m := mesh.New(t)
	m.Push(f.Dir)
	m.Gateway()

	fixture.ShareMesh(t, m, "a killed replica's stream is not run again", func(t *testing.T, m *mesh.Mesh) {
		replicas := fixture.FlowReplicas(m, 2, "killed")
		next, _ := fixture.StreamByPredict(t, m, "killed", 5, "name", "killed", "hold_at", 2)
		next()
		replicas[next().Outputs.Replica[0]].Kill()
		require.Equal(t, "unavailable", next.Rest())
		next, _ = fixture.StreamByPredict(t, m, "killed", 1)
		require.Equal(t, "0 end", next.Rest())
		require.Equal(t, []string{"0", "1"}, f.Records("killed"))
	})

	fixture.ShareMesh(t, m, "a killed gateway's stream stops", func(t *testing.T, m *mesh.Mesh) {
		gateway := m.Gateway()
		fixture.FlowReplicas(m, 1, "left")
		next, _ := fixture.StreamByPredict(t, m, "left", streamEndless, "name", "left")
		next()
		gateway.Kill()
		f.AwaitClosed(t, "left")
	})

	fixture.ShareMesh(t, m, "a drain lets a stream end, or ends it with an error", func(t *testing.T, m *mesh.Mesh) {
		for _, c := range []struct{ timeout, rest string }{{"5m", fixture.FlowCount(1, 40) + "end"}, {"10ms", "unavailable"}} {
			replica := m.Replica("model", "drained", "--drain-timeout", c.timeout)
			next, _ := fixture.StreamByPredict(t, m, "drained", 40, "name", c.timeout, "hold_at", 1)
			next()
			replica.Signal(syscall.SIGTERM)
			if strings.HasSuffix(c.rest, "end") {
				fixture.AwaitDraining(t, m, replica)
				f.Release(t, c.timeout)
			}
			require.Equal(t, c.rest, next.Rest())
			require.Zero(t, replica.Wait())
		}
	})
}
