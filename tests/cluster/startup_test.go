package cluster

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestGatewayAnswersProbesWhileItWaitsForTheBroker(t *testing.T) {
	t.Parallel()
	m := fixture.VacantBroker(t)
	address := strings.TrimPrefix(fixture.VacantBroker(t).NATS, "nats://")
	m.Start("gateway", "--http", address).Await(`waiting for the broker`)
	m.HTTP = "http://" + address
	require.Equal(t, 200, m.Get("/v2/health/live").Status)
	mesh.RequireError(t, m.Get("/v2/health/ready"), 503, "unavailable", "waiting for the broker")
}

func TestProcessesStartInAnyOrder(t *testing.T) {
	t.Parallel()
	m := fixture.VacantBroker(t)
	early := []*mesh.Process{
		m.Start("ensemble", "digits"), m.Start("model"), m.Start("push", "examples/digits"), m.Start("gateway", "--http", "127.0.0.1:0"),
	}
	for _, p := range early {
		p.Await(`waiting for the broker`)
	}
	m.Restart()
	require.Zero(t, early[2].Wait())
	m.HTTP = early[3].Await(`HTTP +(\S+)\n`)

	// The request itself comes before the last service.
	answer := m.Send("digits", mesh.Read(t, "examples/digits/samples/7.png"))
	fixture.AwaitLive(t, fixture.JetStreamOf(t, m), "pixels", 1)
	m.Start("preprocess")
	require.Equal(t, []string{"7"}, mesh.Output[[]string](t, <-answer, "digit"))

	t.Run("service discovery lists every process", func(t *testing.T) {
		conn := m.For(t).Connect()
		inbox := conn.NewInbox()
		replies, err := conn.SubscribeSync(inbox)
		require.NoError(t, err)
		require.NoError(t, conn.PublishRequest("$SRV.INFO", inbox, nil))
		models := map[string]string{}
		for range 4 {
			reply, err := replies.NextMsg(mesh.Patience)
			require.NoError(t, err)
			var info micro.Info
			require.NoError(t, json.Unmarshal(reply.Data, &info))
			models[info.Name] = info.Metadata["models"]
		}
		require.Equal(t, map[string]string{
			"jetinfer-gateway": "", "jetinfer-model": "", "jetinfer-preprocess": "", "jetinfer-ensemble": "digits",
		}, models)
	})
}

func TestWaitingProcessesStopCleanly(t *testing.T) {
	t.Parallel()
	m := fixture.VacantBroker(t)
	for _, args := range [][]string{{"model"}, {"gateway", "--http", "127.0.0.1:0"}, {"up", "examples/digits"}} {
		p := m.Start(args...)
		p.Await(`waiting for the broker`)
		p.Stop()
	}
}

func TestStockNATSServer(t *testing.T) {
	t.Parallel()
	stock, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	require.NoError(t, err)
	stock.Start()
	t.Cleanup(stock.Shutdown)
	require.True(t, stock.ReadyForConnections(mesh.Patience))
	m := mesh.At(t, stock.ClientURL())
	limit := int(m.Connect().MaxPayload())
	require.Equal(t, 1<<20, limit)

	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	fixture.AddChain(t, dir, "twice", "double", "double")
	mesh.Write(t, dir, map[string]string{"double/large.bin": strings.Repeat("weights ", limit/2)})
	up := m.Start("up", dir, "--http", "127.0.0.1:0", "--direct", "off") // Or no payload would reach the server.
	m.HTTP = up.Await(`HTTP +(\S+)\n`)
	js := fixture.JetStreamOf(t, m)

	t.Run("payloads above the message limit pass both ways", func(t *testing.T) {
		fixture.RequireWideRow(t, m.Predict("double", fixture.WideRow(limit)), limit, "2")
		fixture.RequireWideRow(t, m.Predict("twice", fixture.WideRow(limit)), limit, "4")
		fixture.AwaitBucketsEmptied(t, js)
	})

	t.Run("so do those at the edge of it", func(t *testing.T) {
		for _, below := range []int{0, 64, 8 << 10, 8<<10 + 64, 8<<10 + 128, 8<<10 + 256} {
			n := (limit - below) / 4
			fixture.RequireWideRow(t, m.Predict("double", fixture.WideRow(n)), n, "2")
		}
		fixture.AwaitBucketsEmptied(t, js)
	})

	t.Run("none is left of requests that expire on the way", func(t *testing.T) {
		for timeout := time.Millisecond; timeout < time.Second; timeout = timeout * 3 / 2 {
			require.Contains(t, []int{200, 504}, m.Predict("twice?timeout="+timeout.String(), fixture.WideRow(limit/4)).Status)
		}
		fixture.AwaitBucketsEmptied(t, js)
	})
	up.Stop()
}

func TestReplicaFetchesAndChecksItsFiles(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	dir := mesh.Folder(t, map[string]string{
		"pet/model.yaml": "op: classify\nwith: {labels: labels.txt}\n", "pet/labels.txt": "cat\ndog\n",
	})
	m.Push(dir)
	require.NoError(t, os.RemoveAll(dir))
	m.Restart() // What was pushed is in the broker's data folder.
	m.Gateway()
	cache := t.TempDir()
	serveOnce := func() {
		replica := m.Start("JETINFER_CACHE="+cache, "preprocess", "pet")
		require.Equal(t, []string{"dog"}, mesh.Output[[]string](t, m.Predict("pet", `{"scores": [[0.1, 0.9]]}`), "label"))
		replica.Stop()
	}
	serveOnce()

	cached, err := filepath.Glob(filepath.Join(cache, "models", "pet-*", "labels.txt"))
	require.NoError(t, err)
	require.Len(t, cached, 1)
	require.NoError(t, os.Chmod(cached[0], 0o644))
	require.NoError(t, os.WriteFile(cached[0], []byte("cat\nhog\n"), 0o644))
	serveOnce()
	repaired, err := os.ReadFile(cached[0])
	require.NoError(t, err)
	require.Equal(t, "cat\ndog\n", string(repaired))
}

func TestStartupRefusals(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push("examples/digits")
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for _, c := range []struct {
		want string
		args []string
	}{
		{"pass --insecure", []string{"gateway", "--http", "0.0.0.0:0"}},
		{"pass --insecure", []string{"gateway", "--http", ":0"}},
		{"pass --insecure", []string{"broker", "--listen", "0.0.0.0:0", "--data", t.TempDir()}},
		{"pass --insecure", []string{"up", "examples/digits", "--http", "0.0.0.0:0"}},
		{"choose another address with --http", []string{"gateway", "--http", taken.Addr().String()}},
		{syscall.EADDRINUSE.Error(), []string{"broker", "--listen", taken.Addr().String(), "--data", t.TempDir()}},
		{"another broker is using the data folder", []string{"broker", "--listen", "127.0.0.1:0", "--data", m.DataDir}},
		{"start it with `jetinfer preprocess pixels`", []string{"model", "pixels"}},
	} {
		output, exitCode := m.Run(c.args...)
		require.Equal(t, 1, exitCode, output)
		require.Contains(t, output, c.want)
	}
}
