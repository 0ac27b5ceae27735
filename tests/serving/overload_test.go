package serving

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	closedConnection = "closing a gRPC connection"
	// inflateModel answers with as many MiB as x has numbers, modulo 16.
	inflateModel = `import numpy as np

class Model:
    def predict(self, inputs):
        return {"y": np.zeros((1, inputs["x"].size % 16 << 18), np.float32)}
`
)

// stalledPost sends a request without its last bytes, if any are missing, and reads nothing.
func stalledPost(t *testing.T, m *mesh.Mesh, model string, x []byte, missing int) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(m.HTTP, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	body, jsonSize := mesh.BinaryBody(x)
	// The gateway may have refused it already.
	_, _ = fmt.Fprintf(conn, "POST /v2/models/%s/infer HTTP/1.1\r\nHost: localhost\r\nInference-Header-Content-Length: %s\r\nContent-Length: %d\r\n\r\n%s",
		model, jsonSize, len(body), body[:len(body)-missing])
	return conn
}

// refused reports whether a call was refused for want of request memory. Any other error fails the test.
func refused(t *testing.T, api mesh.API, model string, size int) bool {
	t.Helper()
	_, err := api.Call(t.Context(), model, make([]byte, size))
	if err != nil {
		require.ErrorContains(t, err, "--request-memory")
	}
	return err != nil
}

func awaitCall(t *testing.T, api mesh.API, model string, size int) {
	t.Helper()
	mesh.Until(t, model+" has room again", func() bool { return !refused(t, api, model, size) })
}

// awaitRefusals tries again, since the replicas take NATS callers too, and have budgets of their own.
func awaitRefusals(t *testing.T, m *mesh.Mesh, model string, size int) {
	t.Helper()
	for _, name := range mesh.APINames() {
		api := m.API(name)
		mesh.Until(t, name+" refuses", func() bool { return refused(t, api, model, size) })
	}
}

func TestStalledClientsTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe")
	fixture.AddProbe(t, dir, "inflate")
	mesh.Write(t, dir, map[string]string{"inflate/model.py": inflateModel})
	m := mesh.Up(t, dir, "--max-request-size", "2MiB", "--request-memory", "8MiB")
	requireOthersUnharmed := func(t *testing.T, m *mesh.Mesh) {
		for _, name := range mesh.APINames() {
			fixture.RequireScaled(t, m.For(t).API(name), "probe", 64<<10, 2)
		}
		require.Equal(t, 200, m.Get("/v2/health/ready").Status)
	}
	awaitClosing := func(t *testing.T, stall func()) {
		before := strings.Count(m.Broker.Output(), closedConnection)
		mesh.Until(t, "the connection is closed", func() bool {
			stall()
			return strings.Count(m.Broker.Output(), closedConnection) > before
		})
		requireOthersUnharmed(t, m)
	}

	t.Run("HTTP uploads", func(t *testing.T) {
		mesh.Until(t, "the model has had its share", func() bool {
			stalledPost(t, m, "inflate", make([]byte, 128<<10), 1)
			answer := m.Predict("inflate", strings.Repeat(" ", 192<<10))
			require.Contains(t, []int{400, 503}, answer.Status, answer.Body) // A body that has room is read, and found empty.
			return strings.Contains(answer.Body, "--request-memory")
		})
		awaitRefusals(t, m.For(t), "inflate", 512<<10)
		requireOthersUnharmed(t, m)
	})
	stallAnswer := func(t *testing.T, m *mesh.Mesh) {
		const mebibytes = 12 // More than the budget, and than a socket takes.
		awaitCall(t, m.For(t).API("HTTP"), "inflate", 4)
		var stalled net.Conn
		mesh.Becomes(t, "an answer has begun", func() string {
			stalled = stalledPost(t, m, "inflate", make([]byte, 4*mebibytes), 0)
			require.NoError(t, stalled.SetReadDeadline(time.Now().Add(mesh.Patience)))
			status, _ := bufio.NewReader(stalled).ReadString('\n')
			return strings.TrimSpace(status)
		}, "HTTP/1.1 200 OK", "HTTP/1.1 503 Service Unavailable")
		awaitRefusals(t, m.For(t), "inflate", 4*7)
		requireOthersUnharmed(t, m)
		require.NoError(t, stalled.Close())
		awaitCall(t, m.For(t).API("HTTP"), "inflate", 4*7)
	}
	t.Run("HTTP answers", func(t *testing.T) { stallAnswer(t, m) })
	t.Run("HTTP answers that come through the broker", func(t *testing.T) {
		m := mesh.Up(t, dir, "--max-request-size", "2MiB", "--request-memory", "8MiB", "--direct", "off")
		stallAnswer(t, m)
		fixture.AwaitStored(t, fixture.JetStreamOf(t, m), "OBJ_"+wire.RepliesBucket().Bucket, 0)
	})
	t.Run("a gRPC connection that keeps up", func(t *testing.T) {
		api := m.For(t).API("gRPC")
		for range 20 {
			fixture.RequireScaled(t, api, "probe", 512<<10, 2)
		}
		require.NotContains(t, m.Broker.Output(), closedConnection)
	})
	t.Run("gRPC uploads", func(t *testing.T) {
		transport := &http.Transport{Protocols: &http.Protocols{}}
		transport.Protocols.SetUnencryptedHTTP2(true)
		defer transport.CloseIdleConnections()
		begun := append(binary.BigEndian.AppendUint32([]byte{0}, 2<<20), make([]byte, 1<<20)...)
		awaitClosing(t, func() {
			rest, never := io.Pipe()
			t.Cleanup(func() { _ = never.Close() })
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+m.GRPC+mesh.InferMethod, io.MultiReader(bytes.NewReader(begun), rest))
			require.NoError(t, err)
			request.Header.Set("Content-Type", "application/grpc")
			go transport.RoundTrip(request) //nolint:errcheck // It gets no answer.
		})
	})
	t.Run("gRPC answers", func(t *testing.T) {
		conn, err := grpc.NewClient(m.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(64<<10))
		require.NoError(t, err)
		defer conn.Close()
		awaitClosing(t, func() {
			if stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{}, mesh.InferMethod); err == nil && stream.SendMsg(mesh.InferMessage("inflate", make([]byte, 8))) == nil {
				_, _ = stream.Header() // It comes with the answer, which is never read.
			}
		})
	})
}

