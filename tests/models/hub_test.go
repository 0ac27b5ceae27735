package models

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// hubStandIn serves the repository acme/net, whose one file differs with each commit.
type hubStandIn struct {
	head      atomic.Int32
	downloads atomic.Int32
}

const hubWeights = "hub-weights-"

func (h *hubStandIn) handler() http.Handler {
	content := func(r *http.Request) string { return hubWeights + strings.TrimLeft(r.PathValue("commit"), "0") }
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/acme/net/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"sha": "%040d"}`, h.head.Load())
	})
	mux.HandleFunc("/api/models/acme/net/tree/{commit}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `[{"type": "file", "path": "large/weights.bin", "size": %d, "lfs": {"size": %[1]d, "oid": "%x"}}]`,
			len(content(r)), sha256.Sum256([]byte(content(r))))
	})
	mux.HandleFunc("/acme/net/resolve/{commit}/large/weights.bin", func(w http.ResponseWriter, r *http.Request) {
		h.downloads.Add(1)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content(r)))
	})
	return mux
}

func TestHubFilesBypassTheBroker(t *testing.T) {
	t.Parallel()
	hub := &hubStandIn{}
	hub.head.Store(1)
	server := httptest.NewServer(hub.handler())
	t.Cleanup(server.Close)
	dir := mesh.Folder(t, map[string]string{
		"net/model.yaml": `
source: hf://acme/net/large/weights.bin
inputs: [{name: x, datatype: FP32, shape: [1]}]
outputs: [{name: commit, datatype: INT32, shape: [1]}]
`,
		"net/model.py": `
class Model:
    def load(self, context):
        self.commit = int((context.dir / "weights.bin").read_text().split("-")[-1])

    def predict(self, inputs):
        return {"commit": self.commit}
`})
	m := mesh.New(t)
	m.Gateway()
	// Each command has an empty cache, as on a host of its own.
	start := func(args ...string) *mesh.Process {
		variables := []string{"HF_ENDPOINT=" + server.URL, "HF_HOME=" + t.TempDir(), "HF_HUB_CACHE=" + t.TempDir(), "HF_TOKEN=", "HF_TOKEN_PATH=", "HF_HUB_OFFLINE="}
		return m.Start(append(variables, args...)...)
	}
	commit := func() []int { return mesh.Output[[]int](t, m.Predict("net", `{"x": [0]}`), "commit") }

	endTap := m.Tap()

	require.Zero(t, start("push", dir).Wait())
	require.Zero(t, hub.downloads.Load(), "a push only pins")
	hub.head.Store(2)
	start("model").Await(`msg=serving`)
	require.Equal(t, []int{1}, commit(), "the branch has moved, but the pin holds")
	require.Zero(t, start("push", dir).Wait())
	require.Equal(t, []int{2}, commit())
	require.EqualValues(t, 2, hub.downloads.Load())
	require.Contains(t, m.Get("/v1/models/Acme%2Fnet").Body, `"id":"Acme/net"`)
	require.Contains(t, m.Post("/v1/embeddings", `{"model": "acme/net", "input": "a"}`).Body, "gives no embeddings")
	require.Equal(t, 404, m.Post("/v1/embeddings", `{"model": "other/net", "input": "a"}`).Status)

	traffic := endTap()
	require.Contains(t, traffic, "class Model:", "local files do pass through the broker")
	require.NotContains(t, traffic, hubWeights)
}
