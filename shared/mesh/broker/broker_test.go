package broker_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
)

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestStartRefusesBadSettings(t *testing.T) {
	const open = `listen: "0.0.0.0:-1", no_auth_user: a, authorization {users: [{user: a, password: b}]}`
	for _, c := range []struct {
		want   string
		config broker.ServerConfig
	}{
		{"use host:port", broker.ServerConfig{Listen: "4222"}},
		{"use host:port", broker.ServerConfig{Listen: "127.0.0.1:nats"}},
		{`--sync is "never"`, broker.ServerConfig{Listen: "127.0.0.1:0", Sync: "never"}},
		{"reading the broker's configuration", broker.ServerConfig{Listen: "127.0.0.1:0", File: configFile(t, "nonsense: 1")}},
		{"pass --insecure", broker.ServerConfig{Listen: ":0"}},
		{"pass --insecure", broker.ServerConfig{Listen: "[::]:0"}},
		{"pass --insecure", broker.ServerConfig{File: configFile(t, open)}},
	} {
		c.config.DataDir = t.TempDir()
		_, err := broker.Start(t.Context(), c.config, quiet())
		require.ErrorContains(t, err, c.want)
	}
}

func TestIsLoopback(t *testing.T) {
	for host, want := range map[string]bool{
		"localhost": true, "127.0.0.1": true, "127.1.2.3": true, "::1": true, "": false, "0.0.0.0": false, "::": false, "localhost.test": false,
	} {
		require.Equal(t, want, broker.IsLoopback(host), host)
	}
}

func TestDataFolderHoldsOneBroker(t *testing.T) {
	config := broker.ServerConfig{Listen: "127.0.0.1:0", DefaultDataDir: filepath.Join(t.TempDir(), "new")}
	for range 2 {
		server, err := broker.Start(t.Context(), config, quiet())
		require.NoError(t, err)
		require.Equal(t, config.DefaultDataDir, server.DataDir())
		_, err = broker.Start(t.Context(), config, quiet())
		require.ErrorContains(t, err, "another broker")
		server.Close()
	}
}

func TestConnectWaitsOnlyForWhatMayComeUp(t *testing.T) {
	server, err := broker.Start(t.Context(), broker.ServerConfig{
		Listen: "127.0.0.1:0", DataDir: t.TempDir(), File: configFile(t, "authorization {user: me, password: right}"),
	}, quiet())
	require.NoError(t, err)
	defer server.Close()
	as := func(password string) broker.Address {
		return broker.Address{URL: strings.Replace(server.URL(), "//", "//me:"+password+"@", 1)}
	}
	conn, err := broker.Connect(t.Context(), as("right"), "test", quiet())
	require.NoError(t, err)
	conn.Close()

	_, err = broker.Connect(t.Context(), as("wrong"), "test", quiet())
	require.ErrorIs(t, err, nats.ErrAuthorization)
	require.NotContains(t, err.Error(), "wrong")

	absent := as("right")
	server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = broker.Connect(ctx, absent, "test", quiet())
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "`jetinfer broker`")
}

func TestErrorsNeverShowCredentials(t *testing.T) {
	require.Equal(t, "nats://a:1,tls://b:2,c:3", broker.Address{URL: "nats://me:secret@a:1, tls://secret@b:2,me:secret@c:3"}.String())
	_, err := broker.Connect(t.Context(), broker.Address{URL: "nats://me:secret@127.0.0.1:port"}, "test", quiet())
	require.ErrorContains(t, err, "URL cannot be read")
	require.NotContains(t, err.Error(), "secret")
}

func TestNothingIsBufferedAcrossARestart(t *testing.T) {
	b := brokertest.Start(t)
	epoch, cut := b.Conn.Epoch(), b.Conn.NATS.StatusChanged(nats.RECONNECTING)
	b.Stop()
	<-cut
	require.True(t, broker.Transient(b.Conn.NATS.Publish("a", nil)))
	b.Restart()
	require.NotEqual(t, epoch, b.Conn.Epoch())
	require.NoError(t, b.Conn.NATS.Publish("a", nil))
}

func TestFullKnowsTheBrokersRefusals(t *testing.T) {
	js := brokertest.Start(t).Conn.JS
	for _, config := range []jetstream.StreamConfig{{Name: "count", MaxMsgs: 1}, {Name: "bytes", MaxBytes: 1500}} {
		config.Storage, config.Discard = jetstream.MemoryStorage, jetstream.DiscardNew
		_, err := js.CreateStream(t.Context(), config)
		require.NoError(t, err)
		_, err = js.Publish(t.Context(), config.Name, make([]byte, 1000))
		require.NoError(t, err)
		_, err = js.Publish(t.Context(), config.Name, make([]byte, 1000))
		require.True(t, broker.Full(err), err)
		require.False(t, broker.Transient(err))
	}
	for _, storage := range []jetstream.StorageType{jetstream.MemoryStorage, jetstream.FileStorage} {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "huge", Storage: storage, MaxBytes: 1 << 60})
		require.True(t, broker.Full(err), err)
	}
	_, err := js.Stream(t.Context(), "missing")
	require.False(t, broker.Full(err))
}
