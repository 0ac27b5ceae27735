package serving

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// countingSource says which push it is of, and how many runs it has had. It fails or waits for a file if it is told to.
const countingSource = `import os, time

class Model:
    runs = 0

    def predict(self, text: str) -> str:
        self.runs += 1
        if text == "fail": raise RuntimeError(f"run {self.runs}")
        while text.startswith("/") and not os.path.exists(text): time.sleep(0.01)
        return f"%s run {self.runs}"
`

const askingSource = `class Model:
    def load(self, context):
        self.model = context.model

    def predict(self, text: str) -> str:
        try:
            return str(self.model("lookup" if text == "task" else "leaf").predict(text=text))
        except Exception as error:
            return f"fell back: {error}"
`

func chainTo(model, more string) string {
	return "runtime: ensemble\ninputs: [{name: text, datatype: BYTES, shape: [-1]}]\n" +
		"steps: {only: {model: " + model + ", inputs: {text: text}}}\noutputs: [{name: output, from: only.output}]\n" + more
}

func TestCache(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{
		"leaf/model.py":     fmt.Sprintf(countingSource, "first"),
		"lookup/model.py":   fmt.Sprintf(countingSource, "first"),
		"lookup/model.yaml": "cache: true",
		"asker/model.py":    askingSource,
		"outer/model.yaml":  chainTo("asker", "cache: true"),
		"plain/model.yaml":  chainTo("lookup", ""),
		"double/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx"),
		"double/model.yaml": "cache: {shared: true}",
	})
	m := mesh.Up(t, dir)
	m.Gateway("--keys", fixture.KeysFile(t, fixture.UsualKeys()))
	ask := func(key, model, text string, headers ...string) mesh.Answer {
		name, query, _ := strings.Cut(model, "?")
		return m.Post("/api/models/"+name+"/predict?"+query, fmt.Sprintf(`{"text": [%q]}`, text), append(fixture.Bearer(key), headers...)...)
	}
	expect := func(t *testing.T, answer mesh.Answer, result, text string) {
		t.Helper()
		require.Contains(t, answer.Body, text)
		require.Equal(t, result, answer.Header.Get(infer.HeaderCache), answer.Body)
	}

	t.Run("keys, bypass and steps", func(t *testing.T) {
		expect(t, ask("shop", "plain", "a"), "", "first run 1")
		expect(t, ask("shop", "plain", "a"), "", "first run 1")
		expect(t, ask("lab", "plain", "a"), "", "first run 2")
		expect(t, ask("shop", "plain", "a", "Cache-Control", "No-Cache"), "", "first run 3")
		expect(t, ask("shop", "plain", "a"), "", "first run 3")
		expect(t, ask("shop", "plain?param.p=1", "a"), "", "first run 4")
		expect(t, ask("shop", "plain", "fail"), "", "model_failed")
		expect(t, ask("shop", "plain", "b"), "", "first run 6")
	})

	t.Run("a caller who leaves takes no run from another", func(t *testing.T) {
		gate := filepath.Join(t.TempDir(), "gate")
		patient := make(chan mesh.Answer, 1)
		go func() { patient <- ask("shop", "outer", gate) }()
		mesh.RequireError(t, ask("shop", "outer?timeout=200ms", gate), http.StatusGatewayTimeout, "deadline_exceeded", "200ms")
		require.NoError(t, os.WriteFile(gate, nil, 0o600))
		require.Contains(t, (<-patient).Body, "first run")
		expect(t, ask("shop", "outer", gate), "hit", "first run")
	})

	t.Run("a push of a model that code calls", func(t *testing.T) {
		before := ask("shop", "outer", "a")
		expect(t, before, "miss", "first run")
		expect(t, ask("shop", "outer", "a"), "hit", before.Body)
		expect(t, ask("lab", "outer", "a"), "miss", "first run")
		for range 2 {
			expect(t, ask("shop", "outer", "fail"), "miss", "fell back")
		}
		mesh.Write(t, dir, map[string]string{"leaf/model.py": fmt.Sprintf(countingSource, "second")})
		m.Push(filepath.Join(dir, "leaf"))
		expect(t, ask("shop", "outer", "a"), "miss", "second run 1")
		expect(t, ask("shop", "outer", "a"), "hit", "second run 1")
	})

	t.Run("a task's calls keep to its Cache-Control", func(t *testing.T) {
		submit := func(headers ...string) string {
			task := m.Post("/api/models/asker/tasks", `{"text": "task"}`, append(fixture.Bearer("shop"), headers...)...)
			id := mesh.Decode[struct{ ID string }](t, task).ID
			return m.Do(http.MethodGet, "/api/tasks/"+id+"/result?wait=30s", "", fixture.Bearer("shop")...).Body
		}
		require.Contains(t, submit(), "first run 7")
		require.Contains(t, submit(), "first run 7")
		require.Contains(t, submit("Cache-Control", "no-cache"), "first run 8")
	})

	t.Run("Triton's configuration", func(t *testing.T) {
		config := m.Do(http.MethodGet, "/v2/models/double/config", "", fixture.Bearer("shop")...).Body
		require.Contains(t, config, `"response_cache":{"enable":true}`)
	})

	t.Run("gRPC and NATS", func(t *testing.T) {
		conn, err := grpc.NewClient(m.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		require.NoError(t, err)
		defer conn.Close()
		for _, c := range [][3]string{{"shop", "public", "miss"}, {"lab", "public", "hit"}, {"lab", "no-cache", "miss"}} {
			var header metadata.MD
			ctx := metadata.AppendToOutgoingContext(t.Context(), append(fixture.Bearer(c[0]), "cache-control", c[1])...)
			require.NoError(t, conn.Invoke(ctx, mesh.InferMethod, mesh.InferMessage("double", make([]byte, 16)), &emptypb.Empty{}, grpc.Header(&header)))
			require.Equal(t, []string{c[2]}, header.Get(infer.HeaderCache))
		}
		client := m.Connect()
		mesh.Until(t, "a NATS caller has a hit", func() bool { // Each process that admits it has a cache of its own.
			return fixture.AskNATS(client, "double", fixture.FourOnes).Header.Get(infer.HeaderCache) == "hit"
		})
		expect(t, fixture.AskNATS(client, "double", fixture.FourOnes, "Cache-Control", "no-cache"), "miss", "[[2,2,2,2]]")
	})

	mesh.Until(t, "the step's hits are counted", func() bool {
		return strings.Contains(m.Do(http.MethodGet, "/metrics", "", fixture.Bearer("admin")...).Body,
			`jetinfer_cache_requests_total{model="lookup",result="hit",version="1"} 3`)
	})
}
