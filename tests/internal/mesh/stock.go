package mesh

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

const serverModule = "github.com/nats-io/nats-server/v2"

// StockServer runs a release of nats-server with JetStream on a loopback address, until stop is called or the test ends.
func StockServer(t testing.TB, release, address, config string) (stop func()) {
	t.Helper()
	dir := t.TempDir()
	Write(t, dir, map[string]string{
		"nats.conf": fmt.Sprintf("listen: %q\njetstream {store_dir: %q, sync_interval: always}\n%s\n", address, dir, config),
	})
	server := Tie(t, exec.Command(stockBinary(t, release), "-c", filepath.Join(dir, "nats.conf")))
	require.NoError(t, server.Start())
	stop = sync.OnceFunc(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	t.Cleanup(stop)
	Until(t, "NATS "+release+" listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return stop
}

// stockBinary builds a release once, into the user's cache. It skips the optimiser, which is slow.
func stockBinary(t testing.TB, release string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	dir := filepath.Join(cache, "jetinfer-test", "nats-server-"+release)
	require.NoError(t, os.MkdirAll(dir, 0o700))
	lock := flock.New(filepath.Join(dir, "lock"))
	require.NoError(t, lock.Lock())
	defer lock.Close()
	binary := filepath.Join(dir, "nats-server")
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	staging := filepath.Join(dir, "staging")
	install := exec.Command("go", "install", "-gcflags="+serverModule+"/server=-N -l", serverModule+"@v"+release)
	install.Env = append(os.Environ(), "GOBIN="+staging)
	output, err := install.CombinedOutput()
	require.NoError(t, err, "building NATS %s: %s", release, output)
	require.NoError(t, os.Rename(filepath.Join(staging, "nats-server"), binary))
	return binary
}
