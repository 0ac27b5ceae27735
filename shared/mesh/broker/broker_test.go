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

	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
)

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestIsLoopback(t *testing.T) {
	for host, want := range map[string]bool{
		"localhost": true, "127.0.0.1": true, "127.1.2.3": true, "::1": true, "": false, "0.0.0.0": false, "::": false, "localhost.test": false,
	} {
		require.Equal(t, want, broker.IsLoopback(host), host)
	}
}

func TestConnectWaitsOnlyForWhatMayComeUp(t *testing.T) {
	server, err := natsserver.Start(t.Context(), natsserver.Config{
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

func TestTheStorageLimitIsFound(t *testing.T) {
	const limit = "jetstream {max_file_store: 300MiB}\n"
	for name, c := range map[string]struct {
		config, login string
		reported      bool
		want          int64
	}{
		"no users":             {limit, "", true, 300 << 20},
		"a token":              {limit + "authorization {token: t}", "t@", true, 300 << 20},
		"users":                {limit + "authorization {users: [{user: u, password: p}]}", "u:p@", true, 300 << 20},
		"an account":           {limit + "accounts {A: {jetstream: enabled, users: [{user: u, password: p}]}}", "u:p@", false, 300 << 20},
		"an account's own one": {limit + "accounts {A: {jetstream: {max_file: 200MiB}, users: [{user: u, password: p}]}}", "u:p@", false, 200 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log, file := slog.New(slog.DiscardHandler), filepath.Join(t.TempDir(), "nats.conf")
			require.NoError(t, os.WriteFile(file, []byte(c.config), 0o600))
			server, err := natsserver.Start(t.Context(), natsserver.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), File: file}, log)
			require.NoError(t, err)
			defer server.Close()
			conn, err := broker.Connect(t.Context(), broker.Address{URL: "nats://" + c.login + server.URL()[len("nats://"):]}, name, log)
			require.NoError(t, err)
			defer conn.Close()
			_, err = conn.JS.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other", MaxBytes: 50 << 20})
			require.NoError(t, err)
			require.Eventually(t, func() bool {
				return c.reported == (conn.WritingBrokers() == 1)
			}, time.Minute, 10*time.Millisecond)

			got, known, err := conn.StorageLimit(t.Context())
			require.NoError(t, err)
			require.True(t, known)
			require.Equal(t, c.want, got)
			account, err := conn.JS.AccountInfo(t.Context())
			require.NoError(t, err)
			require.Equal(t, 1, account.Streams)
		})
	}
}

// A try fails after it has connected when a cluster has no leader yet, and the library may report its end at any time later.
func TestAFailedTryDoesNotMarkTheLinkAsCut(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	server, err := natsserver.Start(t.Context(), natsserver.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Sync: natsserver.SyncInterval}, log)
	require.NoError(t, err)
	defer server.Close()
	conn, err := broker.Connect(t.Context(), broker.Address{URL: server.URL()}, "test", log)
	require.NoError(t, err)
	defer conn.Close()

	reported := make(chan struct{})
	try, err := nats.Connect(server.URL(), append(conn.LinkHandlers(log), nats.ClosedHandler(func(*nats.Conn) { close(reported) }))...)
	require.NoError(t, err)
	try.Close()
	<-reported
	require.False(t, conn.Cut())

	server.Close()
	require.Eventually(t, conn.Cut, time.Minute, time.Millisecond)
}
