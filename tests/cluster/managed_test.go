package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// plainServer runs nats-server with nothing of jetinfer's, and returns its host:port.
func plainServer(t *testing.T, config string) string {
	t.Helper()
	options, err := server.ProcessConfigFile(filepath.Join(mesh.Folder(t, map[string]string{"nats.conf": config}), "nats.conf"))
	require.NoError(t, err)
	options.Host, options.Port, options.NoSigs, options.StoreDir = "127.0.0.1", server.RANDOM_PORT, true, t.TempDir()
	running, err := server.NewServer(options)
	require.NoError(t, err)
	running.Start()
	t.Cleanup(func() {
		running.Shutdown()
		running.WaitForShutdown()
	})
	require.True(t, running.ReadyForConnections(mesh.Patience))
	return running.Addr().String()
}

// managedMesh is on an account with the given limits, of a server that remembers message ids for a second.
func managedMesh(t *testing.T, limits string) *mesh.Mesh {
	t.Helper()
	return mesh.At(t, "nats://mesh:secret@"+plainServer(t, fmt.Sprintf(`
jetstream {limits {duplicate_window: "1s"}}
accounts {tenant {users: [{user: mesh, password: secret}], jetstream {max_bytes_required: true, %s}}}`, limits)))
}

func requireDoctor(t *testing.T, m *mesh.Mesh, want string, flags ...string) {
	t.Helper()
	output, _ := m.Run(append([]string{"doctor"}, flags...)...) // Its other checks are about this machine.
	require.Regexp(t, want, output)
}

func TestAnAccountThatRequiresSizes(t *testing.T) {
	t.Parallel()
	m, dir := managedMesh(t, "max_mem: 512MB, max_file: 1GB"), t.TempDir()
	requireDoctor(t, m, `(?s)there is room for another model.*256.* for all model files.*id for 1s`)
	fixture.AddONNX(t, dir, "double")
	require.NoError(t, os.CopyFS(filepath.Join(dir, "shout"), os.DirFS(mesh.Path("tests/testdata/batches/shout"))))
	m.Push(dir)
	m.Gateway()
	m.Replica("model", "double")
	m.Replica("model", "shout")
	requireEveryPath(t, m)
	fixture.RequireAnsweredOnce(t, m, fixture.StartBatch(t, m, 5, "line"), 5, "line")

	js := fixture.JetStreamOf(t, m)
	records := func() jetstream.StreamConfig {
		stream, err := js.Stream(t.Context(), wire.RecordsName("double"))
		require.NoError(t, err)
		return stream.CachedInfo().Config
	}
	// fill submits tasks of 800 kB until one is refused. All that were accepted keep their results.
	var accepted []doubling
	fill := func() {
		for limit := mesh.Limit(t, "the results fill their stream"); ; limit() {
			answer := postDouble(m, "", 1, 200_000)
			if answer.Status != http.StatusAccepted {
				mesh.RequireError(t, answer, http.StatusServiceUnavailable, "queue_full", "raise max_bytes of stream jetinfer-records-double")
				return
			}
			accepted = append(accepted, doubling{mesh.Decode[task.Status](t, answer).ID, 1, 200_000})
			fixture.TaskFinal(t, m, accepted[len(accepted)-1].id)
		}
	}
	fill()
	require.Equal(t, jetstream.DiscardNew, records().Discard)
	requireDoubled(t, m, []doubling{accepted[0], accepted[len(accepted)-1]})

	larger := records()
	larger.MaxBytes *= 2
	_, err := js.UpdateStream(t.Context(), larger)
	require.NoError(t, err)
	mesh.Write(t, dir, map[string]string{"double/model.yaml": "tasks: {keep: 2h}"})
	m.Push(dir)
	require.Equal(t, larger.MaxBytes, records().MaxBytes, "a push keeps the operator's size")
	var answer mesh.Answer
	mesh.Until(t, "the gateway has seen the new size", func() bool {
		answer = postDouble(m, "", 1, 1)
		return answer.Status != http.StatusServiceUnavailable
	})
	requireDoubled(t, m, []doubling{{mesh.Decode[task.Status](t, answer).ID, 1, 1}})
}

func TestDoctorAndPushAgreeOnAnAccountThatIsTooSmall(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	for limits, want := range map[string][2]string{
		"max_mem: 512MB, max_file: 32MB":               {`no room for the .* of disk`, `cannot reserve|no room`},
		"max_mem: 512MB, memory_max_stream_bytes: 8MB": {`allows a stream 8.* of memory`, `lower queue.max_bytes`},
		"max_streams: 5":                               {`the account allows 5, and with another model the mesh needs 18 more`, `maximum number of streams`},
	} {
		m := managedMesh(t, limits)
		requireDoctor(t, m, want[0])
		output, exitCode := m.Run("push", dir)
		require.NotZero(t, exitCode, output)
		require.Regexp(t, want[1], output)
	}
}

func TestServicesBehindALeafNode(t *testing.T) {
	t.Parallel()
	port, dir := mesh.ReservePort(t), t.TempDir()
	config := fmt.Sprintf("jetstream {domain: hub}\nleafnodes {listen: %q, no_advertise: true, authorization {user: leaf, password: secret}}", port)
	m := mesh.New(t, "--config", filepath.Join(mesh.Folder(t, map[string]string{"hub.conf": config}), "hub.conf"))
	uplink := mesh.NewProxy(t, port)
	remote := fmt.Sprintf(`leafnodes {remotes: [{url: "nats://leaf:secret@%s"}]}`, uplink.Address())
	leaf := mesh.At(t, "nats://"+plainServer(t, "max_payload: 16MB\n"+remote))
	const domain = "--nats-domain=hub"

	fixture.AddONNX(t, dir, "double", "noop")
	leaf.Push(dir, domain)
	m.Gateway(domain)
	replica := leaf.Replica("model", "double", domain, "--health", "127.0.0.1:0")
	requireEveryPath(t, m)
	leaf.Gateway(domain)
	viaLeaf := leaf.For(t)
	viaLeaf.NATS = m.NATS // The tests' NATS caller knows of no domain.
	requireEveryPath(t, viaLeaf)

	requireDoctor(t, leaf, `(?s)a leaf node that reaches the JetStream of domain "hub".*there is room`, domain)
	requireDoctor(t, leaf, `behind a leaf node, set --nats-domain`)
	small := mesh.At(t, "nats://"+plainServer(t, remote))
	output, exitCode := small.Run("push", dir, domain)
	require.NotZero(t, exitCode)
	require.Contains(t, output, "max_payload: 16MB")

	// The replica's own connection stands all the while, and the broker forgets its live queues.
	uplink.Cut()
	fixture.AwaitReadiness(t, fixture.HealthOf(t, replica), http.StatusServiceUnavailable, "the broker is away")
	tasks := submitDoubles(t, m, 3)
	m.Restart()
	uplink.Mend()
	requireDoubled(t, m, tasks)
	awaitServing(t, m)
	awaitServing(t, leaf)
}
