package tasks

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// Each folder in testdata/stored has a broker's data folder as a release left it, and the
// statuses that the release reported. testdata/stored/README.md says how to add one.
const (
	storedArchive  = "data.zip"
	storedStatuses = "tasks.json"
	// storedKeep keeps the finished tasks from expiring, whenever the test runs.
	storedKeep = "tasks: {keep: 36500d}\n"
	// storedWidth FP32 values exceed a message, and so go to the payload bucket.
	storedWidth = 300_000
)

// storedTask is a request whose idempotency key is its name in storedTasks. Fixtures hold
// these, so none may change.
type storedTask struct {
	model   string
	version int
	inputs  map[string]any
	// state is what it is left in. outputs is its result, then or once it has run.
	state   client.State
	outputs map[string]any
}

func storedTasks() map[string]storedTask {
	x := func(row ...float32) map[string]any { return map[string]any{"x": [][]float32{row}} }
	y := func(row ...float32) map[string]any { return map[string]any{"y": [][]float32{row}} }
	wide := func(row ...float32) []float32 { return slices.Repeat(row, storedWidth/len(row)) }
	best := func(label string, score float32) map[string]any {
		return map[string]any{"label": []string{label}, "score": []float32{score}}
	}
	return map[string]storedTask{
		"succeeded":          {"scale", 0, x(1, 2, 3, 4), client.Succeeded, y(1, 2, 3, 4)},
		"succeeded large":    {"scale", 1, x(wide(1, 2)...), client.Succeeded, y(wide(2, 4)...)},
		"succeeded ensemble": {"best", 0, x(1, 4, 3, 2), client.Succeeded, best("b", 8)},
		"failed":             {"lookup", 0, map[string]any{"index": []int64{77}}, client.Failed, nil},
		"cancelled":          {"scale", 1, x(5, 6), client.Cancelled, y(10, 12)},
		"collected":          {"kept", 0, map[string]any{"scores": []float32{1, 0}}, client.Succeeded, best("pushed", 1)},
		"uncollected":        {"kept", 0, map[string]any{"scores": []float32{0, 1}}, client.Succeeded, best("other", 1)},
		"queued":             {"scale", 1, x(7, 8), client.Queued, y(14, 16)},
		"queued large":       {"scale", 1, x(wide(3, 4)...), client.Queued, y(wide(6, 8)...)},
		"queued ensemble":    {"best", 0, x(1, 2, 5, 4), client.Queued, best("c", 10)},
		"queued high":        {"scale", 1, x(9, 10), client.Queued, y(18, 20)},
		"queued low":         {"best", 0, x(6, 2, 5, 4), client.Queued, best("a", 12)},
		"delayed":            {"label", 0, map[string]any{"scores": []float32{0, 0, 0, 1}}, client.Queued, best("d", 1)},
	}
}

func (s storedTask) submit(t *testing.T, c *client.Client, key string) client.Task {
	t.Helper()
	options := &client.SubmitOptions{Version: s.version, Key: key, Parameters: map[string]any{"note": key}}
	if key == "delayed" {
		options.Delay = time.Second
	}
	options.Priority = map[string]client.Priority{"queued high": client.High, "queued low": client.Low}[key]
	return fixture.ClientSubmit(t, c, s.model, s.inputs, options)
}

func TestStoredData(t *testing.T) {
	t.Parallel()
	root := mesh.Path("tests/testdata/stored")
	if name := os.Getenv("WRITE_STORED"); name != "" {
		require.True(t, t.Run("write", func(t *testing.T) { storedWrite(t, filepath.Join(root, name)) }))
	}
	archives, err := fs.Glob(os.DirFS(root), "*/"+storedArchive)
	require.NoError(t, err)
	require.Contains(t, archives, "v1/"+storedArchive)
	for _, archive := range archives {
		name := filepath.Dir(archive)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storedCheck(t, filepath.Join(root, name))
		})
	}
}

