package models

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// labelled is a model that answers with the first line of a file from its source.
func labelled(source, file string) string {
	return fmt.Sprintf("op: classify\nwith: {labels: %q}\nsource: %s\n", file, source)
}

func labelOf(m *mesh.Mesh, model string) string {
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
	endTap := m.Tap()

	push := start("push", dir)
	require.Zero(t, push.Wait(), push.Output())
	traffic := endTap()
	require.Contains(t, traffic, "private-label", "replicas could not fetch it without the secret")
	require.NotContains(t, traffic, "pinned-label")
	require.NotContains(t, traffic+push.Output(), "hush")

	content.Store("PINNED-LABEL")
	refusing := start("preprocess")
	refusing.Await(`public.txt.*it has changed since the push`)
	refusing.Kill()
	content.Store("pinned-label")
	start("preprocess").AwaitNth(2, `msg=serving`)
	require.Contains(t, labelOf(m, "public"), "pinned-label")
	require.Contains(t, labelOf(m, "private"), "private-label")
}
