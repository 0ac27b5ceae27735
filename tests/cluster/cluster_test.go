package cluster

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// copiesOf gives the number of copies of each stream.
func copiesOf(t *testing.T, m *mesh.Mesh) map[string]int {
	t.Helper()
	copies := map[string]int{}
	streams := fixture.JetStreamOf(t, m).ListStreams(t.Context())
	for stream := range streams.Info() {
		copies[stream.Config.Name] = stream.Config.Replicas
	}
	require.NoError(t, streams.Err())
	return copies
}

func TestCluster(t *testing.T) {
	t.Parallel()
	keys := fixture.KeysFile(t, fixture.UsualKeys())
	c := mesh.NewCluster(t, "--keys", keys)
	c.NATS = strings.ReplaceAll(c.NATS, "://", "://"+fixture.KeyOf("admin")+"@")
	dir := t.TempDir()
	e := fixture.AddErrand(t, dir, "errand", "queue: {timeout: 4m}")
	c.AwaitHealthy()
	c.Push(dir, "--replicas", "1")

	t.Run("a mesh gains copies and keeps its data", func(t *testing.T) {
		m := c.For(t)
		m.Gateway()
		m.Push(dir) // A mesh that exists keeps its number.
		large := strings.Repeat(".", wire.MaxMessageSize)
		waiting := mesh.Decode[task.Status](t, fixture.TaskPost(m, e.Name, large)).ID
		require.Equal(t, 1, copiesOf(t, m)[wire.ModelsStream])

		output, exitCode := m.Run("push", dir, "--replicas", "5")
		require.Equal(t, 1, exitCode, output)
		require.Contains(t, output, "the cluster does not have 5 servers")
		m.Push(dir, "--replicas", "3")

		// None of these is told the number, and the gateway has its buckets open from before.
		m.Push("tests/testdata/models/double")
		m.Replica("model", e.Name)
		fixture.TaskRequireEcho(t, m, waiting, large)
		require.Equal(t, http.StatusOK, m.Predict(e.Name, fixture.ErrandBody(large)).Status)
		copies := copiesOf(t, m)
		require.Contains(t, copies, "OBJ_"+wire.RequestsBucket().Bucket)
		for stream, n := range copies {
			require.Equal(t, 3, n, stream)
		}
	})

	t.Run("roles hold on every broker", func(t *testing.T) {
		// The only NATS API is on the first broker, so the others' clients reach it over routes.
		first := mesh.At(t, fixture.WithUser("nats://"+c.Brokers[0].Address, fixture.KeyOf("admin")))
		first.Replica("model", "double")
		var shops []*nats.Conn
		for _, b := range c.Brokers {
			shop := fixture.NATSClient(t, b.Address, "shop", nats.Token(fixture.KeyOf("shop")), nats.NoReconnect())
			fixture.AwaitNATSAPI(t, shop, "double")
			fixture.RequireClientRole(t, shop)
			shops = append(shops, shop)
			_, err := nats.Connect(b.Address)
			require.ErrorIs(t, err, nats.ErrAuthorization)
		}
		lab := fixture.NATSClient(t, c.Brokers[2].Address, "lab", nats.Token(fixture.KeyOf("lab")))
		id := fixture.SubmitOverNATS(t, shops[1], fixture.FourOnes, nil).ID
		require.Equal(t, "404", fixture.RequestNATS(t, lab, wire.ResultPrefix+id, "", nil).Header.Get(micro.ErrorCodeHeader))

		require.NoError(t, os.WriteFile(keys, []byte(fixture.KeyEntry("admin", "operator", "")), 0o600))
		for _, shop := range shops {
			mesh.Until(t, "the removed key has lost its connection", shop.IsClosed)
		}
	})

	t.Run("a request that vanishes from its queue is sent again", func(t *testing.T) {
		m := c.For(t)
		m.Gateway()
		js, name := fixture.JetStreamOf(t, m), wire.StreamName(infer.Live, e.Name)
		fixture.AwaitStored(t, js, name, 0)
		answer := m.Send(e.Name+"?output=echo", fixture.ErrandBody("vanishing"))
		fixture.AwaitStored(t, js, name, 1)
		require.NoError(t, js.DeleteStream(t.Context(), name))
		fixture.AwaitStored(t, js, name, 1)
		require.Equal(t, 3, copiesOf(t, m)[name])
		m.Replica("model", e.Name)
		require.Equal(t, "vanishing", (<-answer).Body)
	})

	t.Run("a replica that wakes late cannot overwrite a result", func(t *testing.T) {
		m := c.For(t)
		m.Gateway()
		late := m.Replica("model", e.Name)
		id := fixture.TaskSubmit(t, m, e.Name, "hold late")
		e.Await(t, "hold late", 1)
		late.Signal(syscall.SIGSTOP)
		successor := m.Replica("model", e.Name)
		e.Await(t, "hold late", 2)
		e.Release(t, "hold late")
		status := fixture.TaskEnds(t, m, id, task.Succeeded, 2)

		late.Signal(syscall.SIGCONT)
		late.Stop() // It first tries to store the result that its model has had ready all along.
		require.Equal(t, status, fixture.TaskStatus(t, m, id))
		require.Equal(t, []int{successor.PID()}, mesh.Output[[]int](t, m.Get("/api/tasks/"+id+"/result"), "replica"))
	})

	t.Run("a backup is restored", func(t *testing.T) {
		var folders []string
		for _, b := range c.Brokers {
			folders = append(folders, b.DataDir)
		}
		requireRestore(t, c.For(t), e, folders, c.StopBrokers, func() { c.StartBrokers(); c.AwaitHealthy() })
	})
}

