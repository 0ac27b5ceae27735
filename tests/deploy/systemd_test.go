//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// units maps each service to the instance that it is of the template, if any.
func units() map[string]string {
	return map[string]string{
		"jetinfer-broker.service": "", "jetinfer-gateway.service": "", "jetinfer-replica@model.service": "model",
		"jetinfer-replica@preprocess.service": "preprocess", "jetinfer-replica@ensemble.service": "ensemble", "jetinfer-replica@agent.service": "agent",
	}
}

func TestUnitsAreValidAndConfined(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(deployed("systemd"))))
	files, err := filepath.Glob(filepath.Join(dir, "*.service"))
	require.NoError(t, err)
	for _, path := range files {
		require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(read(t, path), "/usr/local/bin/jetinfer", mesh.Binary())), 0o644))
	}
	for name := range units() {
		// A setting that systemd ignores is only a warning.
		output, err := tool(t, "systemd-analyze", "verify", filepath.Join(dir, name)).CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.NotContains(t, string(output), "jetinfer")
		// A unit without the common settings scores above 50.
		run(t, "systemd-analyze", "security", "--offline=true", "--threshold=25", filepath.Join(dir, name))
	}
}

func TestUnitsServeDigits(t *testing.T) {
	t.Parallel()
	settings := t.TempDir()
	run(t, deployed("systemd/configure"), settings)
	require.Error(t, tool(t, deployed("systemd/configure"), settings).Run(), "it must not replace secrets")
	n := newNetwork(t)
	n.add("host")
	env := append(strings.Fields(read(t, settings, "jetinfer.env")), "JETINFER_HTTP=127.0.0.1:8000", "JETINFER_GRPC=127.0.0.1:8001")

	processes := map[string]*mesh.Process{}
	for name, instance := range units() {
		unit := read(t, deployed("systemd"), strings.Replace(name, "@"+instance, "@", 1))
		credentials := map[string]string{}
		for _, match := range regexp.MustCompile(`LoadCredential=(.+):/etc/jetinfer/(.+)`).FindAllStringSubmatch(unit, -1) {
			credentials[match[1]] = read(t, settings, match[2])
		}
		command := strings.NewReplacer("%i", instance, "$NAMES", "", "${CREDENTIALS_DIRECTORY}", mesh.Folder(t, credentials), "${STATE_DIRECTORY}", t.TempDir()).
			Replace(regexp.MustCompile(`ExecStart=\S+ (.+)`).FindStringSubmatch(unit)[1])
		processes[name] = n.start(container{host: "host", env: env, args: strings.Fields(command)})
	}
	require.Zero(t, n.start(container{host: "host", env: env, args: []string{"push", "examples/digits"}}).Wait())
	processes["jetinfer-gateway.service"].Await(`HTTP `)
	processes["jetinfer-replica@agent.service"].Await(`starting and stopping replicas`)
	key := parseYAML(t, read(t, settings, "keys.yaml")).Get(`#(role=="client").key`).String()
	requireDigits(t, n.http("host", 8000), key)
}
