package natsserver_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/natsserver"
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
		config natsserver.Config
	}{
		{"use host:port", natsserver.Config{Listen: "4222"}},
		{"use host:port", natsserver.Config{Listen: "127.0.0.1:nats"}},
		{`--sync is "never"`, natsserver.Config{Listen: "127.0.0.1:0", Sync: "never"}},
		{"reading the broker's configuration", natsserver.Config{Listen: "127.0.0.1:0", File: configFile(t, "nonsense: 1")}},
		{"pass --insecure", natsserver.Config{Listen: ":0"}},
		{"pass --insecure", natsserver.Config{Listen: "[::]:0"}},
		{"pass --insecure", natsserver.Config{File: configFile(t, open)}},
	} {
		c.config.DataDir = t.TempDir()
		_, err := natsserver.Start(t.Context(), c.config, quiet())
		require.ErrorContains(t, err, c.want)
	}
}

func TestDataFolderHoldsOneBroker(t *testing.T) {
	config := natsserver.Config{Listen: "127.0.0.1:0", DefaultDataDir: filepath.Join(t.TempDir(), "new")}
	for range 2 {
		server, err := natsserver.Start(t.Context(), config, quiet())
		require.NoError(t, err)
		require.Equal(t, config.DefaultDataDir, server.DataDir())
		_, err = natsserver.Start(t.Context(), config, quiet())
		require.ErrorContains(t, err, "another broker")
		server.Close()
	}
}
