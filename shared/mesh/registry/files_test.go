package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
)

type fileStore struct {
	*Registry
	t *testing.T
}

func openFileStore(t *testing.T) fileStore {
	t.Setenv("JETINFER_CACHE", t.TempDir())
	store, err := Open(t.Context(), brokertest.Start(t).Conn)
	require.NoError(t, err)
	return fileStore{store, t}
}

func fileOf(content string) spec.File {
	return spec.File{Path: content, Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Size: int64(len(content))}
}

// push stores a model of one file, and calls between when the file is stored and the record is not.
func (s fileStore) push(name, content string, between func()) error {
	ctx, file, path := s.t.Context(), fileOf(content), filepath.Join(s.t.TempDir(), "file")
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o600))
	return s.Upload(ctx, []spec.File{file}, map[string]string{file.Digest: path}, func() error {
		between()
		return s.set(name, &spec.Model{Name: name, Versions: []*spec.Version{{Model: name, Files: []spec.File{file}}}})
	})
}

func (s fileStore) set(name string, model *spec.Model) error {
	record, err := s.Get(s.t.Context(), name)
	if err == nil {
		record.Active = model
		_, err = s.Put(s.t.Context(), name, record)
	}
	return err
}

func (s fileStore) remove(name string) {
	require.NoError(s.t, s.set(name, nil))
	require.NoError(s.t, s.SweepFiles(s.t.Context()))
}

func (s fileStore) has(content string) bool {
	stored, err := s.files.Has(s.t.Context(), fileOf(content).Digest, fileOf(content).Size)
	require.NoError(s.t, err)
	return stored
}

func TestRemovalErasesEveryRevisionsFilesButNotAnotherModels(t *testing.T) {
	s := openFileStore(t)
	for _, pushed := range [][2]string{{"a", "first"}, {"a", "second"}, {"a", "shared"}, {"b", "shared"}} {
		require.NoError(t, s.push(pushed[0], pushed[1], func() {}))
	}
	s.remove("a")
	require.Equal(t, []bool{false, false, true}, []bool{s.has("first"), s.has("second"), s.has("shared")})
}

func TestASweepTakesReplacedFilesAtOnceUnlessTheyAreSpared(t *testing.T) {
	s := openFileStore(t)
	for _, content := range []string{"first", "second", "third"} {
		require.NoError(t, s.push("a", content, func() {}))
	}
	previous := &spec.Model{Versions: []*spec.Version{{Files: []spec.File{fileOf("second")}}}}
	require.NoError(t, s.push("b", "not recorded yet", func() { require.NoError(t, s.SweepFiles(t.Context(), previous)) }))
	require.Equal(t, []bool{false, true, true, true}, []bool{s.has("first"), s.has("second"), s.has("third"), s.has("not recorded yet")})
}

func TestRemovalSparesWhatAPushHasNotRecordedYet(t *testing.T) {
	s := openFileStore(t)
	require.NoError(t, s.push("a", "own", func() {}))
	require.NoError(t, s.push("a", "shared", func() {}))
	require.NoError(t, s.push("b", "shared", func() {
		s.remove("a")
		require.Equal(t, []bool{false, true}, []bool{s.has("own"), s.has("shared")})
	}))
}

func TestAPushThatBeginsDuringASweepKeepsItsFiles(t *testing.T) {
	s := openFileStore(t)
	require.NoError(t, s.push("a", "shared", func() {}))
	require.NoError(t, s.set("a", nil))
	watcher, err := s.conn.JS.Conn().SubscribeSync("$JS.API.STREAM.INFO.KV_jetinfer-leases")
	require.NoError(t, err)
	var pushing errgroup.Group
	require.NoError(t, s.sweep(t.Context(), func(ctx context.Context, needed func(string) bool, _ bool) error {
		pushing.Go(func() error { return s.push("b", "shared", func() {}) })
		for range 12 { // More than the sweep and one look of the push ask for, so the push is waiting.
			_, err := watcher.NextMsgWithContext(ctx)
			require.NoError(t, err)
		}
		return s.files.Erase(ctx, needed)
	}))
	require.NoError(t, pushing.Wait())
	require.True(t, s.has("shared"))
}

func TestAPushWhoseLeaseLapsedSendsItsFilesAgain(t *testing.T) {
	s := openFileStore(t)
	require.NoError(t, s.push("a", "shared", func() {}))
	require.NoError(t, s.push("b", "shared", func() {
		leases, err := s.conn.JS.Stream(t.Context(), "KV_jetinfer-leases")
		require.NoError(t, err)
		require.NoError(t, leases.Purge(t.Context()))
		s.remove("a")
		require.False(t, s.has("shared"))
	}))
	require.True(t, s.has("shared"))
}
