package httpapi

import (
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

func TestASilentStreamIsKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request := ingress.Request{Version: &spec.Version{}}
		refused := newEventWriter(httptest.NewRecorder(), request, keepAlive)
		time.Sleep(keepAlive - time.Second)
		require.False(t, refused.stopKeepingAlive(), "an early error can still have its status")

		w := httptest.NewRecorder()
		events := newEventWriter(w, request, keepAlive)
		time.Sleep(2*keepAlive + time.Second)
		for range 3 {
			require.NoError(t, events.send([]byte("data: 1\n\n")))
			time.Sleep(keepAlive / 2)
		}
		require.True(t, events.stopKeepingAlive())
		time.Sleep(2 * keepAlive)
		require.Equal(t, ": waiting\n\n: waiting\n\ndata: 1\n\ndata: 1\n\ndata: 1\n\n", w.Body.String())
		require.Contains(t, w.Header().Get("Content-Type"), eventStream)
	})
}
