package models

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// namerFlow is an ensemble that passes on the label of the model "step".
const namerFlow = `
inputs: [{name: scores, datatype: FP32, shape: [-1, 2]}]
steps:
  step: {model: step, inputs: {scores: scores}}
outputs: [{name: label, from: step.label}]
`

func TestRestartingUpPushesOnlyChangedFolders(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"step/model.yaml": fixture.Namer("folder"), "flow/model.yaml": namerFlow,
		"edited/model.yaml": fixture.Namer("folder"), "gone/model.yaml": fixture.Namer("folder"),
	}
	dir := mesh.Folder(t, files)
	m := mesh.Up(t, dir)
	m.Push(mesh.Folder(t, map[string]string{
		"step/1/model.yaml": fixture.Namer("folder"), "step/2/model.yaml": fixture.Namer("pushed"), "edited/model.yaml": fixture.Namer("pushed"),
	}))
	output, exitCode := m.Run("remove", "gone")
	require.Zero(t, exitCode, output)
	queued := m.Post("/api/models/step/tasks?version=2&delay=1h", fixture.NamerBody)
	require.Equal(t, http.StatusAccepted, queued.Status, queued.Body)

	// As in a new checkout, every file has a new time, and one has new content.
	files["edited/model.yaml"] = fixture.Namer("edit")
	mesh.Write(t, dir, files)
	require.NoError(t, os.Chtimes(filepath.Join(dir, "step/model.yaml"), time.Time{}, time.Now().Add(time.Hour)))
	m.Restart()
	require.Regexp(t, "Models +edited, flow, step\nKept +step .*\nRemoved +gone ", m.Broker.Stdout())
	require.NotContains(t, m.Broker.Stdout(), "Not pushed")
	fixture.RequireLabel(t, m, "step", "pushed")
	fixture.RequireLabel(t, m, "flow", "pushed")
	fixture.RequireLabel(t, m, "edited", "edit")
	mesh.RequireError(t, m.Predict("gone", fixture.NamerBody), 404, "not_found", "")

	t.Run("a refused push leaves what was served", func(t *testing.T) {
		mesh.Write(t, dir, map[string]string{"step/model.yaml": fixture.Namer("edit")})
		m.Restart()
		require.Regexp(t, `Not pushed: model "step" version 2 .* 1 unfinished tasks`, m.Broker.Stdout())
		fixture.RequireLabel(t, m, "flow", "pushed")
	})

	t.Run("so does a folder that cannot be read", func(t *testing.T) {
		mesh.Write(t, dir, map[string]string{"1/model.yaml": fixture.Namer("stray")})
		m.Restart()
		require.Regexp(t, `Not pushed: .* could be one model`, m.Broker.Stdout())
		fixture.RequireLabel(t, m, "flow", "pushed")
	})
}

func TestWatchPushesOnlyChangedFolders(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{
		"pushed/model.yaml": fixture.Namer("folder"), "step/model.yaml": fixture.Namer("folder"), "flow/model.yaml": namerFlow,
	})
	m := mesh.Up(t, dir, "--watch")
	m.Push(mesh.Folder(t, map[string]string{"pushed/model.yaml": fixture.Namer("pushed")}))

	// This changes the shape of the step's label, which the ensemble's signature must follow.
	mesh.Write(t, dir, map[string]string{"step/model.yaml": "op: classify\nwith: {labels: [edit, other], top_k: 2}\n"})
	m.Broker.Await(`flow \(version 1\): pushed`)
	require.Equal(t, [][]string{{"edit", "other"}}, mesh.Output[[][]string](t, m.Predict("flow", fixture.NamerBody), "label"))
	fixture.RequireLabel(t, m, "pushed", "pushed")
}

// A mesh that was filled by `push` has no notes of `up`, just like one that an earlier release left.
func TestUpKeepsModelsThatItNeverPushed(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{"same/model.yaml": fixture.Namer("folder"), "later/model.yaml": fixture.Namer("pushed")}))
	dir := mesh.Folder(t, map[string]string{
		"same/model.yaml": fixture.Namer("folder"), "later/model.yaml": fixture.Namer("folder"), "new/model.yaml": fixture.Namer("folder"),
	})
	up := fixture.StartUpOn(m, dir)
	require.Regexp(t, `Models +later, new, same\nKept +later \(`, up.Stdout())
	fixture.RequireLabel(t, m, "later", "pushed")
	up.Stop()

	mesh.Write(t, dir, map[string]string{"later/model.yaml": fixture.Namer("edit")})
	require.NotContains(t, fixture.StartUpOn(m, dir).Stdout(), "Kept")
	fixture.RequireLabel(t, m, "later", "edit")
}

func TestRestartingUpNeedsNoHub(t *testing.T) {
	t.Parallel()
	hub := &hubStandIn{}
	hub.head.Store(1)
	server := httptest.NewServer(hub.handler())
	t.Cleanup(server.Close)
	variables := []string{"HF_ENDPOINT=" + server.URL, "HF_HOME=" + t.TempDir(), "HF_HUB_CACHE=" + t.TempDir(), "HF_TOKEN=", "HF_TOKEN_PATH=", "HF_HUB_OFFLINE="}
	config := "source: hf://acme/net/large/weights.bin\nop: classify\nwith: {labels: weights.bin}\n"
	dir := mesh.Folder(t, map[string]string{"net/model.yaml": config})
	m := mesh.New(t)
	serve := func() string {
		up := fixture.StartUpOn(m, dir, variables...)
		defer up.Stop()
		require.Equal(t, []string{hubWeights + "1"}, mesh.Output[[]string](t, m.Predict("net", `{"scores": [[1]]}`), "label"))
		return up.Output()
	}
	serve()

	hub.head.Store(2)
	serve()

	server.Close()
	require.NotContains(t, serve(), "Not pushed")

	// An edit needs the Hub, and so waits for a later start.
	mesh.Write(t, dir, map[string]string{"net/model.yaml": config + "tasks: {keep: 1h}\n"})
	require.Contains(t, serve(), "Not pushed")
}

func TestUpStartsAgainWhenNothingLoads(t *testing.T) {
	t.Parallel()
	p := fixture.NewPuppets(t)
	p.Write("m", "first")
	m := mesh.Up(t, p.Dir)
	p.Retag("m", "broken")
	m.Restart()
	require.Regexp(t, `(?s)Not serving:.*the weights are missing`, m.Broker.Stdout())
	p.Retag("m", "mended")
	m.Push(p.Dir)
	require.Equal(t, "1:mended", fixture.PuppetAsk(t, m, "m").String())
}
