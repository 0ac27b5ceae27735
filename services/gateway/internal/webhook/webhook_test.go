package webhook_test

import (
	"encoding/base64"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/gateway/internal/webhook"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// key is no multiple of three bytes long, so its base64 has padding.
const key = "\xfb\xff\xfe a key of twenty bytes or so"

var (
	padded   = "whsec_" + base64.StdEncoding.EncodeToString([]byte(key))
	unpadded = "whsec_" + base64.RawStdEncoding.EncodeToString([]byte(key))
)

// plain is valid base64, and is still used as it is.
const plain = "0123456789abcdef0123456789abcdef"

// deliver returns the request of a sender with the secret.
func deliver(t *testing.T, secret string) (http.Header, []byte) {
	t.Helper()
	headers, bodies := make(chan http.Header, 1), make(chan []byte, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // A short body fails the signature.
		headers <- r.Header
		bodies <- body
	}))
	defer receiver.Close()
	sender, err := webhook.NewSender([]string{receiver.Listener.Addr().String()}, secret, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer sender.Close()
	notice := task.Notice{ID: "digits.v2.abc-1", URL: receiver.URL, Status: task.Status{ID: "digits.v2.abc", State: task.Succeeded, FinishedAt: time.Now()}}
	require.Zero(t, sender.Deliver(t.Context(), notice))
	return <-headers, <-bodies
}

func TestTheStandardLibraryVerifiesEachFormOfSecret(t *testing.T) {
	require.NotEqual(t, padded, unpadded)
	encoded, err := standardwebhooks.NewWebhook(padded)
	require.NoError(t, err)
	raw, err := standardwebhooks.NewWebhookRaw([]byte(plain))
	require.NoError(t, err)
	for secret, verifier := range map[string]*standardwebhooks.Webhook{padded: encoded, padded + "\r\n": encoded, unpadded: encoded, plain: raw} {
		header, body := deliver(t, secret)
		require.NoError(t, verifier.Verify(body, header), secret)
		require.Error(t, verifier.Verify(append(body, ' '), header), secret)
	}
}

func TestASecretThatLibrariesWouldMisreadIsRefused(t *testing.T) {
	_, err := webhook.NewSender([]string{"hooks.example.com"}, "whsec_"+base64.URLEncoding.EncodeToString([]byte(key)), slog.New(slog.DiscardHandler))
	require.ErrorContains(t, err, "not base64 with + and /")
}
