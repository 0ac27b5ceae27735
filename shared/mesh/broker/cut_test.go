package broker

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

// A try fails after it has connected when a cluster has no leader yet, and the library may report its end at any time later.
func TestAFailedTryDoesNotMarkTheLinkAsCut(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	server, err := Start(t.Context(), ServerConfig{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Sync: SyncInterval}, log)
	require.NoError(t, err)
	defer server.Close()
	conn, err := Connect(t.Context(), Address{URL: server.URL()}, "test", log)
	require.NoError(t, err)
	defer conn.Close()

	reported := make(chan struct{})
	try, err := nats.Connect(server.URL(), append(conn.linkHandlers(log), nats.ClosedHandler(func(*nats.Conn) { close(reported) }))...)
	require.NoError(t, err)
	try.Close()
	<-reported
	require.False(t, conn.Cut())

	server.Close()
	require.Eventually(t, conn.Cut, time.Minute, time.Millisecond)
}
