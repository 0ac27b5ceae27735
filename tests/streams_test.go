package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const streamEndless = 1 << 40

// streamDoor opens a stream of count responses. parameters are pairs of name and value.
type streamDoor func(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (next flowReader, leave func())

func streamBody(count int) string { return fmt.Sprintf(`{"count": [%d]}`, count) }

func streamByPredict(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (flowReader, func()) {
	return flowEvents(t, m.HTTP+"/api/models/"+model+"/predict"+flowQuery(parameters...), streamBody(count))
}

func streamByGenerate(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (flowReader, func()) {
	return flowEvents(t, m.HTTP+"/v2/models/"+model+"/generate_stream", fmt.Sprintf(`{"count": %d, "parameters": %s}`, count, flowParameters(parameters...)))
}

func streamByNATS(t *testing.T, m *mesh.Mesh, model string, count int, parameters ...any) (flowReader, func()) {
	in := newFlowInbox(t, m)
	in.send(model, streamBody(count), flowParameters(parameters...))
	return in.stream(), func() { require.NoError(t, in.sub.Unsubscribe()) }
}

func TestStreams(t *testing.T) {
	t.Parallel()
	f := newFlowModels(t)
	f.addStream(t, "counter", "instances: 2")
	f.addSum(t, "same", 1, "")
	f.addEnsemble(t, "later", "count", `s: {model: counter, inputs: {count: count}}, each: {model: same, inputs: {x: s.n}}`, `{name: n, from: each.n}`)
	f.addEnsemble(t, "nested", "count", `s: {model: later, inputs: {count: count}}, each: {model: same, inputs: {x: s.n}}`, `{name: n, from: each.n}`)
	f.addEnsemble(t, "beside", "count", `s: {model: counter, inputs: {count: count}}, once: {model: same, inputs: {x: count}}`,
		`{name: n, from: s.n}, {name: once, from: once.n}`)
	f.addEnsemble(t, "sifted", "count", `s: {model: counter, inputs: {count: count}}, each: {model: same, inputs: {x: s.n}, when: "s.n > 2"}`,
		`{name: n, from: each.n}`)
	m := mesh.Up(t, f.dir)

	for door, open := range map[string]streamDoor{"predict": streamByPredict, "generate": streamByGenerate, "nats": streamByNATS} {
		for _, model := range []string{"counter", "later", "nested"} {
			t.Run(door+" "+model, func(t *testing.T) {
				m, name := m.For(t), door+"-"+model
				for _, count := range []int{0, 1, 40} {
					next, _ := open(t, m, model, count)
					require.Equal(t, flowCount(0, count)+"end", next.rest())
				}

				next, _ := open(t, m, model, 3, "name", name, "hold_at", 1)
				require.Equal(t, "0", next().String(), "a response arrives before the next is produced")
				f.release(t, name)
				require.Equal(t, "1 2 end", next.rest())

				next, _ = open(t, m, model, 5, "fail_at", 3)
				require.Equal(t, "0 1 2 model_failed", next.rest())

				next, leave := open(t, m, model, streamEndless, "name", name+"-left")
				next()
				leave()
				f.awaitClosed(t, name+"-left")
			})
		}
	}

	shareMesh(t, m, "other steps run once, and empty responses are not sent", func(t *testing.T, m *mesh.Mesh) {
		next, _ := streamByPredict(t, m, "beside", 3, "name", "beside")
		for n := range 3 {
			require.Equal(t, flowTensors{N: []int{n}, Once: []int{3}}, next().Outputs)
		}
		require.Equal(t, "end", next.rest())
		require.ElementsMatch(t, []string{"0", "1", "2", "3"}, f.records("beside"))
		next, _ = streamByPredict(t, m, "sifted", 5)
		require.Equal(t, "3 4 end", next.rest())
	})

	shareMesh(t, m, "the deadline bounds the whole stream", func(t *testing.T, m *mesh.Mesh) {
		in := newFlowInbox(t, m)
		in.send("later", streamBody(streamEndless), "{}", "Jetinfer-Timeout", "300ms")
		seen := in.stream().rest()
		require.Equal(t, flowCount(0, strings.Count(seen, " "))+"deadline_exceeded", seen)
	})

	shareMesh(t, m, "refusals are ordinary errors", func(t *testing.T, m *mesh.Mesh) {
		mesh.RequireError(t, m.Predict("counter", streamBody(1)), 501, "unsupported", "text/event-stream")
		mesh.RequireError(t, m.Post("/v2/models/later/generate", `{"count": 1}`), 501, "unsupported", "generate_stream")
		mesh.RequireError(t, m.Post("/api/models/nested/predict?param.fail_at=0", streamBody(1), "Accept", "text/event-stream"),
			500, "model_failed", "the ink ran out")
		mesh.RequireError(t, askNATS(m.Connect(), "counter", streamBody(1), "Jetinfer-Window", "1025"), 400, "invalid_input", "from 1 to 1024")
		streamRequireNoTasks(t, m, "counter", streamBody(1))
		streamRequireNoTasks(t, m, "nested", streamBody(1))
	})

	shareMesh(t, m, "a model that does not stream gives one event", func(t *testing.T, m *mesh.Mesh) {
		for _, path := range []string{"/api/models/same/predict", "/v2/models/same/generate_stream"} {
			next, _ := flowEvents(t, m.HTTP+path, `{"x": [4]}`)
			require.Equal(t, "4 end", next.rest())
		}
	})

	shareMesh(t, m, "a window paces the producer until its reader leaves", func(t *testing.T, m *mesh.Mesh) {
		const window = 3
		in := newFlowInbox(t, m)
		in.send("counter", streamBody(streamEndless), flowParameters("name", "window"), "Jetinfer-Window", fmt.Sprint(window))
		next := in.stream()
		for range 30 {
			next()
		}
		for frames := 0; ; {
			if in.message().Header.Get("Jetinfer-Waiting") == "" {
				frames++
				require.LessOrEqual(t, frames, window)
			} else if frames == window {
				break
			}
		}
		require.NoError(t, in.sub.Unsubscribe())
		f.awaitClosed(t, "window")
		// The door and the replica each hold one more, while the generator computes its next.
		require.LessOrEqual(t, len(f.records("window")), 30+window+wire.StreamWindow+3)
	})

	shareMesh(t, m, "large responses wait for a slow reader, and leave nothing behind", func(t *testing.T, m *mesh.Mesh) {
		const width, inSockets = 1 << 18, 24 // A response is 2 MiB as a tensor, and 512 KiB as text.
		next, _ := streamByPredict(t, m, "counter", 2, "width", width)
		require.Len(t, next().Outputs.Pad, width)
		require.Equal(t, "1 end", next.rest())

		_, leave := streamByPredict(t, m, "counter", streamEndless, "name", "slow", "width", width)
		f.awaitRecords(t, "slow", 3) // One is being written, one is stored, and the third waits for that to be read.
		// A fast reader measures the wait, in which an unhindered producer would run far ahead.
		next, _ = streamByPredict(t, m, "counter", 1500)
		require.Equal(t, flowCount(0, 1500)+"end", next.rest())
		leave()
		f.awaitClosed(t, "slow")
		require.LessOrEqual(t, len(f.records("slow")), 3+inSockets)
		awaitStored(t, jetStreamOf(t, m), "OBJ_"+wire.RepliesBucket().Bucket, 0)
	})
}

// streamRequireNoTasks tries every door that takes tasks.
func streamRequireNoTasks(t *testing.T, m *mesh.Mesh, model, body string) {
	t.Helper()
	mesh.RequireError(t, m.Post("/api/models/"+model+"/tasks", body), 501, "unsupported", "takes no tasks")
	js := jetStreamOf(t, m)
	reply, err := js.Conn().Request(wire.SubmitPrefix+model, []byte(body), mesh.Patience)
	require.NoError(t, err)
	require.Equal(t, "unsupported", flowDecode(t, string(reply.Data)).Code)
	_, err = js.Publish(t.Context(), wire.EnqueuePrefix+model, []byte(body))
	require.NoError(t, err)
	taskAnnouncements(t, js, model, func(status task.Status) bool {
		require.Equal(t, infer.Unsupported, status.Code)
		return true
	})
}

func TestStreamsThroughFaults(t *testing.T) {
	t.Parallel()
	f := newFlowModels(t)
	for _, model := range []string{"killed", "left", "drained"} {
		f.addStream(t, model, "")
	}
	m := mesh.New(t)
	m.Push(f.dir)
	m.Gateway()

	shareMesh(t, m, "a killed replica's stream is not run again", func(t *testing.T, m *mesh.Mesh) {
		replicas := flowReplicas(m, 2, "killed")
		next, _ := streamByPredict(t, m, "killed", 5, "name", "killed", "hold_at", 2)
		next()
		replicas[next().Outputs.Replica[0]].Kill()
		require.Equal(t, "unavailable", next.rest())
		next, _ = streamByPredict(t, m, "killed", 1)
		require.Equal(t, "0 end", next.rest())
		require.Equal(t, []string{"0", "1"}, f.records("killed"))
	})

	shareMesh(t, m, "a killed gateway's stream stops", func(t *testing.T, m *mesh.Mesh) {
		gateway := m.Gateway()
		flowReplicas(m, 1, "left")
		next, _ := streamByPredict(t, m, "left", streamEndless, "name", "left")
		next()
		gateway.Kill()
		f.awaitClosed(t, "left")
	})

	shareMesh(t, m, "a drain lets a stream end, or ends it with an error", func(t *testing.T, m *mesh.Mesh) {
		for _, c := range []struct{ timeout, rest string }{{"5m", flowCount(1, 40) + "end"}, {"10ms", "unavailable"}} {
			replica := m.Replica("model", "drained", "--drain-timeout", c.timeout)
			next, _ := streamByPredict(t, m, "drained", 40, "name", c.timeout, "hold_at", 1)
			next()
			replica.Signal(syscall.SIGTERM)
			if strings.HasSuffix(c.rest, "end") {
				awaitDraining(t, m, replica)
				f.release(t, c.timeout)
			}
			require.Equal(t, c.rest, next.rest())
			require.Zero(t, replica.Wait())
		}
	})
}
