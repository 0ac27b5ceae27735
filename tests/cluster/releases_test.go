package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestTheOldestAcceptedNATSLosesNoTask(t *testing.T) {
	t.Parallel()
	address := mesh.ReservePort(t)
	mesh.StockServer(t, broker.OldestRelease, address, "")
	m := mesh.At(t, "nats://"+address)
	m.Push(fixture.TaskStormModels(t))
	m.Gateway()
	m.Replica("model", "errand")
	m.Replica("ensemble", "chain")
	storm := fixture.StartTaskStorm(t, m, 64) // With this many callers, writes go in batches.
	for range 20 {
		storm.AwaitMoment()
	}
	storm.Verify(m)
}

// stockCluster runs a server of each release, and returns their addresses.
func stockCluster(t *testing.T, releases ...string) (addresses []string) {
	var routes, urls []string
	for range releases {
		route := mesh.ReservePort(t)
		routes, urls = append(routes, route), append(urls, fmt.Sprintf("%q", "nats://"+route))
	}
	for i, release := range releases {
		addresses = append(addresses, mesh.ReservePort(t))
		mesh.StockServer(t, release, addresses[i],
			fmt.Sprintf("server_name: n%d\ncluster {name: stock, listen: %q, routes: [%s]}", i+1, routes[i], strings.Join(urls, ", ")))
	}
	return addresses
}
