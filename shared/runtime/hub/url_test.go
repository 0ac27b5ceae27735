package hub_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

// newHost returns a client with an empty cache, and its log.
func newHost(t *testing.T, trusted *httptest.Server) (*hub.Client, *bytes.Buffer) {
	t.Setenv("JETINFER_CACHE", t.TempDir())
	log := &bytes.Buffer{}
	client := hub.NewClient(slog.New(slog.NewTextHandler(log, nil))).Hurry().Trust(trusted.Client().Transport)
	t.Cleanup(client.Close)
	return client, log
}

func serve(t *testing.T, start func(http.Handler) *httptest.Server, handler http.HandlerFunc) *httptest.Server {
	server := start(handler)
	t.Cleanup(server.Close)
	return server
}

func TestAURLIsPinnedToItsBytes(t *testing.T) {
	var content atomic.Value
	var cutShort atomic.Bool
	content.Store("weights")
	server := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request) {
		cut := cutShort.Swap(false)
		if cut {
			w.Header().Set("Content-Length", "7")
			fmt.Fprint(w, "wei")
			return
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content.Load().(string)))
	})
	source := server.URL + "/a/my%20model.bin"
	pusher, _ := newHost(t, server)
	cutShort.Store(true)
	files, err := pusher.Resolve(t.Context(), source, nil)
	require.NoError(t, err)
	require.Equal(t, []spec.HubFile{{Path: "my model.bin", URL: source, ETag: fmt.Sprintf("%x", sha256.Sum256([]byte("weights"))), Size: 7}}, files)

	replica, _ := newHost(t, server)
	for other, reason := range map[string]string{"WEIGHTS": "its digest is", "w": "it has 1 bytes, not 7", "more weights": "it has 12 bytes, not 7"} {
		content.Store(other)
		_, err = replica.Fetch(t.Context(), files[0])
		require.ErrorContains(t, err, reason)
		require.ErrorContains(t, err, "it has changed since the push")
	}
	content.Store("weights")
	cutShort.Store(true)
	path, err := replica.Fetch(t.Context(), files[0])
	require.NoError(t, err)
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "weights", string(got))

	server.Close()
	_, err = replica.Fetch(t.Context(), files[0])
	require.NoError(t, err, "the cache has it")
}

func TestSecretsInAURLGoOnlyToItsHost(t *testing.T) {
	var seen atomic.Value
	record := func(w http.ResponseWriter, r *http.Request) {
		seen.Store(fmt.Sprint(r.URL, r.Header))
		fmt.Fprint(w, "weights")
	}
	other, plain := serve(t, httptest.NewTLSServer, record), serve(t, httptest.NewServer, record)
	server := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		target := map[string]string{"/moved": other.URL + "/file", "/plain": plain.URL + "/file?SECRET", "/loop": r.URL.String()}[r.URL.Path]
		switch {
		case password != "SECRET" || r.URL.Query().Get("sig") != "SECRET":
			w.WriteHeader(http.StatusForbidden)
		case target != "":
			http.Redirect(w, r, target, http.StatusFound)
		case r.URL.Path == "/page":
			fmt.Fprint(w, "<html>Sign in</html>")
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	client, log := newHost(t, server)
	private := func(path string) string {
		return strings.Replace(server.URL, "//", "//me:SECRET@", 1) + path + "?sig=SECRET"
	}

	for source, reason := range map[string]string{
		private("/plain"):                   "which is not encrypted",
		private("/loop"):                    "redirects more than",
		private("/page"):                    "a web page",
		private("/busy"):                    "503",
		private("/folder/"):                 "is one file",
		server.URL + "/moved?sig=SECRETS":   "403",
		"https://me:SECRET/@localhost/file": "not a valid URL",
		plain.URL + "/file?SECRET":          "starts with hf://, s3:// or https://",
		"s3://me:SECRET@bucket/key":         "credentials go in the environment",
	} {
		_, err := client.Resolve(t.Context(), source, nil)
		require.ErrorContains(t, err, reason)
		require.NotContains(t, err.Error(), "SECRET")
	}
	require.Nil(t, seen.Load())

	files, err := client.Resolve(t.Context(), private("/moved"), nil)
	require.NoError(t, err)
	require.True(t, files[0].Private)
	require.Equal(t, server.URL+"/moved", files[0].URL)
	for _, header := range []string{"SECRET", "Authorization", "Referer"} {
		require.NotContains(t, seen.Load(), header)
	}
	require.NotContains(t, log.String(), "SECRET")
}

// A real server, as in the tests of models, neither redirects nor has regions.
func TestS3FindsTheRegionAndFollowsNoRedirect(t *testing.T) {
	var reached atomic.Bool
	other := serve(t, httptest.NewServer, func(http.ResponseWriter, *http.Request) { reached.Store(true) })
	server := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/bucket/moved":
			http.Redirect(w, r, other.URL+r.URL.Path, http.StatusTemporaryRedirect)
		case !strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/"):
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
			w.WriteHeader(http.StatusMovedPermanently)
		case r.URL.Query().Has("continuation-token"):
			fmt.Fprint(w, `<ListBucketResult><Contents><Key>net/b/c</Key></Contents><Contents><Key>net/../d</Key></Contents></ListBucketResult>`)
		case r.URL.Query().Has("prefix"):
			fmt.Fprint(w, `<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>2</NextContinuationToken>`+
				`<Contents><Key>net/a</Key></Contents><Contents><Key>net/b/</Key></Contents></ListBucketResult>`)
		default:
			fmt.Fprint(w, r.URL.Path)
		}
	})
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	absent := filepath.Join(t.TempDir(), "absent")
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": absent, "AWS_SHARED_CREDENTIALS_FILE": absent,
		"AWS_ENDPOINT_URL": server.URL, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_SESSION_TOKEN": "token",
	} {
		t.Setenv(name, value)
	}
	client, _ := newHost(t, server)

	files, err := client.Resolve(t.Context(), "s3://bucket/net/", []string{"a", "b/"})
	require.NoError(t, err)
	require.Len(t, files, 2)
	require.Equal(t, spec.HubFile{Path: "b/c", URL: "s3://bucket/net/b/c", ETag: fmt.Sprintf("%x", sha256.Sum256([]byte("/bucket/net/b/c"))), Size: 15}, files[1])

	_, err = client.Resolve(t.Context(), "s3://bucket/net/", nil)
	require.ErrorContains(t, err, `"../d" is not a path inside the folder`)
	_, err = client.Resolve(t.Context(), "s3://bucket/moved", nil)
	require.ErrorContains(t, err, "follows no redirect")
	require.False(t, reached.Load())
}

func FuzzPublicSourceHasNoQuery(f *testing.F) {
	f.Add("me:word@host/file?signature#part")
	f.Fuzz(func(t *testing.T, rest string) {
		require.NotContains(t, spec.PublicSource("https://"+rest), "?")
	})
}
