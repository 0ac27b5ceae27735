package api

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// sizeModels has "probe", which doubles x, and "chain", which calls it twice.
func sizeModels(t *testing.T) string {
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe", "queue: {timeout: 5m}", "timeout: 5m")
	fixture.AddChain(t, dir, "chain", "probe", "probe")
	chain, err := os.ReadFile(filepath.Join(dir, "chain/model.yaml"))
	require.NoError(t, err)
	mesh.Write(t, dir, map[string]string{"chain/model.yaml": string(chain) + "queue: {timeout: 5m}\n"})
	return dir
}

// upOnStockServer runs the services on a NATS server with its default settings, and has every request pass through it.
func upOnStockServer(t *testing.T, dir string) *mesh.Mesh {
	stock, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	require.NoError(t, err)
	stock.Start()
	t.Cleanup(stock.Shutdown)
	require.True(t, stock.ReadyForConnections(mesh.Patience))
	m := mesh.At(t, stock.ClientURL())
	up := m.Start("up", dir, "--nats", m.NATS, "--http", "127.0.0.1:0", "--direct", "off")
	up.Await(`jetinfer is ready`)
	m.HTTP, m.GRPC = up.Await(`HTTP +(\S+)\n`), up.Await(`gRPC +(\S+)\n`)
	require.EqualValues(t, 1<<20, m.Connect().MaxPayload())
	return m
}

func TestSizesAroundTheMessageLimit(t *testing.T) {
	t.Parallel()
	m := upOnStockServer(t, sizeModels(t))
	// The queue's messages leave 8 KiB for headers and a NATS answer 1 KiB, and each has some dozen bytes around its tensor.
	var sizes []int
	for _, limit := range []int{1<<20 - 8<<10, 1<<20 - 1<<10, 1 << 20} {
		sizes = append(sizes, limit-320, limit-192, limit-128, limit-64, limit, limit+4)
	}
	for _, name := range mesh.APINames() {
		t.Run(name, func(t *testing.T) {
			api := m.For(t).API(name)
			for _, size := range sizes {
				fixture.RequireScaled(t, api, "probe", size, 2)
			}
			fixture.RequireScaled(t, api, "chain", 1<<20-9<<10, 4)
			fixture.RequireScaled(t, api, "chain", 1<<20, 4)
		})
	}
	fixture.AwaitBucketsEmptied(t, fixture.JetStreamOf(t, m))
}
