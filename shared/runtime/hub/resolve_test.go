package hub_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestResolveFile(t *testing.T) {
	s := newStandIn(t)
	want := s.pinned("onnx/model.onnx")
	want.Path = "model.onnx"
	for _, revision := range []string{"@" + commit, "", "@main", "@refs/pr/1"} {
		files, err := newClient().Resolve(t.Context(), modelSource+revision, nil)
		require.NoError(t, err)
		require.Equal(t, []spec.HubFile{want}, files)
	}
	require.Equal(t, commit, readFile(t, filepath.Join(s.dir, "refs", "main")))
	require.Equal(t, commit, readFile(t, filepath.Join(s.dir, "refs", "refs", "pr", "1")))

	files, err := newClient().Resolve(t.Context(), "hf://acme/net/odd #1?@2x.txt@main", nil)
	require.NoError(t, err)
	require.Equal(t, []spec.HubFile{s.pinned("odd #1?@2x.txt")}, files)
}

func TestResolveRepository(t *testing.T) {
	s := newStandIn(t)
	for globs, names := range map[string][]string{
		"":                   {"config.json", "empty", "odd #1?@2x.txt", "onnx/config.json", "onnx/model.onnx"},
		"*.json":             {"config.json", "onnx/config.json"},
		"*.onnx onnx/ empt?": {"empty", "onnx/config.json", "onnx/model.onnx"},
		"[!o]*":              {"config.json", "empty"},
	} {
		var want []spec.HubFile
		for _, name := range names {
			want = append(want, s.pinned(name))
		}
		files, err := newClient().Resolve(t.Context(), "hf://acme/net", strings.Fields(globs))
		require.NoError(t, err)
		require.Equal(t, want, files, globs)
	}
}

func TestResolveFollowsABranchThatMoved(t *testing.T) {
	s := newStandIn(t)
	writeFile(t, filepath.Join(s.dir, "refs", "main"), strings.Repeat("f", 40))
	files, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.NoError(t, err)
	require.Equal(t, commit, files[0].Commit)
	require.Equal(t, commit, readFile(t, filepath.Join(s.dir, "refs", "main")))
}

func TestResolveExplainsMistakes(t *testing.T) {
	newStandIn(t)
	for _, test := range []struct{ source, include, want string }{
		{"acme/net", "", "write hf://owner/repo/path"},
		{"hf://net", "", "write hf://owner/repo/path"},
		{"hf://../net", "", "write hf://owner/repo/path"},
		{"hf://acme/net@", "", "write hf://owner/repo/path"},
		{"hf://acme/net@../../x", "", "write hf://owner/repo/path"},
		{"hf://acme/net/../x", "", "write hf://owner/repo/path"},
		{modelSource, "*.json", "`include` picks files from a whole repository"},
		{"hf://acme/net", "[", `include "[": syntax error`},
		{"hf://acme/net", "*.json *.bin", `include "*.bin" matches nothing among ["config.json"`},
		{"hf://acme/net/model.onnx", "", `"onnx/model.onnx"]`},
		{"hf://acme/net/onnx", "", `"onnx" is a folder`},
		{"hf://acme/net@v9", "", "404 Not Found; check the repository's name and the revision"},
		{"hf://acme/net@main/config.json", "", "a file's path goes before the @"},
	} {
		_, err := newClient().Resolve(t.Context(), test.source, strings.Fields(test.include))
		require.ErrorContains(t, err, test.source)
		require.ErrorContains(t, err, test.want)
	}
}

func TestRefusalsAreFinalAndSayWhatToDo(t *testing.T) {
	s := newStandIn(t)
	_, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.NoError(t, err)
	for _, test := range []struct {
		status      int
		token, want string
		code        infer.Code
	}{
		{http.StatusUnauthorized, "", "set HF_TOKEN if it is private", infer.Forbidden},
		{http.StatusUnauthorized, "secret", "is valid", infer.Forbidden},
		{http.StatusForbidden, "secret", "accept its terms", infer.Forbidden},
		{http.StatusNotFound, "", "check the repository's name", infer.NotFound},
	} {
		t.Setenv("HF_TOKEN", test.token)
		requests := 2
		if test.status == http.StatusUnauthorized && test.token != "" {
			requests = 4 // Each is tried again without the token.
		}
		s.inject(slices.Repeat([]http.HandlerFunc{status(test.status)}, requests)...)
		_, resolving := newClient().Resolve(t.Context(), modelSource, nil)
		_, fetching := newClient().Fetch(t.Context(), s.pinned("config.json"))
		for _, err := range []error{resolving, fetching} {
			require.ErrorContains(t, err, test.want)
			require.ErrorContains(t, err, "the Hub's reason")
			require.NotContains(t, err.Error(), "secret")
			require.True(t, infer.HasCode(err, test.code))
		}
		require.Equal(t, requests, s.requestCount())
	}
}

func TestResolveDistrustsTheHub(t *testing.T) {
	s := newStandIn(t)
	revision := answer(`{"sha": "` + commit + `"}`)
	listing := func(path, oid string) http.HandlerFunc {
		return answer(`[{"type": "file", "size": 1, "path": "` + path + `", "oid": "` + oid + `"}]`)
	}
	for want, answers := range map[string][]http.HandlerFunc{
		"does not answer as a Hub does":  {answer("<html>")},
		`"../x", which is not a commit`:  {answer(`{"sha": "../x"}`)},
		`"../x" is not a path`:           {revision, listing("../x", commit)},
		`"/x" is not a path`:             {revision, listing("/x", commit)},
		"neither SHA-256 nor a Git blob": {revision, listing("x", "../x")},
	} {
		s.inject(answers...)
		_, err := newClient().Resolve(t.Context(), "hf://acme/net", nil)
		require.ErrorContains(t, err, want)
		require.NoDirExists(t, s.dir)
	}
}

