package hub_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

func withHeader(code int, name, value string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(name, value)
		w.WriteHeader(code)
	}
}

func TestTheWaitThatTheHubAsksForIsKept(t *testing.T) {
	for _, c := range []struct {
		code          int
		header, value string
		want          time.Duration
	}{
		{http.StatusTooManyRequests, "RateLimit", `"api";r=0;t=299`, 300 * time.Second},
		{http.StatusTooManyRequests, "RateLimit", `"pages";r=7;t=280, "resolvers"; r=0; t=55`, 56 * time.Second},
		{http.StatusTooManyRequests, "RateLimit", `"api";r=12;t=299`, time.Nanosecond},
		{http.StatusBadGateway, "RateLimit", `"api";r=0;t=299`, time.Nanosecond},
		{http.StatusServiceUnavailable, "Retry-After", "120", 2 * time.Minute},
	} {
		s := newStandIn(t)
		var waits []time.Duration
		client := newClient().NoteWaits(&waits)
		s.inject(withHeader(c.code, c.header, c.value))
		files, err := client.Resolve(t.Context(), modelSource, nil)
		require.NoError(t, err)
		s.inject(withHeader(c.code, c.header, c.value))
		_, err = client.Fetch(t.Context(), files[0])
		require.NoError(t, err)
		require.Equal(t, []time.Duration{c.want, c.want}, waits, c.value)
	}
}

func TestAVeryLongWaitIsAnErrorAtOnce(t *testing.T) {
	s := newStandIn(t)
	s.inject(withHeader(http.StatusTooManyRequests, "RateLimit", `"api";r=0;t=3599`))
	_, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.True(t, infer.HasCode(err, infer.Unavailable), err)
	require.ErrorContains(t, err, "a pause of 1h0m0s")
	require.ErrorContains(t, err, "more requests with a valid HF_TOKEN")
}

func TestAnExpiredToken(t *testing.T) {
	s := newStandIn(t)
	path := filepath.Join(os.Getenv("HF_HOME"), "token")
	writeFile(t, path, "expired\n")
	client, refused := newClient(), status(http.StatusUnauthorized)

	s.inject(refused)
	_, err := client.Fetch(t.Context(), s.pinned("config.json"))
	require.NoError(t, err, "a public file needs no token")
	sent, _ := s.headers("Authorization")
	require.Equal(t, []string{"Bearer expired", ""}, sent)

	s.inject(refused, refused)
	_, err = client.Fetch(t.Context(), s.pinned("onnx/config.json"))
	require.True(t, infer.HasCode(err, infer.Forbidden), err)
	require.ErrorContains(t, err, "run `hf auth login --force` to replace the one in "+path)

	writeFile(t, path, "\ufeffrenewed\r\n")
	s.inject()
	_, err = client.Fetch(t.Context(), s.pinned("onnx/config.json"))
	require.NoError(t, err)
	sent, _ = s.headers("Authorization")
	require.Equal(t, []string{"Bearer renewed"}, sent, "a running process sees a new login")
}

func TestTheTokenCanBeTurnedOff(t *testing.T) {
	s := newStandIn(t)
	writeFile(t, filepath.Join(os.Getenv("HF_HOME"), "token"), "stored")
	t.Setenv("HF_TOKEN", "given")
	t.Setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
	s.inject(status(http.StatusUnauthorized))
	_, err := newClient().Resolve(t.Context(), modelSource, nil)
	require.ErrorContains(t, err, "unset HF_HUB_DISABLE_IMPLICIT_TOKEN")
	sent, _ := s.headers("Authorization")
	require.Equal(t, []string{""}, sent)
}

func TestAHugeFileComesInRanges(t *testing.T) {
	s := newStandIn(t)
	var waits []time.Duration
	client, file := newClient().InRanges(400).NoteWaits(&waits), s.pinned("onnx/model.onnx")

	s.inject(status(http.StatusBadRequest))
	_, err := client.Fetch(t.Context(), file)
	require.ErrorContains(t, err, "hf download acme/net 'onnx/model.onnx' --revision "+commit)

	s.inject()
	path, err := client.Fetch(t.Context(), file)
	require.NoError(t, err)
	require.Equal(t, s.files[file.RepoPath], readFile(t, path))
	_, ranges := s.headers("Range")
	require.Equal(t, []string{"bytes=0-399", "bytes=400-799", "bytes=800-999"}, ranges)
	require.Empty(t, waits)
}

func FuzzAskedWait(f *testing.F) {
	f.Add(`"api";r=0;t=99999999999999999999`, "Wed, 21 Oct 2015 07:28:00 GMT")
	f.Fuzz(func(t *testing.T, limit, after string) {
		header := http.Header{"Ratelimit": {limit}, "Retry-After": {after}}
		require.GreaterOrEqual(t, hub.AskedWait(&http.Response{StatusCode: http.StatusTooManyRequests, Header: header}), time.Duration(0))
	})
}