func storedCheck(t *testing.T, folder string) {
	archive, err := zip.OpenReader(filepath.Join(folder, storedArchive))
	require.NoError(t, err)
	defer archive.Close()
	data := t.TempDir()
	require.NoError(t, os.CopyFS(data, archive))
	text, err := os.ReadFile(filepath.Join(folder, storedStatuses))
	require.NoError(t, err)
	var statuses map[string]client.Task
	require.NoError(t, json.Unmarshal(text, &statuses))
	require.True(t, time.Now().After(statuses["delayed"].SubmittedAt), "this machine's clock is behind the fixture's, so the delayed task would not run")

	m := mesh.At(t, mesh.Start(t, "broker", "--listen", "127.0.0.1:0", "--data", data).Await(`NATS +(\S+)\n`))
	m.Gateway()
	storedCheckReceipts(t, m, statuses)
	c, tasks := &client.Client{URL: m.HTTP}, storedTasks()
	listed := storedList(t, c)
	for key, want := range statuses {
		status, err := c.Status(t.Context(), want.ID)
		require.NoError(t, err, key)
		require.Equal(t, want, status, key)
		require.Equal(t, want, listed[key], key)
		require.Equal(t, want, tasks[key].submit(t, c, key), "the key %q gives its task", key)
	}
	_, err = c.Submit(t.Context(), "scale", tasks["queued ensemble"].inputs, &client.SubmitOptions{Key: "succeeded"})
	fixture.ClientRequireError(t, err, 409, "conflict", statuses["succeeded"].ID)
	_, err = c.Result(t.Context(), statuses["failed"].ID)
	fixture.ClientRequireError(t, err, 400, statuses["failed"].Code, statuses["failed"].Error)
	_, err = c.Result(t.Context(), statuses["cancelled"].ID)
	fixture.ClientRequireError(t, err, 409, "cancelled", "")

	storedStartReplicas(t, m)
	for _, key := range []string{"failed", "cancelled"} {
		_, err := c.Retry(t.Context(), statuses[key].ID)
		require.NoError(t, err, key)
	}
	again := fixture.ClientFinish(t, c, statuses["failed"].ID, client.Failed)
	require.NotEqual(t, statuses["failed"].FinishedAt, again.FinishedAt)
	require.Contains(t, again.Error, "77", "it ran again with its stored input")
	for key, status := range statuses {
		if task := tasks[key]; task.outputs != nil {
			storedRequireResult(t, c, status.ID, task.outputs)
			live, err := c.Predict(t.Context(), task.model, task.inputs, &client.PredictOptions{Version: task.version})
			require.NoError(t, err, key)
			storedRequireOutputs(t, live, task.outputs)
		}
	}
	mesh.Until(t, "the enqueued message is a task", func() bool { return storedList(t, c)["enqueued"].ID != "" })
	storedRequireResult(t, c, storedList(t, c)["enqueued"].ID, map[string]any{"value": []float32{30}})
	if name := filepath.Base(folder); name != "v1" && name != "v2" {
		storedCheckTyped(t, m, listed)
	}
	if _, hasSubqueues := statuses["queued high"]; hasSubqueues {
		storedRequireResult(t, c, listed["a client's"].ID, map[string]any{"value": []float32{30}})
	}

	// The ensemble's results include one that was stored in the fixture, and all have been fetched by now.
	fixture.TaskAwaitEmptyQueue(t, fixture.JetStreamOf(t, m), "best")
	output, exitCode := m.Run("remove", "best")
	require.Zero(t, exitCode, output)
	storedCheckUp(t, m, filepath.Base(folder) != "v1")
}

// storedList gives all tasks by their keys.
func storedList(t *testing.T, c *client.Client) map[string]client.Task {
	t.Helper()
	tasks := map[string]client.Task{}
	for task, err := range c.List(t.Context(), nil) {
		require.NoError(t, err)
		tasks[task.Key] = task
	}
	return tasks
}

func storedRequireResult(t *testing.T, c *client.Client, id string, want map[string]any) {
	t.Helper()
	fixture.ClientFinish(t, c, id, client.Succeeded)
	result, err := c.Result(t.Context(), id)
	require.NoError(t, err)
	storedRequireOutputs(t, result, want)
}

