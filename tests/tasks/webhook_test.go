package tasks

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// taskHookCall is a delivery whose sender waits for a status on answer.
type taskHookCall struct {
	header http.Header
	body   []byte
	answer chan<- int
}

func TestTaskWebhooks(t *testing.T) {
	t.Parallel()
	var strayCalls atomic.Int64
	unlisted := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strayCalls.Add(1) }))
	t.Cleanup(unlisted.Close)
	calls := make(chan taskHookCall, 16)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short body fails the signature.
		answer := make(chan int, 1)
		calls <- taskHookCall{r.Header, body, answer}
		select {
		case status := <-answer:
			w.Header().Set("Location", unlisted.URL)
			w.WriteHeader(status)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(receiver.Close)

	dir, key := t.TempDir(), []byte("a key of more than 16 bytes")
	fixture.AddErrand(t, dir, "errand")
	m := mesh.New(t)
	m.Push(dir)
	flags := []string{"--webhook-host", receiver.Listener.Addr().String(), "--webhook-secret", "whsec_" + base64.StdEncoding.EncodeToString(key)}
	gateway := m.Gateway(flags...)
	m.Replica("model", "errand")
	mesh.RequireError(t, fixture.TaskPost(m, "errand?webhook="+url.QueryEscape(unlisted.URL), fixture.ErrandBody("a")), 403, "forbidden", "--webhook-host")
	mesh.RequireError(t, fixture.TaskPost(m, "errand?webhook=nonsense", fixture.ErrandBody("a")), 400, "invalid_input", "http")

	status := fixture.TaskFinal(t, m, fixture.TaskSubmit(t, m, "errand?webhook="+url.QueryEscape(receiver.URL+"/done"), "a"))
	ids := map[string]bool{}
	nextCall := func() (call taskHookCall) {
		select {
		case call = <-calls:
		case <-time.After(mesh.Patience):
			require.FailNow(t, "the webhook was not called")
		}
		signature := hmac.New(sha256.New, key)
		fmt.Fprintf(signature, "%s.%s.%s", call.header.Get("Webhook-Id"), call.header.Get("Webhook-Timestamp"), call.body)
		require.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(signature.Sum(nil)), call.header.Get("Webhook-Signature"))
		var told task.Status
		require.NoError(t, json.Unmarshal(call.body, &told))
		require.Equal(t, status, told)
		ids[call.header.Get("Webhook-Id")] = true
		return call
	}
	nextCall().answer <- http.StatusInternalServerError
	nextCall().answer <- http.StatusTemporaryRedirect
	nextCall()
	gateway.Kill()
	m.Gateway(flags...)
	nextCall().answer <- http.StatusNoContent

	fixture.AwaitStored(t, fixture.JetStreamOf(t, m), wire.FollowUpsStream, 0)
	require.Len(t, ids, 1)
	require.Empty(t, calls)
	require.Zero(t, strayCalls.Load())
}
