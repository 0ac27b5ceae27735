package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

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
			server, err := Start(t.Context(), ServerConfig{Listen: "127.0.0.1:0", DataDir: t.TempDir(), File: file}, log)
			require.NoError(t, err)
			defer server.Close()
			conn, err := Connect(t.Context(), Address{URL: "nats://" + c.login + server.URL()[len("nats://"):]}, name, log)
			require.NoError(t, err)
			defer conn.Close()
			_, err = conn.JS.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other", MaxBytes: 50 << 20})
			require.NoError(t, err)
			require.Eventually(t, func() bool {
				_, writing, _ := conn.storage.summary()
				return c.reported == (writing == 1)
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

func TestOneFullDiskDoesNotStopACluster(t *testing.T) {
	var conn Conn
	conn.storage.note(wire.StorageReport{Broker: "a", Limit: 9})
	conn.storage.note(wire.StorageReport{Broker: "b", Limit: 7})
	conn.storage.note(wire.StorageReport{Broker: "c", DiskFull: true})
	limit, _, _ := conn.storage.summary()
	require.EqualValues(t, 7, limit)
	require.False(t, conn.DiskFull())
	conn.storage.note(wire.StorageReport{Broker: "b", DiskFull: true})
	require.True(t, conn.DiskFull())
}

func TestOnlyTheStoreCanCauseARestart(t *testing.T) {
	const store = "Filestore [s] Critical write error: %v"
	full := &fs.PathError{Op: "write", Path: "1.blk", Err: syscall.ENOSPC}
	require.True(t, reportsFullDisk(store, []any{full}))
	require.True(t, reportsFullDisk(store, []any{fmt.Errorf("creating a block: %s", syscall.EDQUOT.Error())}))
	require.False(t, reportsFullDisk(store, []any{errors.New("corrupt")}))
	require.False(t, reportsFullDisk(`127.0.0.1:1 - cid:5 - "`+store+`" - parser error`, []any{full}))
}