func TestBackupOfOneBrokerIsRestored(t *testing.T) {
	t.Parallel()
	m, dir := mesh.New(t), t.TempDir()
	e := fixture.AddErrand(t, dir, "errand")
	m.Push(dir)
	require.NoError(t, os.RemoveAll(dir))
	requireRestore(t, m, e, []string{m.DataDir}, func() { m.Broker.Stop() }, m.Restart)
}

// requireRestore runs the commands of docs/operate/backup.md on the brokers' data folders.
func requireRestore(t *testing.T, m *mesh.Mesh, e fixture.Errand, folders []string, stop, start func()) {
	run := func(command, folder, backups string) {
		require.Contains(t, mesh.Read(t, "docs/operate/backup.md"), command)
		shell := exec.CommandContext(t.Context(), "sh", "-c", command)
		shell.Dir, shell.Env = backups, append(os.Environ(), "DATA="+folder)
		output, err := shell.CombinedOutput()
		require.NoError(t, err, string(output))
	}
	gateway, replica := m.Gateway(), m.Replica("model", e.Name)
	finished := fixture.TaskEnds(t, m, fixture.TaskSubmit(t, m, e.Name, "finished", wire.HeaderKey, "key"), task.Succeeded, 1)
	running := fixture.TaskSubmit(t, m, e.Name, "hold backup")
	e.Await(t, "hold backup", 1)
	large := strings.Repeat("-", wire.MaxMessageSize)
	queued := fixture.TaskSubmit(t, m, e.Name, large)

	stop()
	backups := map[string]string{}
	for _, folder := range folders {
		backups[folder] = t.TempDir()
		run(`tar -czf backup.tar.gz -C "$DATA" .`, folder, backups[folder])
	}
	start()
	e.Release(t, "hold backup")
	fixture.TaskRequireEcho(t, m, queued, large)
	later := fixture.TaskSubmit(t, m, e.Name, "after the backup")

	gateway.Stop()
	replica.Stop()
	stop()
	for _, folder := range folders {
		run(`mv "$DATA" "$DATA.old" && mkdir -m 700 "$DATA" && tar -xzf backup.tar.gz -C "$DATA"`, folder, backups[folder])
	}
	start()
	m.Gateway()
	require.Equal(t, finished, fixture.TaskStatus(t, m, finished.ID))
	require.Equal(t, finished.ID, fixture.TaskSubmit(t, m, e.Name, "finished", wire.HeaderKey, "key"))
	require.Equal(t, task.Running, fixture.TaskStatus(t, m, running).State)
	require.Equal(t, task.Queued, fixture.TaskStatus(t, m, queued).State)
	mesh.RequireError(t, m.Get("/api/tasks/"+later), http.StatusNotFound, "not_found", later)
	m.Replica("model", e.Name)
	fixture.TaskRequireEcho(t, m, finished.ID, "finished")
	fixture.TaskRequireEcho(t, m, running, "hold backup")
	fixture.TaskRequireEcho(t, m, queued, large)
}

func TestOneServerRefusesCopies(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	for _, command := range [][]string{{"push", "tests/testdata/models/double"}, {"gateway", "--http", "127.0.0.1:0"}} {
		output, exitCode := m.Run(append(command, "--replicas", "3")...)
		require.Equal(t, 1, exitCode, output)
		require.Contains(t, output, "the broker is a single server")
	}
}
