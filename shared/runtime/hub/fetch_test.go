package hub_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const model = "onnx/model.onnx"

func (s *standIn) blobPath(name string) string {
	return filepath.Join(s.dir, "blobs", s.pinned(name).ETag)
}

// cutOff sends the model's bytes from start to end, and then breaks the connection.
func (s *standIn) cutOff(start, end int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		content := s.files[model]
		w.Header().Set("Content-Length", fmt.Sprint(len(content)-start))
		if start > 0 {
			w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, len(content)-1, len(content)))
			w.WriteHeader(http.StatusPartialContent)
		}
		fmt.Fprint(w, content[start:end])
	}
}

func TestFetchFillsTheStandardLayout(t *testing.T) {
	s := newStandIn(t)
	for name := range s.files {
		path := s.requireFetched(t, s.pinned(name))
		require.Equal(t, filepath.Join(s.dir, "snapshots", commit, name), path)
		target, err := os.Readlink(path)
		require.NoError(t, err)
		require.Equal(t, s.blobPath(name), filepath.Join(filepath.Dir(path), target))
	}
	s.inject()
	s.requireFetched(t, s.pinned(model))
	unchanged := s.pinned(model)
	unchanged.Commit = strings.Repeat("f", 40)
	s.requireFetched(t, unchanged)
	require.Zero(t, s.requestCount())
}

func TestFetchRepairsADamagedCache(t *testing.T) {
	s := newStandIn(t)
	s.requireFetched(t, s.pinned(model))
	require.NoError(t, os.Truncate(s.blobPath(model), 10))
	s.requireFetched(t, s.pinned(model))
	require.NoError(t, os.Remove(s.blobPath(model)))
	s.requireFetched(t, s.pinned(model))
}

func TestConcurrentFetchesDownloadOnce(t *testing.T) {
	s := newStandIn(t)
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			_, err := newClient().Fetch(t.Context(), s.pinned(model))
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.Equal(t, 1, s.requestCount())
}

func TestFetchHonoursTheStandardLock(t *testing.T) {
	s := newStandIn(t)
	path := filepath.Join(s.dir, "..", ".locks", "models--acme--net", s.pinned(model).ETag+".lock")
	writeFile(t, path, "")
	lock := flock.New(path)
	require.NoError(t, lock.Lock())
	defer lock.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := newClient().Fetch(ctx, s.pinned(model))
	require.ErrorContains(t, err, "locking "+path)
}

func TestFetchResumesWhileItMakesProgress(t *testing.T) {
	s := newStandIn(t)
	var faults []http.HandlerFunc
	for start := 0; start < 800; start += 100 {
		faults = append(faults, s.cutOff(start, start+100))
	}
	s.inject(faults...)
	s.requireFetched(t, s.pinned(model))
	_, ranges := s.headers("Range")
	require.Equal(t, []string{"bytes=800-"}, ranges)
}

func TestFetchGivesUpAndTheNextResumes(t *testing.T) {
	s := newStandIn(t)
	s.inject(slices.Repeat([]http.HandlerFunc{s.cutOff(0, 300)}, 9)...)
	_, err := newClient().Fetch(t.Context(), s.pinned(model))
	require.ErrorContains(t, err, "giving up after 5 attempts")
	require.Equal(t, 5, s.requestCount())
	require.NoFileExists(t, s.blobPath(model))
	require.NoDirExists(t, filepath.Join(s.dir, "snapshots"))

	s.inject()
	s.requireFetched(t, s.pinned(model))
	_, ranges := s.headers("Range")
	require.Equal(t, []string{"bytes=300-"}, ranges)
}

func TestFetchRecoversFromWhatWasLeft(t *testing.T) {
	for name, prepare := range map[string]func(s *standIn) (left string){
		"bad bytes":     func(*standIn) string { return "junk" },
		"too many":      func(s *standIn) string { return s.files[model] + "junk" },
		"all the bytes": func(s *standIn) string { s.inject(status(http.StatusNotFound)); return s.files[model] },
		"range ignored": func(s *standIn) string { s.inject(answer(s.files[model])); return "0123" },
		"wrong range":   func(s *standIn) string { s.inject(s.cutOff(7, 1000)); return "0123" },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStandIn(t)
			writeFile(t, s.blobPath(model)+".incomplete", prepare(s))
			s.requireFetched(t, s.pinned(model))
			require.NoFileExists(t, s.blobPath(model)+".incomplete")
		})
	}
}

