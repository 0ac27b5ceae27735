//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

// project is a copy of deploy/compose, as Compose itself reads it.
type project struct {
	*network
	dir    string
	config gjson.Result
}

func newProject(t *testing.T) *project {
	root := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(root, "deploy"), os.DirFS(deployed(""))))
	require.NoError(t, os.Symlink(mesh.Path("examples"), filepath.Join(root, "examples")))
	require.NoError(t, os.RemoveAll(filepath.Join(root, "deploy", "compose", ".env")))
	return &project{network: newNetwork(t), dir: filepath.Join(root, "deploy", "compose")}
}

func (p *project) load(files ...string) {
	run(p.t, filepath.Join(p.dir, "make-secrets"))
	var args []string
	for _, name := range files {
		args = append(args, "--file", filepath.Join(p.dir, name))
	}
	p.config = gjson.Parse(run(p.t, "docker-compose", append(args, "config", "--format", "json")...))
}

func (p *project) variable(name string) string {
	return regexp.MustCompile(`(?m)^` + name + `=(.+)$`).FindStringSubmatch(read(p.t, p.dir, ".env"))[1]
}

// container describes a service, which is to run as the given host.
func (p *project) container(name, host string) container {
	service := p.config.Get("services." + name)
	c := container{host: host, args: texts(service.Get("command")), mounts: map[string]string{}}
	for variable, value := range service.Get("environment").Map() {
		c.env = append(c.env, variable+"="+value.String())
	}
	for _, volume := range service.Get("volumes").Array() {
		switch target := volume.Get("target").String(); {
		case volume.Get("type").String() == "bind":
			c.mounts[target] = volume.Get("source").String()
		case target == imageVariable(p.t, "JETINFER_DATA"):
			c.env = append(c.env, "JETINFER_DATA="+p.t.TempDir())
		}
	}
	for _, kind := range []string{"configs", "secrets"} {
		for _, use := range service.Get(kind).Array() {
			c.mounts[use.Get("target").String()] = p.config.Get(kind + "." + use.Get("source").String() + ".file").String()
		}
	}
	return c
}

func (p *project) awaitHealthy(name, host string) {
	command := texts(p.config.Get("services." + name + ".healthcheck.test"))[1:]
	command[len(command)-1] = p.resolve(host, command[len(command)-1])
	mesh.Until(p.t, host+" is healthy", func() bool {
		// Asking first saves starting an interpreter for every try.
		return mesh.At(p.t, "").Get(command[len(command)-1]).Status == 200 && tool(p.t, command[0], command[1:]...).Run() == nil
	})
}

func TestComposeSecrets(t *testing.T) {
	t.Parallel()
	p, other := newProject(t), newProject(t)
	output, err := tool(t, "docker-compose", "--file", filepath.Join(p.dir, "compose.yaml"), "config").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "run ./make-secrets first")

	p.load("compose.yaml")
	password := p.variable("NATS_PASSWORD")
	p.load("compose.yaml", "compose.gpu.yaml")
	require.Equal(t, password, p.variable("NATS_PASSWORD"))
	other.load("compose.yaml")
	require.NotEqual(t, password, other.variable("NATS_PASSWORD"))
	for _, name := range []string{".env", "secrets"} {
		info, err := os.Stat(filepath.Join(p.dir, name))
		require.NoError(t, err)
		require.Zero(t, info.Mode()&0o077, name)
	}

	for name, service := range p.config.Get("services").Map() {
		require.Equal(t, name == "model", service.Get("deploy.resources.reservations.devices").Exists(), name)
		for _, port := range service.Get("ports").Array() {
			require.Equal(t, "127.0.0.1", port.Get("host_ip").String(), name)
		}
		for _, source := range p.container(name, name).mounts {
			_, err := os.Stat(source)
			require.NoError(t, err, name)
		}
	}
	grafana := p.container("grafana", "grafana").mounts
	provider := parseYAML(t, read(t, grafana["/etc/grafana/provisioning/dashboards/jetinfer.yaml"]))
	require.Contains(t, grafana, provider.Get("providers.0.options.path").String()+"/jetinfer.json")
}

func TestComposeServesDigitsAndIsMonitored(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.load("compose.yaml")
	services := map[string]string{"gateway-2": "gateway"}
	for name, service := range p.config.Get("services").Map() {
		if strings.HasPrefix(service.Get("image").String(), "jetinfer:") {
			services[name] = name
		}
	}
	for host := range services {
		p.add(host)
	}
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	processes := map[string]*mesh.Process{}
	for host, name := range services {
		c := p.container(name, host)
		if name == "model" {
			c.env = gpus.With(c.env...)
		}
		processes[host] = p.start(c)
	}
	require.Zero(t, processes["push"].Wait())
	for host, name := range services {
		if name != "push" {
			p.awaitHealthy(name, host)
		}
	}
	p.requireCluster("nats-1", "nats-2", "nats-3")
	requireDigits(t, p.http("gateway", 8000), p.variable("CLIENT_KEY"))
	checkMonitoring(t, p, processes["preprocess"])
}
