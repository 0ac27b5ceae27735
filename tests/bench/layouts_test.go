//go:build bench

package bench

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// The two ways to run jetinfer, both with its defaults.
const upLayout, separateLayout = "jetinfer up", "jetinfer separate"

func layouts() []string { return []string{upLayout, separateLayout} }

func startLayout(t *testing.T, layout, dir string) (*mesh.Mesh, *tree) {
	t.Helper()
	if layout == upLayout {
		m := mesh.Up(t, dir)
		progress("%s: process %d, %s", layout, m.Broker.PID(), m.HTTP)
		return m, newTree(t, m.Broker.PID())
	}
	m := mesh.New(t)
	m.Push(dir)
	pids := []int{m.Broker.PID()}
	for _, service := range servicesOf(t, dir) {
		pids = append(pids, m.Start(service).PID())
	}
	pids = append(pids, m.Gateway().PID())
	progress("%s: processes %v, from the broker to the gateway, %s", layout, pids, m.HTTP)
	return m, newTree(t, pids...)
}

// servicesOf names the services that a folder's models need.
func servicesOf(t *testing.T, dir string) []string {
	if !filepath.IsAbs(dir) {
		dir = mesh.Path(dir)
	}
	files, err := filepath.Glob(filepath.Join(dir, "*", "model.yaml"))
	require.NoError(t, err)
	needed := map[string]bool{"model": len(files) == 0}
	for _, file := range files {
		settings, err := os.ReadFile(file)
		require.NoError(t, err)
		ensemble, preprocess := bytes.Contains(settings, []byte("steps:")), bytes.Contains(settings, []byte("runtime: preprocess"))
		needed["ensemble"], needed["preprocess"] = needed["ensemble"] || ensemble, needed["preprocess"] || preprocess
		needed["model"] = needed["model"] || !ensemble && !preprocess
	}
	return slices.DeleteFunc([]string{"model", "preprocess", "ensemble"}, func(service string) bool { return !needed[service] })
}

// on is the row "<what> on <layout>", or the layout's own if what is empty.
func on(what, layout string) string {
	if what == "" {
		return layout
	}
	return what + " on " + layout
}

// inLayouts returns jetinfer's two rows for a folder of models. The first is that of `up`.
func inLayouts(what, dir string, aim func(t *testing.T, m *mesh.Mesh) target) (entrants []entrant) {
	for _, layout := range layouts() {
		entrants = append(entrants, only(on(what, layout), func(t *testing.T) (*runner, error) {
			m, processes := startLayout(t, layout, dir)
			return await(t, aim(t, m), processes)
		}))
	}
	return entrants
}
