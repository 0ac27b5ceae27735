// Package brokertest gives tests a real embedded broker on loopback.
package brokertest

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

// Broker is a running broker and a connection to it. Both end with the test.
type Broker struct {
	Conn *broker.Conn

	t      testing.TB
	config natsserver.Config
	server *natsserver.Server
}

// Start returns once Conn is connected.
func Start(t testing.TB) *Broker {
	t.Helper()
	b := &Broker{t: t, config: natsserver.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Sync: natsserver.SyncInterval}}
	b.start()
	t.Cleanup(b.Stop)
	b.config.Listen = strings.TrimPrefix(b.server.URL(), "nats://")
	var err error
	b.Conn, err = broker.Connect(t.Context(), broker.Address{URL: b.server.URL()}, t.Name(), slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(b.Conn.Close)
	return b
}

func (b *Broker) start() {
	var err error
	b.server, err = natsserver.Start(b.t.Context(), b.config, slog.New(slog.DiscardHandler))
	require.NoError(b.t, err)
}

// Stop ends the broker, and with it whatever it held in memory.
func (b *Broker) Stop() {
	if b.server != nil {
		b.server.Close()
		b.server = nil
	}
}

// Restart starts the broker anew on the same port and data, and waits until Conn is back.
func (b *Broker) Restart() {
	b.t.Helper()
	reconnected, bulkReconnects := b.Conn.Reconnected(), b.Conn.Bulk.Conn().Stats().Reconnects
	b.Stop()
	b.start()
	<-reconnected
	require.Eventually(b.t, func() bool {
		return b.Conn.Bulk.Conn().Stats().Reconnects > bulkReconnects && b.Conn.Bulk.Conn().IsConnected()
	}, time.Minute, 5*time.Millisecond)
}