func TestWrongContentIsNeverKept(t *testing.T) {
	s := newStandIn(t)
	for _, name := range []string{model, "config.json"} {
		for want, body := range map[string]string{
			"its digest is":     strings.Repeat("x", len(s.files[name])),
			"it is longer than": s.files[name] + "x",
		} {
			s.inject(answer(body))
			_, err := newClient().Fetch(t.Context(), s.pinned(name))
			require.ErrorContains(t, err, want)
			blobs, err := os.ReadDir(filepath.Join(s.dir, "blobs"))
			require.NoError(t, err)
			require.Empty(t, blobs)
		}
	}
}

func TestSilenceEndsAnAttempt(t *testing.T) {
	s := newStandIn(t)
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.02")
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	silentBody := func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		silent(w, r)
	}
	for _, fault := range []http.HandlerFunc{silent, silentBody} {
		s.inject(slices.Repeat([]http.HandlerFunc{fault}, 10)...)
		_, err := newClient().Fetch(t.Context(), s.pinned(model))
		require.ErrorContains(t, err, "nothing arrived for 20ms (HF_HUB_DOWNLOAD_TIMEOUT)")
	}
}

func TestFetchStopsWithItsContext(t *testing.T) {
	s := newStandIn(t)
	ctx, cancel := context.WithCancel(t.Context())
	s.inject(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	_, err := newClient().Fetch(ctx, s.pinned(model))
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 1, s.requestCount())
}

func TestFetchStaysInsideTheCache(t *testing.T) {
	s := newStandIn(t)
	for _, spoil := range []func(*spec.HubFile){
		func(f *spec.HubFile) { f.Repo = "acme/../../net" },
		func(f *spec.HubFile) { f.Commit = "../.." },
		func(f *spec.HubFile) { f.RepoPath = "../../x" },
		func(f *spec.HubFile) { f.RepoPath = `..\x` },
		func(f *spec.HubFile) { f.RepoPath = "" },
		func(f *spec.HubFile) { f.ETag = "../x" },
		func(f *spec.HubFile) { f.Size = -1 },
	} {
		file := s.pinned(model)
		spoil(&file)
		_, err := newClient().Fetch(t.Context(), file)
		require.Error(t, err, file)
	}
	require.NoDirExists(t, filepath.Dir(s.dir))
	require.Zero(t, s.requestCount())
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	s := newStandIn(t)
	elsewhere := filepath.Join(t.TempDir(), "token")
	writeFile(t, filepath.Join(os.Getenv("HF_HOME"), "token"), "login\n")
	writeFile(t, elsewhere, "mounted\n")
	for _, step := range []struct{ variable, value, want string }{
		{"HF_TOKEN", "", "login"}, {"HF_TOKEN_PATH", elsewhere, "mounted"}, {"HF_TOKEN", "set", "set"},
	} {
		t.Setenv(step.variable, step.value)
		require.NoError(t, os.RemoveAll(s.dir))
		s.inject()
		s.requireFetched(t, s.pinned(model))
		atHub, atStorage := s.headers("Authorization")
		require.Equal(t, []string{"Bearer " + step.want}, atHub)
		require.Equal(t, []string{""}, atStorage)
	}
}

func TestCacheFolderFollowsTheStandardVariables(t *testing.T) {
	s, home := newStandIn(t), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("HF_HOME", "")
	for _, step := range []struct{ variable, value, want string }{
		{"XDG_CACHE_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", home + "/xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"},
		{"HF_HUB_CACHE", "$HOME/models", "models"},
	} {
		t.Setenv(step.variable, step.value)
		require.Equal(t, filepath.Join(home, step.want, "models--acme--net", "snapshots", commit, model), s.requireFetched(t, s.pinned(model)))
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for variable, value := range map[string]string{"HF_ENDPOINT": "no-scheme", "HF_HUB_DOWNLOAD_TIMEOUT": "5m"} {
		t.Run(variable, func(t *testing.T) {
			s := newStandIn(t)
			t.Setenv(variable, value)
			client := newClient()
			_, err := client.Resolve(t.Context(), modelSource, nil)
			require.ErrorContains(t, err, variable)
			_, err = client.Fetch(t.Context(), s.pinned(model))
			require.ErrorContains(t, err, variable)
		})
	}
}