func storedRequireOutputs(t *testing.T, result *client.Result, want map[string]any) {
	t.Helper()
	require.Len(t, result.Names(), len(want))
	for name, value := range want {
		got := reflect.New(reflect.TypeOf(value))
		require.NoError(t, result.Output(name, got.Interface()))
		require.True(t, reflect.DeepEqual(value, got.Elem().Interface()), "output %q of %s is %.200s", name, result.Model, fmt.Sprint(got.Elem()))
	}
}

// storedStartReplicas starts all services on a cache that has only ONNX Runtime, so that model files must come from the broker.
func storedStartReplicas(t *testing.T, m *mesh.Mesh) (replicas []*mesh.Process) {
	usual, err := cache.Dir()
	require.NoError(t, err)
	library, empty := filepath.Join(usual, "onnxruntime"), t.TempDir()
	require.NoError(t, os.MkdirAll(library, 0o755))
	require.NoError(t, os.Symlink(library, filepath.Join(empty, "onnxruntime")))
	for service, versions := range map[string]int{"model": 3, "preprocess": 1, "ensemble": 1} {
		replica := m.Start("JETINFER_CACHE="+empty, service)
		replica.AwaitNth(versions, `msg=serving`)
		replicas = append(replicas, replica)
	}
	return replicas
}

func storedWrite(t *testing.T, folder string) {
	require.NoDirExists(t, folder, "a fixture stands for users' data, and is never written again; choose a new name")
	onnx := func(name string) string { return mesh.Read(t, "tests/testdata/models/"+name+"/model.onnx") }
	m := mesh.New(t)
	storedWriteUp(t, m)
	m.Push(mesh.Folder(t, map[string]string{
		"scale/model.yaml": storedKeep, "scale/1/model.onnx": onnx("double"), "scale/2/model.onnx": onnx("noop"),
		"lookup/model.yaml": storedKeep, "lookup/model.onnx": onnx("lookup"),
		"label/model.yaml": storedKeep + "op: classify\nwith: {labels: [a, b, c, d]}\n",
		"best/model.yaml": storedKeep + `
inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]
steps:
  scale: {model: scale, version: 1, inputs: {x: x}}
  label: {model: label, inputs: {scores: scale.y}}
outputs: [{name: label, from: label.label}, {name: score, from: label.score}]
`,
	}))
	gateway := m.Gateway()
	c, tasks, statuses := &client.Client{URL: m.HTTP}, storedTasks(), map[string]client.Task{}
	keys := slices.Sorted(maps.Keys(tasks))

	replicas := storedStartReplicas(t, m)
	for _, key := range keys {
		if task := tasks[key]; task.state == client.Succeeded || task.state == client.Failed {
			statuses[key] = fixture.ClientFinish(t, c, task.submit(t, c, key).ID, task.state)
		}
	}
	storedRequireResult(t, c, statuses["collected"].ID, tasks["collected"].outputs)
	for _, replica := range replicas {
		replica.Stop()
	}
	storedWriteTyped(t, m)
	for _, key := range keys {
		statuses[key] = tasks[key].submit(t, c, key)
	}
	var err error
	statuses["cancelled"], err = c.Cancel(t.Context(), statuses["cancelled"].ID)
	require.NoError(t, err)
	fixture.RequestNATS(t, fixture.NATSClient(t, m.NATS, "shop"), "jetinfer.submit.lookup", `{"index": [2]}`, nats.Header{"Idempotency-Key": {"a client's"}})
	gateway.Stop()

	conn := m.Connect()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	_, err = js.PublishMsg(t.Context(), &nats.Msg{Subject: "jetinfer.enqueue.lookup", Data: []byte(`{"index": [2]}`)}, jetstream.WithMsgID("enqueued"))
	require.NoError(t, err)
	conn.Close()
	m.Broker.Stop()

	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	require.NoError(t, writer.AddFS(os.DirFS(m.DataDir)))
	require.NoError(t, writer.Close())
	text, err := json.MarshalIndent(statuses, "", "  ")
	require.NoError(t, err)
	mesh.Write(t, folder, map[string]string{storedArchive: archive.String(), storedStatuses: string(text) + "\n"})
}
