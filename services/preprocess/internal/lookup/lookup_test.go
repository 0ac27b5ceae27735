package lookup_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/ops"
	"github.com/jetinfer/jetinfer/services/preprocess/internal/opstest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// store is a server that counts its calls.
type store struct {
	url   string
	calls atomic.Int64
}

func newStore(t *testing.T, handler http.HandlerFunc) *store {
	s := new(store)
	mux := http.NewServeMux()
	mux.HandleFunc("/users/{id}", func(w http.ResponseWriter, r *http.Request) {
		s.calls.Add(1)
		handler(w, r)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL + "/users/{key}"
	return s
}

// model has one BYTES output, "name". options follow the url, each after a comma.
func (s *store) model(options string) opstest.Model {
	return opstest.Model{Op: "http", With: fmt.Sprintf(`{"url": %q %s}`, s.url, options),
		Outputs: []tensor.Info{{Name: "name", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}}}}
}

func echo(w http.ResponseWriter, r *http.Request) {
	_ = json.NewEncoder(w).Encode(map[string]string{"name": r.PathValue("id")})
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func keys(texts ...string) tensor.Tensor {
	return tensor.NewBytes("key", tensor.Shape{len(texts)}, texts)
}

func TestPathsAndDefaults(t *testing.T) {
	s := newStore(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.PathValue("id") {
		case "ann":
			fmt.Fprint(w, `{"rows": [{"size": [1.5, 2]}], "user.id": 9007199254740993}`)
		case "bob":
			fmt.Fprint(w, `{"user.id": null}`)
		default:
			http.NotFound(w, r)
		}
	})
	model := s.model(`, "paths": {"size": "rows.0.size"}, "defaults": {"size": 0.5, "user.id": -1}`)
	model.Outputs = []tensor.Info{
		{Name: "size", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}},
		{Name: "user.id", Datatype: tensor.Int64, Shape: tensor.Shape{-1}},
	}
	op := model.Load(t)
	require.Equal(t, []tensor.Tensor{
		tensor.New("size", tensor.Shape{4, 2}, []float32{1.5, 2, 0.5, 0.5, 0.5, 0.5, 1.5, 2}),
		tensor.New("user.id", tensor.Shape{4}, []int64{1<<53 + 1, -1, -1, 1<<53 + 1}),
	}, op.Outputs(t, keys("ann", "bob", "eve", "ann")))
	require.EqualValues(t, 3, s.calls.Load(), "a key that repeats is asked for once")
	require.Equal(t, tensor.Shape{0, 2}, op.Outputs(t, keys())[0].Shape)

	strict := s.model(``).Load(t)
	require.Contains(t, strict.Failure(t, infer.InvalidInput, keys("eve")), `key "eve": the store does not know it`)
	require.Contains(t, strict.Failure(t, infer.InvalidInput, keys("bob")), `nothing at "name"`)

	model.Outputs[0].Shape = tensor.Shape{-1, 3}
	require.Contains(t, model.Load(t).Failure(t, infer.ModelFailed, keys("ann")), `"rows.0.size" has a list of 2 where a list of 3 belongs`)
}

func TestKeysAreData(t *testing.T) {
	s := newStore(t, func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); len(query) != 2 || query.Get("id") != r.PathValue("id") || !slices.Equal(query["all"], []string{"0"}) {
			w.WriteHeader(http.StatusTeapot)
		}
		echo(w, r)
	})
	s.url += "?id={key}&all=0"
	odd := []string{".", "..", "../admin", "a/b", "a b+c", "x&all=1", "x?y#z", "%2e%2e", "100%", "{key}", "a\r\nB: c", "@host:1", "日本", `a\b;c`}
	require.Equal(t, odd, opstest.Texts(s.model(``).Load(t).Outputs(t, keys(odd...))[0]))
}

