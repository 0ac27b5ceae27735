package serving

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// Each step changes its input in place, and both the first and the last read x. Unless one sees another's
// change, y is (x + 1) + (x + 1 + 1).
var changingSteps = map[string]string{
	"add/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}, {name: z, datatype: FP32, shape: [-1, -1], optional: true}]\n" +
		"outputs: [{name: y, datatype: FP32, shape: [-1, -1]}]\nbatch: true\n",
	"add/model.py": "class Model:\n    def predict(self, inputs):\n        inputs['x'] += 1 + inputs.get('z', 0)\n        return {'y': inputs['x']}\n",
	"chain/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\noutputs: [{name: y, from: c.y}]\n" +
		"steps: {a: {model: add, inputs: {x: x}}, b: {model: add, inputs: {x: a.y}}, c: {model: add, inputs: {x: x, z: b.y}}}\n",
}

func callChain(t *testing.T, api mesh.API, value float32, floats int) {
	repeated := func(value float32) []byte { return bytes.Repeat(tensor.New("", nil, []float32{value}).Data, floats) }
	y, err := api.Call(t.Context(), "chain", repeated(value))
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(repeated(2*value+3), y), "the answer to %v is another", value)
}

func callChainAtOnce(t *testing.T, api mesh.API) {
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range 4 {
				callChain(t, api, float32(10*caller+i), shm.MinSize/4+i*50_000)
			}
		})
	}
	callers.Wait()
}

func TestLargeTensorsInOneProcess(t *testing.T) {
	t.Parallel()
	callChainAtOnce(t, mesh.Up(t, mesh.Folder(t, changingSteps)).API("HTTP"))
}

func TestLargeTensorsBetweenProcesses(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(mesh.Folder(t, changingSteps))
	m.Gateway()
	m.Start("ensemble")
	replica := m.Start("model")
	api, conn := m.API("HTTP"), m.Connect()
	requests, err := conn.SubscribeSync(wire.DirectSubject("*", 1))
	require.NoError(t, err)
	replies, err := conn.SubscribeSync(wire.ReplySubject("*"))
	require.NoError(t, err)
	countHandles := func(sub *nats.Subscription, stored func(body []byte) wire.Stored) (count int) {
		require.NoError(t, conn.Flush())
		for waiting, _, _ := sub.Pending(); waiting > 0; waiting-- {
			msg, err := sub.NextMsg(mesh.Patience)
			require.NoError(t, err)
			if shm.IsHandle(stored(msg.Data).Name) {
				count++
			}
		}
		return count
	}
	// The tensors are larger than a message may be.
	mesh.Until(t, "all four hops are handles, both ways", func() bool {
		callChain(t, api, 5, 300_000)
		sent := countHandles(requests, func(body []byte) wire.Stored {
			envelope, err := wire.DecodeEnvelope(body)
			require.NoError(t, err)
			return envelope.Requests[0].Stored
		})
		return min(sent, countHandles(replies, func(body []byte) wire.Stored {
			frames, err := wire.DecodeFrames(body)
			require.NoError(t, err)
			return frames[0].Stored
		})) == 4
	})
	callChainAtOnce(t, api)

	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", replica.PID()))
	require.NoError(t, err)
	require.Contains(t, string(maps), "/memfd:jetinfer-")
	require.NotContains(t, string(maps), "/dev/shm")
	replica.Kill()
	m.Start("model")
	callChainAtOnce(t, api)
}