func TestGatedListingIsNotKept(t *testing.T) {
	s := newStandIn(t)
	gated := answer(`[{"type": "file", "path": "README.md", "oid": "` + commit + `"},
		{"type": "file", "path": "onnx/model.onnx", "oid": "` + commit + `", "lfs": {"oid": "********"}}]`)
	s.inject(gated, gated)
	_, err := newClient().Resolve(t.Context(), "hf://acme/net/README.md@"+commit, nil)
	require.NoError(t, err)
	_, err = newClient().Resolve(t.Context(), modelSource+"@"+commit, nil)
	require.ErrorContains(t, err, "accept its terms")
	_, err = newClient().Resolve(t.Context(), modelSource+"@"+commit, nil)
	require.NoError(t, err)
}

func TestResolveRetries(t *testing.T) {
	s := newStandIn(t)
	s.inject(status(http.StatusTooManyRequests), status(http.StatusBadGateway))
	_, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.NoError(t, err)
}

func TestResolveWithoutTheHub(t *testing.T) {
	s := newStandIn(t)
	want, err := newClient().Resolve(t.Context(), "hf://acme/net", nil)
	require.NoError(t, err)
	s.requireFetched(t, want[0])

	t.Setenv("HF_HUB_OFFLINE", "true")
	s.inject()
	files, err := newClient().Resolve(t.Context(), "hf://acme/net", nil)
	require.NoError(t, err)
	require.Equal(t, want, files)
	s.requireFetched(t, want[0])
	_, err = newClient().Fetch(t.Context(), s.pinned("onnx/model.onnx"))
	require.ErrorContains(t, err, "HF_HUB_OFFLINE is set")
	_, err = newClient().Resolve(t.Context(), "hf://acme/other", nil)
	require.ErrorContains(t, err, "HF_HUB_OFFLINE is set")
	require.Zero(t, s.requestCount())

	t.Setenv("HF_HUB_OFFLINE", "0")
	s.Close()
	files, err = newClient().Resolve(t.Context(), "hf://acme/net@"+commit, nil)
	require.NoError(t, err)
	require.Equal(t, want, files)
	for _, source := range []string{"hf://acme/net", "hf://acme/other"} {
		_, err = newClient().Resolve(t.Context(), source, nil)
		require.ErrorContains(t, err, "giving up after 5 attempts")
		require.True(t, infer.HasCode(err, infer.Unavailable))
	}
}

func TestAFailingHubNeverPinsTheCachedCommitOfABranch(t *testing.T) {
	s := newStandIn(t)
	older, busy := strings.Repeat("f", 40), status(http.StatusServiceUnavailable)
	writeFile(t, filepath.Join(s.dir, "refs", "main"), older)
	writeFile(t, filepath.Join(s.dir, "snapshots", older, "onnx", "model.onnx"), "older weights")

	s.inject(busy, busy, busy, busy, busy)
	_, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.ErrorContains(t, err, "503 Service Unavailable")
	require.ErrorContains(t, err, "set HF_HUB_OFFLINE=1 to use what the cache has of commit "+older)

	s.inject(busy)
	files, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.NoError(t, err)
	require.Equal(t, commit, files[0].Commit)
}

func TestAFailingHubNeverShortensARepository(t *testing.T) {
	s := newStandIn(t)
	writeFile(t, filepath.Join(s.dir, "snapshots", commit, "onnx", "model.onnx"), s.files["onnx/model.onnx"])

	s.inject(status(http.StatusServiceUnavailable))
	files, err := newClient().Resolve(t.Context(), modelSource+"@"+commit, nil)
	require.NoError(t, err)
	require.Equal(t, s.pinned("onnx/model.onnx").ETag, files[0].ETag)
	require.Equal(t, 1, s.requestCount(), "the cache settles one file of a commit")

	s.inject(status(http.StatusServiceUnavailable))
	files, err = newClient().Resolve(t.Context(), "hf://acme/net@"+commit, nil)
	require.NoError(t, err)
	require.Len(t, files, len(s.files))
}

func TestResolveFromACacheWithoutAListing(t *testing.T) {
	s := newStandIn(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	linked, snapshot := s.pinned("config.json"), filepath.Join(s.dir, "snapshots", commit)
	writeFile(t, filepath.Join(s.dir, "refs", "main"), commit)
	writeFile(t, filepath.Join(s.dir, "blobs", linked.ETag), s.files["config.json"])
	writeFile(t, filepath.Join(snapshot, "onnx", "model.onnx"), s.files["onnx/model.onnx"])
	require.NoError(t, os.Symlink("../../blobs/"+linked.ETag, filepath.Join(snapshot, "config.json")))
	require.NoError(t, os.Symlink("../../blobs/"+commit, filepath.Join(snapshot, "dangling")))

	files, err := newClient().Resolve(t.Context(), "hf://acme/net", nil)
	require.NoError(t, err)
	require.Equal(t, []spec.HubFile{linked, s.pinned("onnx/model.onnx")}, files)
	for _, file := range files {
		s.requireFetched(t, file)
	}
}