func TestOverloadedModels(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	mesh.AddSleeper(t, dir, "sleeper", 100*time.Millisecond)
	fixture.AddChain(t, dir, "sleepers", "sleeper")
	held := fixture.AddProbe(t, dir, "probe")
	fixture.AddChain(t, dir, "chain", "probe")
	m := mesh.Up(t, dir)

	fixture.ShareMesh(t, m, "refuse what would only wait", func(t *testing.T, m *mesh.Mesh) {
		for _, model := range []string{"sleeper", "sleepers"} {
			traffic := mesh.StartTraffic(t, 12, func() mesh.Answer { return m.Predict(model, fixture.RowOf(1)) })
			var answer mesh.Answer
			mesh.Becomes(t, model+" refuses", func() int {
				answer = m.Predict(model+"?timeout=300ms", fixture.RowOf(1))
				return answer.Status
			}, 503, 200, 504)
			mesh.RequireError(t, answer, 503, "queue_full", "is overloaded")
			require.NotEmpty(t, answer.Header.Get("Retry-After"))
			require.Empty(t, traffic.Stop(), "callers who have the time are all answered")
		}
	})
	fixture.ShareMesh(t, m, "drop the work of callers who have left", func(t *testing.T, m *mesh.Mesh) {
		js, first := fixture.JetStreamOf(t, m), held.Hold(t, m)
		for _, name := range []string{"HTTP", "gRPC"} {
			for _, model := range []string{"probe", "chain"} {
				ctx, leave := context.WithCancel(t.Context())
				go m.API(name).Call(ctx, model, fixture.CountingRow(8, 1)[4:]) //nolint:errcheck // It is cancelled.
				fixture.AwaitLive(t, js, "probe", 2)
				leave()
				fixture.AwaitLive(t, js, "probe", 1)
				fixture.AwaitLive(t, js, "chain", 0)
			}
		}
		held.Release(t)
		fixture.RequireRow(t, <-first, 0)
		fixture.RequireRow(t, m.Predict("probe", fixture.RowOf(5)), 10)
		require.Equal(t, []float64{0, 5}, slices.Concat(held.Runs(t)...))
	})
}
