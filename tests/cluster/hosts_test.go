//go:build netns

package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// farDelay is how long bytes take each way between the far replica and the broker.
const farDelay = 20 * time.Millisecond

func TestSeveralHosts(t *testing.T) {
	network := mesh.NewNetwork(t)
	if network == nil {
		return
	}
	hub, front, near, far := network.Host("broker"), network.Host("gateway"), network.Host("near"), network.Host("far")
	url := hub.Start("broker", "--listen", hub.Address+":4222", "--data", "/tmp/data", "--insecure").Await(`NATS +(\S+)\n`)
	m, dir := mesh.At(t, url), t.TempDir()
	fixture.AddONNX(t, dir, "double")
	m.Push(dir)
	m.HTTP = front.Start("gateway", "--nats", url, "--http", front.Address+":8000", "--grpc", front.Address+":8001", "--insecure").Await(`HTTP +(\S+)\n`)
	m.GRPC = front.Address + ":8001"
	distance := mesh.NewSlowProxy(t, mesh.Switch+":0", hub.Address+":4222", farDelay)
	farReplica := far.Start("model", "double", "--nats", "nats://"+distance.Address())
	farReplica.Await(`msg=serving`)

	t.Log("a far replica serves every kind of call")
	requireEveryPath(t, m)
	began := time.Now()
	fixture.RequireRow(t, m.Predict("double", fixture.RowOf(2)), 4)
	require.GreaterOrEqual(t, time.Since(began), 2*farDelay, "the answer has come from afar")

	t.Log("its link is cut under load, and another replica takes over")
	nearReplica := near.Start("model", "double", "--nats", url)
	nearReplica.Await(`msg=serving`)
	traffic := startDoubling(t, m)
	traffic.Await(200)
	tasks := submitDoubles(t, m, 50)
	far.Unplug()
	tasks = append(tasks, submitDoubles(t, m, 50)...)
	requireDoubled(t, m, tasks)
	farReplica.Await(`lost the broker`)
	traffic.Await(200)
	require.Empty(t, traffic.Stop())

	t.Log("it comes back, and takes the tasks that have waited for any replica")
	nearReplica.Kill()
	tasks = submitDoubles(t, m, 20)
	far.Plug()
	requireDoubled(t, m, tasks)
	awaitServing(t, m)

	t.Log("the broker's link is cut, and no accepted task is lost")
	tasks = submitDoubles(t, m, 50)
	hub.Unplug()
	fixture.AwaitReadiness(t, m, 503, "")
	hub.Plug()
	requireDoubled(t, m, tasks)
	awaitServing(t, m)
	requireEveryPath(t, m)
}
