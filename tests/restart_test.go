package tests

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// namer is a model.yaml whose model answers with the label, and needs no runtime to start.
func namer(label string) string {
	return fmt.Sprintf("op: classify\nwith: {labels: [%s, other]}\n", label)
}

const namerBody = `{"scores": [[1, 0]]}`

// namerFlow is an ensemble that passes on the label of the model "step".
const namerFlow = `
inputs: [{name: scores, datatype: FP32, shape: [-1, 2]}]
steps:
  step: {model: step, inputs: {scores: scores}}
outputs: [{name: label, from: step.label}]
`

func requireLabel(t *testing.T, m *mesh.Mesh, model, want string) {
	t.Helper()
	require.Equal(t, []string{want}, mesh.Output[[]string](t, m.Predict(model, namerBody), "label"), model)
}

func TestRestartingUpPushesOnlyChangedFolders(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"step/model.yaml": namer("folder"), "flow/model.yaml": namerFlow,
		"edited/model.yaml": namer("folder"), "gone/model.yaml": namer("folder"),
	}
	dir := mesh.Folder(t, files)
	m := mesh.Up(t, dir)
	m.Push(mesh.Folder(t, map[string]string{
		"step/1/model.yaml": namer("folder"), "step/2/model.yaml": namer("pushed"), "edited/model.yaml": namer("pushed"),
	}))
	output, exitCode := m.Run("remove", "gone")
	require.Zero(t, exitCode, output)
	queued := m.Post("/api/models/step/tasks?version=2&delay=1h", namerBody)
	require.Equal(t, http.StatusAccepted, queued.Status, queued.Body)

	// As in a new checkout, every file has a new time, and one has new content.
	files["edited/model.yaml"] = namer("edit")
	mesh.Write(t, dir, files)
	require.NoError(t, os.Chtimes(filepath.Join(dir, "step/model.yaml"), time.Time{}, time.Now().Add(time.Hour)))
	m.Restart()
	require.Regexp(t, "Models +edited, flow, step\nKept +step .*\nRemoved +gone ", m.Broker.Stdout())
	require.NotContains(t, m.Broker.Stdout(), "Not pushed")
	requireLabel(t, m, "step", "pushed")
	requireLabel(t, m, "flow", "pushed")
	requireLabel(t, m, "edited", "edit")
	mesh.RequireError(t, m.Predict("gone", namerBody), 404, "not_found", "")

	t.Run("a refused push leaves what was served", func(t *testing.T) {
		mesh.Write(t, dir, map[string]string{"step/model.yaml": namer("edit")})
		m.Restart()
		require.Regexp(t, `Not pushed: model "step" version 2 .* 1 unfinished tasks`, m.Broker.Stdout())
		requireLabel(t, m, "flow", "pushed")
	})

	t.Run("so does a folder that cannot be read", func(t *testing.T) {
		mesh.Write(t, dir, map[string]string{"1/model.yaml": namer("stray")})
		m.Restart()
		require.Regexp(t, `Not pushed: .* could be one model`, m.Broker.Stdout())
		requireLabel(t, m, "flow", "pushed")
	})
}

func TestWatchPushesOnlyChangedFolders(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{
		"pushed/model.yaml": namer("folder"), "step/model.yaml": namer("folder"), "flow/model.yaml": namerFlow,
	})
	m := mesh.Up(t, dir, "--watch")
	m.Push(mesh.Folder(t, map[string]string{"pushed/model.yaml": namer("pushed")}))

	// This changes the shape of the step's label, which the ensemble's signature must follow.
	mesh.Write(t, dir, map[string]string{"step/model.yaml": "op: classify\nwith: {labels: [edit, other], top_k: 2}\n"})
	m.Broker.Await(`flow \(version 1\): pushed`)
	require.Equal(t, [][]string{{"edit", "other"}}, mesh.Output[[][]string](t, m.Predict("flow", namerBody), "label"))
	requireLabel(t, m, "pushed", "pushed")
}

// A mesh that was filled by `push` has no notes of `up`, just like one that an earlier release left.
func TestUpKeepsModelsThatItNeverPushed(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{"same/model.yaml": namer("folder"), "later/model.yaml": namer("pushed")}))
	dir := mesh.Folder(t, map[string]string{
		"same/model.yaml": namer("folder"), "later/model.yaml": namer("folder"), "new/model.yaml": namer("folder"),
	})
	up := startUpOn(m, dir)
	require.Regexp(t, `Models +later, new, same\nKept +later \(`, up.Stdout())
	requireLabel(t, m, "later", "pushed")
	up.Stop()

	mesh.Write(t, dir, map[string]string{"later/model.yaml": namer("edit")})
	require.NotContains(t, startUpOn(m, dir).Stdout(), "Kept")
	requireLabel(t, m, "later", "edit")
}

// startUpOn runs `up` on the mesh's broker, and waits until it is ready.
func startUpOn(m *mesh.Mesh, dir string, variables ...string) *mesh.Process {
	up := m.Start(append(variables, "up", dir, "--http", "127.0.0.1:0")...)
	up.Await(`jetinfer is ready`)
	m.HTTP = up.Await(`HTTP +(\S+)\n`)
	return up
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
		up := startUpOn(m, dir, variables...)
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
	p := newPuppets(t)
	p.write("m", "first")
	m := mesh.Up(t, p.dir)
	p.retag("m", "broken")
	m.Restart()
	require.Regexp(t, `(?s)Not serving:.*the weights are missing`, m.Broker.Stdout())
	p.retag("m", "mended")
	m.Push(p.dir)
	require.Equal(t, "1:mended", puppetAsk(t, m, "m").String())
}
