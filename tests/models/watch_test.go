package models

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestInitWritesAWorkingModel(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "my models", "ranker")
	output, exitCode := mesh.Run(t, "init", dir)
	require.Zero(t, exitCode, output)
	require.Contains(t, output, "jetinfer up '"+dir+"' --watch")

	output, exitCode = mesh.Run(t, "check", dir)
	require.Zero(t, exitCode, output)
	require.Contains(t, output, "ranker version 1 (python)")
	require.FileExists(t, filepath.Join(dir, "test_ranker.py"), "the tests of the Python package run it")

	m := mesh.Up(t, dir, "--watch")
	body, err := exec.Command("sh", "-c", m.Broker.Await(`(curl .*samples/request\.json.*)\n`)).Output()
	require.NoError(t, err)
	require.JSONEq(t, `{"model": "ranker", "version": 1, "outputs": {"spam": true, "found": ["free", "prize"]}}`, string(body))

	mesh.Write(t, dir, map[string]string{"model.yaml": "\nbach: true"})
	output, exitCode = mesh.Run(t, "check", dir)
	require.Equal(t, 1, exitCode, output)
	require.Contains(t, output, `model.yaml:2: unknown key "bach"; did you mean "batch"?`)
}

func TestInitRefusals(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{"requirements.txt": "torch"})
	for target, want := range map[string]string{dir: "requirements.txt already exists", filepath.Join(dir, "a b"): "cannot be a model's name"} {
		output, exitCode := mesh.Run(t, "init", target)
		require.Equal(t, 1, exitCode, output)
		require.Contains(t, output, want)
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	content, err := os.ReadFile(filepath.Join(dir, "requirements.txt"))
	require.NoError(t, err)
	require.Equal(t, "torch", string(content))
}

func TestWatchReloadsOnSave(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "first")
	m := mesh.Up(t, p.Dir, "--watch")
	load := fixture.StartPuppetLoad(t, m, "m", "1:first", "1:second", "1:mended")

	p.Retag("m", "second")
	m.Broker.Await(`m \(version 1\): pushed; serving on 1 replica`)
	load.Await("1:second")

	p.Retag("m", "broken")
	m.Broker.Await(`(?s)Not reloaded: .*RuntimeError: the weights are missing`)
	mesh.Write(t, p.Path("m"), map[string]string{"model.yaml": "bach: true"})
	m.Broker.Await(`Not reloaded: .*model\.yaml:1: unknown key "bach"`)
	load.Await("1:second")

	// The next save does not wait for a load that never ends.
	p.Raise("hold-load-endless")
	p.Write("m", "endless")
	m.Broker.Await(`msg="loading endless"`)
	p.Retag("m", "mended")
	m.Broker.Await(`unloading second`)
	load.Await("1:mended")
	load.Finish()
	m.Broker.Stop()
}

func TestWatchMayStartBroken(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "broken")
	output, exitCode := mesh.Run(t, "up", p.Dir, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data", t.TempDir())
	require.Equal(t, 1, exitCode, "without --watch nothing could mend it:\n%s", output)

	m := mesh.Up(t, p.Dir, "--watch")
	require.Contains(t, m.Broker.Stdout(), "the weights are missing")
	p.Retag("m", "mended")
	m.Broker.Await(`m \(version 1\): pushed; serving on 1 replica`)
	require.Equal(t, "1:mended", fixture.PuppetAsk(t, m, "m").String())
}

func TestUpNamesModelsThatLeftItsFolder(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("before", "a")
	m := mesh.Up(t, p.Dir)
	require.NoError(t, os.Rename(p.Path("before"), p.Path("after")))
	m.Restart()
	require.Regexp(t, "Models +after\nOthers +before .*jetinfer remove", m.Broker.Stdout())
}
