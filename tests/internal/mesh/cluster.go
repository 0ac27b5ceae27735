package mesh

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const clusterSize = 3

// Cluster is a mesh on three brokers. Their routes to each other go through proxies.
type Cluster struct {
	*Mesh
	Brokers []*Member
}

// Member is one broker of a cluster. It keeps its name, addresses and data when it is started again.
type Member struct {
	*Process
	Name    string
	DataDir string
	// Address is the host:port for clients.
	Address string

	t    testing.TB
	args []string
	// routes leads to each other broker's route port.
	routes                       map[*Member]*Proxy
	routeAddress, monitorAddress string
}

// NewCluster runs three `jetinfer broker --config F`. It does not wait for their election.
func NewCluster(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{Mesh: At(t, "")}
	for i := range clusterSize {
		c.Brokers = append(c.Brokers, &Member{
			t: t, Name: fmt.Sprintf("n%d", i+1), DataDir: t.TempDir(), routes: map[*Member]*Proxy{},
			Address: ReservePort(t), routeAddress: ReservePort(t), monitorAddress: ReservePort(t),
		})
	}
	var urls []string
	for _, b := range c.Brokers {
		var routes []string
		for _, peer := range c.Brokers {
			if peer != b {
				b.routes[peer] = NewProxy(t, peer.routeAddress)
				routes = append(routes, fmt.Sprintf(`"nats://%s"`, b.routes[peer].Address()))
			}
		}
		// What a broker advertises leads nowhere, or the others, and clients, would find a way round the proxies.
		config := fmt.Sprintf("server_name: %s\nhttp: %q\ncluster {name: jetinfer, listen: %q, advertise: %q, no_advertise: true, routes: [%s]}\n",
			b.Name, b.monitorAddress, b.routeAddress, ReservePort(t), strings.Join(routes, ", "))
		file := filepath.Join(Folder(t, map[string]string{"nats.conf": config}), "nats.conf")
		b.args = append([]string{"broker", "--config", file, "--listen", b.Address, "--data", b.DataDir}, flags...)
		urls = append(urls, "nats://"+b.Address)
	}
	c.NATS = strings.Join(urls, ",")
	c.StartBrokers()
	return c
}

// StartBrokers starts all brokers at once, none of which may be running.
func (c *Cluster) StartBrokers() {
	c.t.Helper()
	for _, b := range c.Brokers {
		b.Process = Start(b.t, b.args...)
	}
	for _, b := range c.Brokers {
		b.Await(`NATS +\S+\n`)
	}
}

// StopBrokers sends SIGTERM to all brokers at once, and requires clean exits.
func (c *Cluster) StopBrokers() {
	c.t.Helper()
	for _, b := range c.Brokers {
		b.Signal(syscall.SIGTERM)
	}
	for _, b := range c.Brokers {
		require.Zero(c.t, b.Wait())
	}
}

// AwaitHealthy waits until each broker says that all of its copies have caught up.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	for _, b := range c.Brokers {
		Until(c.t, b.Name+" is healthy", b.Healthy)
	}
}

// Healthy reports whether all of the broker's copies have caught up.
func (b *Member) Healthy() bool {
	return (&Mesh{t: b.t, HTTP: "http://" + b.monitorAddress}).Get("/healthz").Status == http.StatusOK
}

// Start runs a broker that has ended again.
func (b *Member) Start() {
	b.t.Helper()
	b.Process = Start(b.t, b.args...)
	b.Await(`NATS +\S+\n`)
}

// Routes lists the proxies between one broker and the others.
func (c *Cluster) Routes(b *Member) []*Proxy {
	var proxies []*Proxy
	for peer, proxy := range b.routes {
		proxies = append(proxies, proxy, peer.routes[b])
	}
	return proxies
}
