package access

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// gateModel notes the first value of each request in a file, and holds the one with 0 while another file exists.
const gateModel = `
import os, time

class Model:
    def predict(self, inputs, parameters):
        value = int(inputs["x"][0][0])
        with open(parameters["folder"] + "/order", "a") as order:
            print(value, end=" ", file=order)
        while value == 0 and os.path.exists(parameters["folder"] + "/hold"):
            time.sleep(0.005)
        return {"y": inputs["x"]}
`

const relayModel = `
class Model:
    def load(self, context):
        self.gate = context.model("gate")

    def predict(self, inputs):
        return self.gate.predict(x=inputs["x"])
`

// crowdedMesh has the model gate, which the ensemble chain and the Python model relay call, and keys with limits.
type crowdedMesh struct {
	*mesh.Mesh
	control string
}

func TestPrioritiesAndLimitsOfKeys(t *testing.T) {
	t.Parallel()
	const input, output = "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\n", "outputs: [{name: y, datatype: FP32, shape: [-1, -1]}]\n"
	control := t.TempDir()
	dir := mesh.Folder(t, map[string]string{
		"gate/model.py": gateModel, "gate/model.yaml": fmt.Sprintf("%s%sparameters: {folder: %q}\n", input, output, control),
		"relay/model.py": relayModel, "relay/model.yaml": input + output,
		"chain/model.yaml": input + "steps: {inner: {model: gate, inputs: {x: x}}}\noutputs: [{name: y, from: inner.y}]\n",
	})
	keys := fixture.KeysFile(t, fixture.UsualKeys()+fixture.KeyEntry("bulk", "client", ", priority: low")+
		fixture.KeyEntry("vip", "client", ", priority: high")+fixture.KeyEntry("narrow", "client", ", models: [chain, relay]"))
	m := crowdedMesh{mesh.Up(t, dir, "--keys", keys), control}
	t.Run("priorities", m.keepsPriorities)
	t.Run("models", m.limitsAKeyToItsModels)
}

func rowOf(value int) string { return fmt.Sprintf(`{"x": [[%d]]}`, value) }

func (m crowdedMesh) get(key, path string) mesh.Answer {
	return m.Do(http.MethodGet, path, "", fixture.Bearer(key)...)
}

func (m crowdedMesh) order() string {
	text, _ := os.ReadFile(m.control + "/order") // It is missing until the first run.
	return string(text)
}

// keepsPriorities queues work on every API behind a run, and reads at which priority each waits.
func (m crowdedMesh) keepsPriorities(t *testing.T) {
	var calls sync.WaitGroup
	post := func(key, path, body string, headers ...string) {
		calls.Go(func() {
			if answer := m.Post(path, body, append(headers, fixture.Bearer(key)...)...); answer.Status/100 != 2 {
				t.Errorf("%s: %d %s", path, answer.Status, answer.Body)
			}
		})
	}
	overNATS := func(key, subject string, value int, header nats.Header) {
		conn := fixture.NATSClient(t, m.NATS, key, nats.Token(fixture.KeyOf(key)))
		calls.Go(func() {
			reply, err := conn.RequestMsg(&nats.Msg{Subject: subject, Data: []byte(rowOf(value)), Header: header}, mesh.Patience)
			if err != nil || reply.Header.Get(micro.ErrorHeader) != "" {
				t.Errorf("%s: %v %v", subject, err, reply)
			}
		})
	}
	mesh.Write(t, m.control, map[string]string{"hold": ""})
	post("shop", "/api/models/gate/predict", rowOf(0))
	mesh.Until(t, "the gate is held", func() bool { return m.order() == "0 " })

	// A value is 1 for what should be high, 2 for normal and 3 for low.
	post("shop", "/api/models/gate/predict?priority=low", rowOf(3))
	post("bulk", "/api/models/gate/predict?priority=high", rowOf(3))
	overNATS("bulk", "jetinfer.infer.gate", 3, nats.Header{"Jetinfer-Priority": {"high"}, "jetinfer-key-priority": {"high"}})
	overNATS("bulk", "jetinfer.submit.gate", 3, nil)
	post("vip", "/api/models/gate/predict", rowOf(2), "Jetinfer-Priority", "normal")
	post("shop", "/v2/models/gate/infer", `{"parameters": {"priority": 1}, "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]}]}`)
	post("vip", "/api/models/relay/predict", rowOf(1))
	overNATS("lab", "jetinfer.infer.chain", 1, nats.Header{"Jetinfer-Priority": {"high"}})
	grpc := m.API("gRPC")
	calls.Go(func() {
		ctx := metadata.AppendToOutgoingContext(t.Context(), append(fixture.Bearer("lab"), "jetinfer-priority", "high")...)
		if _, err := grpc.Call(ctx, "gate", []byte{0, 0, 0x80, 0x3f}); err != nil {
			t.Error(err)
		}
	})
	shop := &client.Client{URL: m.HTTP, APIKey: fixture.KeyOf("shop")}
	ensembleTask := fixture.ClientSubmit(t, shop, "chain", map[string]any{"x": [][]int{{1}}}, &client.SubmitOptions{Priority: client.High})
	require.Equal(t, client.High, ensembleTask.Priority)

	mesh.Until(t, "all wait at their priorities", func() bool {
		for _, q := range mesh.Decode[struct{ Queues []status.Queues }](t, m.get("admin", "/api/queues")).Queues {
			live, tasks := q.Lanes[infer.Live], q.Lanes[infer.Tasks]
			if q.Model == "gate" {
				return [...]int64{live.Waiting, live.WaitingHigh, live.WaitingLow, tasks.Waiting, tasks.WaitingHigh, tasks.WaitingLow} == [...]int64{8, 4, 3, 2, 1, 1}
			}
		}
		return false
	})
	require.Contains(t, m.get("admin", "/metrics").Body, `jetinfer_queue_waiting_by_priority{lane="live",model="gate",priority="low"} 3`)
	require.NoError(t, os.Remove(m.control+"/hold"))
	calls.Wait()
	fixture.ClientFinish(t, shop, ensembleTask.ID, client.Succeeded)
	mesh.Until(t, "all have run", func() bool { return len(strings.Fields(m.order())) == 11 })
	require.Equal(t, "0 1 1 1 1 1 2 3 3 3 3 ", m.order())
	mesh.RequireError(t, m.Post("/api/models/gate/predict?priority=urgent", rowOf(1), fixture.Bearer("shop")...), 400, "invalid_input", "high, normal or low")
}