func TestIntegerKeysAreExact(t *testing.T) {
	model := newStore(t, echo).model(``)
	for want, key := range map[string]tensor.Tensor{
		"-9007199254740993":    tensor.New("key", tensor.Shape{1}, []int64{-1<<53 - 1}),
		"18446744073709551615": tensor.New("key", tensor.Shape{1}, []uint64{math.MaxUint64}),
		"-7":                   tensor.New("key", tensor.Shape{1}, []int32{-7}),
	} {
		model.Inputs = []tensor.Info{{Name: "key", Datatype: key.Datatype}}
		require.Equal(t, []string{want}, opstest.Texts(model.Load(t).Outputs(t, key)[0]))
	}
}

func TestKeysThatAreNeverSent(t *testing.T) {
	s := newStore(t, echo)
	op := s.model(`, "max_keys": 2`).Load(t)
	require.Contains(t, op.Failure(t, infer.InvalidInput, keys("a", "")), "key 1 is empty")
	require.Contains(t, op.Failure(t, infer.TooLarge, keys(strings.Repeat("a", 2049))), "the limit is 2048")
	require.Contains(t, op.Failure(t, infer.TooLarge, keys("a", "b", "c")), "max_keys is 2")
	require.Zero(t, s.calls.Load())
}

func TestCallsOverlapUpToConcurrency(t *testing.T) {
	const concurrency = 4
	var arrived, running, over atomic.Int64
	full := make(chan struct{})
	s := newStore(t, func(w http.ResponseWriter, r *http.Request) {
		if running.Add(1) > concurrency {
			over.Add(1)
		}
		// No call is answered until the first ones are all under way.
		if arrived.Add(1) == concurrency {
			close(full)
		}
		select {
		case <-full:
		case <-r.Context().Done():
		}
		running.Add(-1)
		echo(w, r)
	})
	var names []string
	for i := range 50 {
		names = append(names, strconv.Itoa(i))
	}
	op := s.model(fmt.Sprintf(`, "concurrency": %d, "retries": 0, "timeout": "1m"`, concurrency)).Load(t)
	require.Equal(t, names, opstest.Texts(op.Outputs(t, keys(names...))[0]))
	require.Zero(t, over.Load())
}

func TestRetriesUntilTheStoreRecovers(t *testing.T) {
	var attempts atomic.Int64
	s := newStore(t, func(w http.ResponseWriter, r *http.Request) {
		switch attempts.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusTooManyRequests)
		case 3:
			w.Header().Set("Content-Length", "100")
		default:
			echo(w, r)
		}
	})
	require.Equal(t, []string{"a"}, opstest.Texts(s.model(`, "retries": 3`).Load(t).Outputs(t, keys("a"))[0]))
	require.EqualValues(t, 4, s.calls.Load())
}

func TestFailuresOfTheStore(t *testing.T) {
	const secret = "s3cret"
	t.Setenv("STORE_TOKEN", secret)
	answer := func(status int, header ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			for pair := range slices.Chunk(header, 2) {
				w.Header().Set(pair[0], pair[1])
			}
			w.WriteHeader(status)
			fmt.Fprint(w, "<html>", r.Header, r.URL)
		}
	}
	elsewhere := newStore(t, echo)
	for _, c := range []struct {
		handler http.HandlerFunc
		code    infer.Code
		calls   int
		want    string
	}{
		{answer(503), infer.Unavailable, 2, "answered 503 Service Unavailable (attempt 2 of 2)"},
		{answer(429, "Retry-After", "60"), infer.Unavailable, 1, "answered 429"},
		{answer(401), infer.ModelFailed, 1, "check the model's headers"},
		{answer(422), infer.InvalidInput, 1, "answered 422"},
		{answer(200), infer.ModelFailed, 1, "not JSON"},
		{answer(302, "Location", elsewhere.url), infer.ModelFailed, 1, "never followed"},
		{answer(302, "Location", "/users/again"), infer.ModelFailed, 4, "more than 3 times"},
		{answer(302, "Location", "/%zz"+secret), infer.Unavailable, 2, "the store"},
		{func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			_, _ = io.WriteString(zipped, strings.Repeat(" ", 100_000)+"{}")
			zipped.Close()
		}, infer.ModelFailed, 1, "max_response_bytes of 1000"},
	} {
		s := newStore(t, c.handler)
		s.url += "?token=" + secret
		op := s.model(`, "retries": 1, "timeout": "1m", "max_response_bytes": 1000, "headers": {"X-Token": "${STORE_TOKEN}"}`).Load(t)
		message := op.Failure(t, c.code, keys("a"))
		require.Contains(t, message, c.want)
		require.NotContains(t, message, secret)
		require.EqualValues(t, c.calls, s.calls.Load(), c.want)
	}
	require.Zero(t, elsewhere.calls.Load())
}

