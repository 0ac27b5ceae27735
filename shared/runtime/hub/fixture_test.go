package hub_test

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

const (
	commit      = "0123456789abcdef0123456789abcdef01234567"
	modelSource = "hf://acme/net/onnx/model.onnx"
)

// standIn serves the repository acme/net as the Hub does: the listing comes in
// pages, and large files come from another host.
type standIn struct {
	*httptest.Server
	files map[string]string
	// dir is the repository's folder in the cache.
	dir string

	mu sync.Mutex
	// faults answer the next requests to the Hub, one each.
	faults           []http.HandlerFunc
	requests, stored []*http.Request
}

func isLarge(name string) bool { return strings.HasSuffix(name, ".onnx") }

// newStandIn also points the environment at the stand-in and at an empty cache.
func newStandIn(t *testing.T) *standIn {
	s := &standIn{files: map[string]string{
		"config.json":      "{}",
		"empty":            "",
		"odd #1?@2x.txt":   "odd",
		"onnx/config.json": `{"opset": 17}`,
		"onnx/model.onnx":  strings.Repeat("0123456789", 100),
	}}
	content := func(w http.ResponseWriter, r *http.Request, name string) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(s.files[name]))
	}
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.stored = append(s.stored, r)
		s.mu.Unlock()
		content(w, r, r.URL.Path[1:])
	}))
	t.Cleanup(storage.Close)

	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/acme/net/revision/main", answer(`{"sha": "`+commit+`"}`))
	mux.HandleFunc("/api/models/acme/net/revision/refs%2Fpr%2F1", answer(`{"sha": "`+commit+`"}`))
	mux.HandleFunc("/api/models/acme/net/tree/"+commit, s.servePage)
	mux.HandleFunc("/acme/net/resolve/"+commit+"/{name...}", func(w http.ResponseWriter, r *http.Request) {
		if name := r.PathValue("name"); isLarge(name) {
			http.Redirect(w, r, storage.URL+"/"+name, http.StatusFound)
		} else {
			content(w, r, name)
		}
	})
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r)
		handle := mux.ServeHTTP
		if len(s.faults) > 0 {
			handle, s.faults = s.faults[0], s.faults[1:]
		}
		s.mu.Unlock()
		handle(w, r)
	}))
	t.Cleanup(s.Close)

	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HF_ENDPOINT", s.URL+"/")
	t.Setenv("HF_HOME", t.TempDir())
	s.dir = filepath.Join(os.Getenv("HF_HOME"), "hub", "models--acme--net")
	return s
}

func (s *standIn) servePage(w http.ResponseWriter, r *http.Request) {
	const pageSize = 3
	names := slices.Sorted(maps.Keys(s.files))
	start, _ := strconv.Atoi(r.FormValue("cursor"))
	if start+pageSize < len(names) {
		w.Header().Set("Link", fmt.Sprintf(`<%s%s?recursive=true&cursor=%d>; rel="next"`, s.URL, r.URL.Path, start+pageSize))
	}
	page := []map[string]any{{"type": "directory", "path": "onnx", "oid": commit}}
	for _, name := range names[start:min(start+pageSize, len(names))] {
		file := s.pinned(name)
		item := map[string]any{"type": "file", "path": name, "size": file.Size, "oid": file.ETag}
		if isLarge(name) {
			item["oid"], item["lfs"] = commit, map[string]any{"oid": file.ETag, "size": file.Size}
		}
		page = append(page, item)
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (s *standIn) pinned(name string) spec.HubFile {
	content := s.files[name]
	etag := fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content)))
	if isLarge(name) {
		etag = fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	}
	return spec.HubFile{Path: name, Repo: "acme/net", Commit: commit, RepoPath: name, ETag: etag, Size: int64(len(content))}
}

// inject sets the answers to the next requests, and forgets the earlier ones.
func (s *standIn) inject(faults ...http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults, s.requests, s.stored = faults, nil, nil
}

// headers gives one header of each request to the Hub, and to the host of large files.
func (s *standIn) headers(name string) (atHub, atStorage []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		atHub = append(atHub, r.Header.Get(name))
	}
	for _, r := range s.stored {
		atStorage = append(atStorage, r.Header.Get(name))
	}
	return atHub, atStorage
}

func (s *standIn) requestCount() int {
	atHub, _ := s.headers("")
	return len(atHub)
}

func answer(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Message", "the Hub's reason")
		w.WriteHeader(code)
	}
}

func newClient() *hub.Client { return hub.NewClient(slog.New(slog.DiscardHandler)).Hurry() }

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// requireFetched fetches a file with a new client and checks its content.
func (s *standIn) requireFetched(t *testing.T, file spec.HubFile) string {
	t.Helper()
	path, err := newClient().Fetch(t.Context(), file)
	require.NoError(t, err)
	require.Equal(t, s.files[file.RepoPath], readFile(t, path))
	return path
}
