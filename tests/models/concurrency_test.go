package models

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// waiterSource follows the order in each row. "meet NAME N" returns once N calls have reached it, and "wait FILE" once that exists.
const waiterSource = `import asyncio, collections, os

class Model:
    async def load(self, context):
        self.notes, self.arrived = context.parameters["notes"], collections.Counter()

    async def obey(self, order):
        verb, name, count = order.decode().split()
        self.arrived[name] += 1
        print(verb, name, self.arrived[name])
        try:
            while self.arrived[name] < int(count) and not os.path.exists(f"{self.notes}/{name}"):
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            print("cancelled", name)
            raise
        if verb == "crash":
            open(f"{self.notes}/{name}", "w")
            os._exit(3)
        return name

    async def predict(self, inputs):
`

func orderBody(order string) string { return fmt.Sprintf(`{"order": [%q]}`, order) }

func TestConcurrency(t *testing.T) {
	t.Parallel()
	dir, notes := t.TempDir(), t.TempDir()
	write := func(name, keys, predict string) {
		mesh.Write(t, dir, map[string]string{name + "/model.py": waiterSource + predict, name + "/model.yaml": fmt.Sprintf(
			"inputs: [{name: order, datatype: BYTES, shape: [-1]}]\noutputs: [{name: y, datatype: BYTES, shape: [-1]}]\nparameters: {notes: %q}\n%s", notes, keys)})
	}
	const answer = "        return {'y': await asyncio.gather(*map(self.obey, inputs['order']))}\n"
	write("wide", "concurrency: 256\ntasks: {attempts: 1}", answer)
	write("narrow", "concurrency: 2\nbatch: {max_rows: 1}", answer)
	write("streams", "streaming: true", "        for order in inputs['order']: yield {'y': [await self.obey(order)]}\n")
	m := mesh.Up(t, dir)
	together := func(count int, do func()) (wait func()) {
		var calls sync.WaitGroup
		for range count {
			calls.Go(do)
		}
		return calls.Wait
	}

	t.Run("200 calls are open at once", func(t *testing.T) {
		together(200, func() { assert.Contains(t, m.Predict("wide", orderBody("meet all 200")).Body, `"y":["all"]`) })()
	})

	t.Run("50 streams interleave", func(t *testing.T) {
		together(50, func() {
			body := m.Post("/api/models/streams/predict", `{"order": ["meet a 50", "meet b 50"]}`, "Accept", "text/event-stream").Body
			assert.Regexp(t, `(?s)"y":\["a"\].*"y":\["b"\]`, body)
		})()
	})

	t.Run("what cannot run stays in the queue", func(t *testing.T) {
		wait := together(5, func() { assert.Equal(t, http.StatusOK, m.Predict("narrow", orderBody("meet held 99")).Status) })
		mesh.Until(t, "two run and three wait", func() bool {
			queues := m.Queues("narrow")
			return queues.Running == 2 && queues.Lanes["live"].Waiting == 3 && queues.Busy > 0
		})
		mesh.Write(t, notes, map[string]string{"held": ""})
		wait()
	})

	t.Run("a caller who leaves cancels the call", func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.HTTP+"/api/models/wide/predict", strings.NewReader(orderBody("meet nobody 2")))
		require.NoError(t, err)
		wait := together(1, func() {
			_, err := http.DefaultClient.Do(request) //nolint:bodyclose // There is no answer.
			assert.ErrorIs(t, err, context.Canceled)
		})
		m.Broker.Await("meet nobody 1")
		leave()
		wait()
		m.Broker.Await("cancelled nobody")
	})

	t.Run("another's crash costs no attempt", func(t *testing.T) {
		submit := func(order string) string {
			return mesh.Decode[task.Status](t, fixture.TaskPost(m, "wide", orderBody(order))).ID
		}
		innocent := submit("meet crash 99")
		wait := together(1, func() { assert.Equal(t, http.StatusOK, m.Predict("wide", orderBody("meet crash 99")).Status) })
		culprit := submit("crash crash 3")
		require.Equal(t, "model_crashed", string(fixture.TaskEnds(t, m, culprit, task.Failed, 1).Code))
		fixture.TaskEnds(t, m, innocent, task.Succeeded, 1)
		wait()
	})
}