func TestOnlyTheLogSaysWhereTheStoreIs(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(echo))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	var logged strings.Builder
	s := store{url: strings.Replace(server.URL, "127.0.0.1", "localhost", 1) + "/{key}?token=s3cret"}
	model := s.model(`, "retries": 0`)
	model.Log = &logged
	op := model.Load(t)
	require.Equal(t, `key "a": the store's certificate is not accepted; the replica's log says why`, op.Failure(t, infer.ModelFailed, keys("a")))
	require.Contains(t, logged.String(), "not localhost")

	server.Close()
	require.Equal(t, `key "a": the store cannot be reached; the replica's log says why (attempt 1 of 1)`, op.Failure(t, infer.Unavailable, keys("a")))
	require.Contains(t, logged.String(), "connection refused")
	require.NotContains(t, logged.String(), "s3cret")
}

func TestAFailureStopsTheOtherCalls(t *testing.T) {
	s := newStore(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	s.model(`, "concurrency": 1`).Load(t).Failure(t, infer.ModelFailed, keys("a", "b", "c"))
	require.EqualValues(t, 1, s.calls.Load())
}

func TestSlowStore(t *testing.T) {
	s := newStore(t, hang)
	require.Contains(t, s.model(`, "timeout": "10ms", "retries": 0`).Load(t).Failure(t, infer.Unavailable, keys("a")), "did not answer within 10ms")

	runner, err := ops.Load(t.Context(), s.model(`, "timeout": "1h"`).Version(t), "", slog.Default())
	require.NoError(t, err)
	defer runner.Close()
	_, err = runner.Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{keys("a")}, Timeout: time.Millisecond})
	require.ErrorContains(t, err, "the model's timeout of 1ms")

	ctx, cancel := context.WithCancel(t.Context())
	s = newStore(t, func(w http.ResponseWriter, r *http.Request) {
		cancel()
		hang(w, r)
	})
	_, err = s.model(`, "timeout": "1h"`).Load(t).Run(ctx, keys("a"))
	require.ErrorIs(t, err, context.Canceled)
}

func TestOutputIsBounded(t *testing.T) {
	op := newStore(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"name": %q}`, strings.Repeat("a", 100_000))
	}).model(``).Load(t)
	require.Contains(t, op.Failure(t, infer.TooLarge, keys(slices.Repeat([]string{"a"}, 1000)...)), "send fewer at once")
}

func TestHeadersAreReadOnTheReplica(t *testing.T) {
	model := newStore(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"name": "%s at %s"}`, r.Header.Get("Authorization"), r.Host)
	}).model(`, "headers": {"authorization": "Bearer $1-${STORE_TOKEN}", "Host": "store.example"}`)

	for value, want := range map[string]string{"": "needs the environment variable STORE_TOKEN", "s3cret\nA: b": "control character"} {
		t.Setenv("STORE_TOKEN", value)
		_, err := ops.Load(t.Context(), model.Version(t), "", slog.Default())
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "s3cret")
	}
	t.Setenv("STORE_TOKEN", "s3cret\n")
	require.NotContains(t, string(model.Version(t).With), "s3cret")
	require.Equal(t, []string{"Bearer $1-s3cret at store.example"}, opstest.Texts(model.Load(t).Outputs(t, keys("a"))[0]))
}
