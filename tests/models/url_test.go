package models

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// labelled is a model that answers with the first line of a file from its source.
func labelled(source, file string) string {
	return fmt.Sprintf("op: classify\nwith: {labels: %q}\nsource: %s\n", file, source)
}

func labelOf(t *testing.T, m *mesh.Mesh, model string) string {
	return m.Predict(model, `{"scores": [[1]]}`).Body
}

func TestSourcesAtURLs(t *testing.T) {
	t.Parallel()
	var content atomic.Value
	content.Store("pinned-label")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/public.txt" {
			fmt.Fprint(w, content.Load())
		} else if r.URL.RawQuery == "sig=hush" {
			fmt.Fprint(w, "private-label")
		}
	}))
	t.Cleanup(server.Close)
	authority := mesh.Folder(t, map[string]string{"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))})
	dir := mesh.Folder(t, map[string]string{
		"public/model.yaml":  labelled(server.URL+"/public.txt", "public.txt"),
		"private/model.yaml": labelled(server.URL+"/private.txt?sig=hush", "private.txt"),
	})
	m := mesh.New(t)
	m.Gateway()
	// Each command has an empty cache, as on a host of its own.
	start := func(args ...string) *mesh.Process {
		return m.Start(append([]string{"SSL_CERT_FILE=" + filepath.Join(authority, "ca.pem"), "JETINFER_CACHE=" + t.TempDir()}, args...)...)
	}
	var mu sync.Mutex
	var traffic bytes.Buffer
	tap := m.Connect()
	_, err := tap.Subscribe(">", func(msg *nats.Msg) {
		mu.Lock()
		defer mu.Unlock()
		traffic.Write(msg.Data)
	})
	require.NoError(t, err)
	require.NoError(t, tap.Flush())

	push := start("push", dir)
	require.Zero(t, push.Wait(), push.Output())
	require.NoError(t, tap.Drain())
	mesh.Until(t, "the tap has seen everything", tap.IsClosed)
	mu.Lock()
	defer mu.Unlock()
	require.Contains(t, traffic.String(), "private-label", "replicas could not fetch it without the secret")
	require.NotContains(t, traffic.String(), "pinned-label")
	require.NotContains(t, traffic.String()+push.Output(), "hush")

	content.Store("PINNED-LABEL")
	refusing := start("preprocess")
	refusing.Await(`public.txt.*it has changed since the push`)
	refusing.Kill()
	content.Store("pinned-label")
	start("preprocess").AwaitNth(2, `msg=serving`)
	require.Contains(t, labelOf(t, m, "public"), "pinned-label")
	require.Contains(t, labelOf(t, m, "private"), "private-label")
}
