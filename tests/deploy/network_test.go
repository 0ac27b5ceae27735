//go:build deploy

package deploy

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// network stands in for that of containers. Each host gets a loopback address of its own, and so keeps its ports.
type network struct {
	t      *testing.T
	prefix string
	hosts  map[string]string
}

func newNetwork(t *testing.T) *network {
	return &network{t: t, prefix: fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250)), hosts: map[string]string{}}
}

// add returns the address of a new host, which has all of the names.
func (n *network) add(names ...string) string {
	address := fmt.Sprintf("%s%d", n.prefix, len(n.hosts)+1)
	for _, name := range names {
		n.hosts[name] = address
	}
	return address
}

var hostAndPort = regexp.MustCompile(`(^|[@="]|//)([a-z0-9.-]*)(:\d{4})\b`)

// resolve rewrites each host:port in text as the named host would understand it. An unknown name fails the test.
func (n *network) resolve(self, text string) string {
	return hostAndPort.ReplaceAllStringFunc(text, func(match string) string {
		parts := hostAndPort.FindStringSubmatch(match)
		host := parts[2]
		if host == "" || host == "0.0.0.0" || host == "127.0.0.1" {
			host = self
		}
		require.Contains(n.t, n.hosts, host)
		return parts[1] + n.hosts[host] + parts[3]
	})
}

// container is a jetinfer process as one of the deployment's files describes it.
type container struct {
	host string
	// env has NAME=value.
	env, args []string
	// mounts maps the container's paths to the test's.
	mounts map[string]string
}

func (n *network) start(c container) *mesh.Process {
	var words []string
	for _, variable := range c.env {
		words = append(words, n.resolve(c.host, variable))
	}
	for _, arg := range c.args {
		for inside, outside := range c.mounts {
			if before, rest, found := strings.Cut(arg, inside); found && (before == "" || strings.HasSuffix(before, "=")) {
				arg = before + outside + rest
				break
			}
		}
		if content, err := os.ReadFile(arg); err == nil && strings.HasSuffix(arg, ".conf") {
			arg = file(n.t, "nats.conf", n.resolve(c.host, string(content)))
		}
		words = append(words, n.resolve(c.host, arg))
	}
	return mesh.Start(n.t, words...)
}

// http returns something to call a host's port with.
func (n *network) http(host string, port int64) *mesh.Mesh {
	caller := mesh.At(n.t, "")
	caller.HTTP = fmt.Sprintf("http://%s:%d", n.hosts[host], port)
	return caller
}

// requireCluster requires three servers that ask for a password, each with a copy of every stream.
func (n *network) requireCluster(hosts ...string) {
	for _, host := range hosts {
		_, err := nats.Connect("nats://" + n.hosts[host] + ":4222")
		require.ErrorIs(n.t, err, nats.ErrAuthorization)
		mesh.Until(n.t, host+" has three copies of every stream", func() bool {
			state := gjson.Parse(n.http(host, 8222).Get("/jsz?streams=true&config=true").Body)
			streams := state.Get(`account_details.#(name=="$G").stream_detail`)
			return state.Get("meta_cluster.cluster_size").Int() == 3 &&
				streams.Get(`#(name=="jetinfer-live-digits")`).Exists() && !streams.Get("#(config.num_replicas!=3)").Exists()
		})
	}
}

func bearer(key string) []string { return []string{"Authorization", "Bearer " + key} }

// requireDigits requires the digits example to answer those who have a key, and nobody else.
func requireDigits(t *testing.T, gateway *mesh.Mesh, key string) {
	t.Helper()
	const path = "/api/models/digits/predict"
	seven := mesh.Read(t, "examples/digits/samples/7.png")
	require.Equal(t, http.StatusUnauthorized, gateway.Post(path, seven).Status)
	require.Contains(t, fmt.Sprint(mesh.Output[any](t, gateway.Post(path, seven, bearer(key)...), "digit")), "7")
}