func (m crowdedMesh) limitsAKeyToItsModels(t *testing.T) {
	key := fixture.Bearer("narrow")
	for _, model := range []string{"chain", "relay"} {
		require.Equal(t, [][]int{{7}}, mesh.Output[[][]int](t, m.Post("/api/models/"+model+"/predict", rowOf(7), key...), "y"))
		require.Equal(t, 200, m.get("narrow", "/v2/models/"+model+"/ready").Status)
	}
	for _, model := range []string{"gate", "absent"} {
		for _, path := range []string{"/v2/models/%s", "/v2/models/%s/config", "/v2/models/%s/versions/1", "/v1/models/%s", "/openapi.json?model=%s", "/api/tasks?model=%s"} {
			require.Equal(t, 403, m.get("narrow", fmt.Sprintf(path, model)).Status, path)
		}
		for _, path := range []string{"/api/models/%s/predict", "/api/models/%s/tasks", "/v2/models/%s/infer", "/v2/models/%s/generate_stream"} {
			mesh.RequireError(t, m.Post(fmt.Sprintf(path, model), rowOf(7), key...), 403, "forbidden", "limited to chain, relay")
		}
		for path, body := range map[string]string{"/v1/embeddings": `"input": "a"`, "/v1/chat/completions": `"messages": [{"role": "user", "content": "a"}]`} {
			require.Equal(t, 403, m.Post(path, fmt.Sprintf(`{"model": %q, %s}`, model, body), key...).Status, path)
		}
	}
	for _, listing := range []mesh.Answer{m.get("narrow", "/api/models"), m.get("narrow", "/v1/models"), m.Post("/v2/repository/index", "{}", key...)} {
		require.Contains(t, listing.Body, `"relay"`)
		require.NotRegexp(t, `("name":|[\[,])"gate"`, listing.Body)
	}
	require.NotContains(t, m.get("narrow", "/openapi.json").Body, "/models/gate/")
	require.JSONEq(t, `{"name": "narrow", "role": "client", "models": ["chain", "relay"]}`, m.get("narrow", "/api/me").Body)

	_, err := m.API("gRPC").Call(metadata.AppendToOutgoingContext(t.Context(), key...), "gate", make([]byte, 4))
	require.Equal(t, codes.PermissionDenied, grpcstatus.Code(err), err)
	conn := fixture.NATSClient(t, m.NATS, "narrow", nats.Token(fixture.KeyOf("narrow")))
	require.Contains(t, string(fixture.RequestNATS(t, conn, "jetinfer.infer.chain", rowOf(7), nil).Data), "[[7]]")
	for _, subject := range []string{"jetinfer.infer.gate", "jetinfer.submit.gate"} {
		require.NoError(t, conn.PublishRequest(subject, conn.NewInbox(), []byte(rowOf(7))))
		fixture.RequireViolation(t, conn, subject)
	}
}
