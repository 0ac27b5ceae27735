package tritonpython

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
)

const (
	signature = `backend: "python" input {name: "x" data_type: TYPE_BF16 dims: 1} output {name: "y" data_type: TYPE_BF16 dims: 1} `
	preamble  = "import os, time\nimport triton_python_backend_utils as pb\n" +
		"def same(request): return pb.InferenceResponse([pb.Tensor.from_dlpack('y', request.inputs()[0].to_dlpack())])\n" +
		"class TritonPythonModel:\n  def execute(self, requests):\n"
)

func read(t *testing.T, files map[string]string) (dir string, folders []modeldir.Folder) {
	dir = t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	folders, err := modeldir.Load(t.Context(), dir, modeldir.Readers{Runtime{}}, nil, modeldir.Options{})
	require.NoError(t, err)
	return dir, folders
}

func start(t *testing.T, config, execute string) (*spec.Version, infer.Runner, *slog.Logger) {
	dir, folders := read(t, map[string]string{"m/config.pbtxt": signature + config, "m/1/model.py": preamble + execute})
	v, log := folders[0].Model.Latest(), slog.New(slog.NewTextHandler(t.Output(), nil))
	runners, err := load.List{Runtime{}}.Load(t.Context(), load.Request{Version: v, Dir: filepath.Join(dir, "m"), Log: log})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runners[0].Close()) })
	return v, runners[0], log
}

// job has one row, and an id that the model can read.
func job(t *testing.T, id string) (*infer.Job, <-chan infer.Reply) {
	replies := make(chan infer.Reply, 2000)
	x := tensor.Tensor{Name: "x", Datatype: tensor.BF16, Shape: tensor.Shape{1, 1}, Data: []byte{id[0], 0x3f}}
	return &infer.Job{
		Request: infer.Request{Inputs: []tensor.Tensor{x}, Headers: map[string]string{infer.HeaderCallerID: id}},
		Context: t.Context(), Lane: infer.Live, RunTimeout: time.Minute, Emit: func(reply infer.Reply) { replies <- reply },
	}, replies
}

func TestAListFailsOnlyTheRequestAtFault(t *testing.T) {
	t.Parallel()
	v, runner, log := start(t, "max_batch_size: 8 dynamic_batching {}", `
    ids = [request.request_id() for request in requests]
    if "raise" in ids: raise KeyError
    if "exit" in ids: os._exit(3)
    if "leaver" in ids:
      while not requests[ids.index("leaver")].is_cancelled(): time.sleep(0.005)
    return [pb.InferenceResponse(error=pb.TritonError("", pb.TritonError.CANCELLED)) if r.is_cancelled() else same(r) for r in requests]`)
	handler := batch.New(v, v.Batch, runner, log)
	for id, code := range map[string]infer.Code{"raise": infer.ModelFailed, "exit": infer.ModelCrashed, "leaver": infer.ModelCancelled} {
		bad, failure := job(t, id)
		good, answer := job(t, "good")
		var leave context.CancelFunc
		bad.Wanted, leave = context.WithCancel(t.Context())
		bad.Lane, good.Lane = infer.Tasks, infer.Tasks // A crash is then not tried again.
		if id == "leaver" {
			bad.Wanted = leavesOnceAsked{bad.Wanted, leave}
		}
		handler.Handle([]*infer.Job{bad, good})
		leave()
		require.Equal(t, code, (<-failure).Err.Code, id)
		require.Equal(t, infer.Reply{Outputs: []tensor.Tensor{good.Inputs[0].Renamed("y")}, Final: true}, <-answer, id)
	}
}

// leavesOnceAsked ends when a run begins to wait for that.
type leavesOnceAsked struct {
	context.Context
	leave context.CancelFunc
}

func (c leavesOnceAsked) Done() <-chan struct{} {
	c.leave()
	return c.Context.Done()
}

func TestACancelledTaskKeepsItsProcess(t *testing.T) {
	t.Parallel()
	_, runner, _ := start(t, "", `
    self.calls = getattr(self, "calls", 0) + 1
    if self.calls == 1: open(requests[0].request_id(), "w").close()
    while self.calls == 1 and not requests[0].is_cancelled(): time.sleep(0.005)
    return [same(requests[0])]`)
	begun := filepath.Join(t.TempDir(), "begun")
	require.NoError(t, syscall.Mkfifo(begun, 0o600))
	ctx, cancel := context.WithCancelCause(t.Context())
	go func() {
		_, _ = os.ReadFile(begun) // It waits for the model.
		cancel(infer.ErrCallerLeft)
	}()
	j, _ := job(t, begun)
	_, err := runner.Run(ctx, infer.Batch{Inputs: j.Inputs, Jobs: []*infer.Job{j}, Timeout: time.Minute})
	require.ErrorIs(t, err, infer.ErrCallerLeft)
	_, err = runner.Run(t.Context(), infer.Batch{Inputs: j.Inputs, Timeout: time.Minute})
	require.NoError(t, err)
}

func TestADecoupledModelTakesWorkOnlyOnceExecuteHasReturned(t *testing.T) {
	t.Parallel()
	v, runner, log := start(t, "max_batch_size: 1 model_transaction_policy {decoupled: true}", `
    sender = requests[0].get_response_sender()
    sender.send(same(requests[0]))
    while requests[0].request_id() == "blocks" and not sender.is_cancelled(): time.sleep(0.005)`)
	pool := batch.NewPool(v, nil, runner, log)
	for _, id := range []string{"returns", "blocks"} {
		j, replies := job(t, id)
		var leave context.CancelCauseFunc
		j.Context, leave = context.WithCancelCause(t.Context())
		handled := make(chan struct{})
		go func() {
			defer close(handled)
			pool.Handle([]*infer.Job{j})
		}()
		require.Len(t, (<-replies).Outputs, 1)
		if id == "returns" {
			<-handled
		}
		require.Equal(t, id == "returns", pool.Room(infer.Live) > 0, id)
		leave(infer.ErrCallerLeft)
		require.Equal(t, infer.Cancelled, (<-replies).Err.Code)
		<-handled
	}
}

func TestADecoupledModelWithDynamicBatchingGetsLists(t *testing.T) {
	t.Parallel()
	v, runner, log := start(t, "max_batch_size: 2 model_transaction_policy {decoupled: true} dynamic_batching {max_queue_delay_microseconds: 20000000}", `
    first, second = requests
    for request in requests: request.get_response_sender().send(same(request), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)`)
	a, first := job(t, "a")
	b, second := job(t, "b")
	batch.NewPool(v, nil, runner, log).Handle([]*infer.Job{a, b})
	for j, replies := range map[*infer.Job]<-chan infer.Reply{a: first, b: second} {
		require.Equal(t, infer.Reply{Outputs: []tensor.Tensor{j.Inputs[0].Renamed("y")}, Report: &infer.Report{Last: true}}, <-replies)
		require.Equal(t, infer.Reply{Final: true}, <-replies)
	}
}

func TestStateIsCarriedWithinASequence(t *testing.T) {
	t.Parallel()
	_, runner, _ := start(t, `sequence_batching {oldest {max_candidate_sequences: 2} state {input_name: "before" output_name: "after" data_type: TYPE_UINT8 dims: 1}}`, `
    count = pb.get_input_tensor_by_name(requests[0], "before").as_numpy() + 1
    return [pb.InferenceResponse([pb.Tensor("y", count), pb.Tensor("after", count)])]`)
	var counts []byte
	for _, state := range []infer.State{{Handle: 1, New: true}, {Handle: 1}, {Handle: 2, New: true}, {Handle: 1}} {
		outputs, err := runner.Run(t.Context(), infer.Batch{State: state})
		require.NoError(t, err)
		require.Len(t, outputs, 1)
		counts = append(counts, outputs[0].Data...)
	}
	require.Equal(t, []byte{1, 2, 1, 3}, counts)
	runner.(infer.Forgetter).Forget(1)
	_, err := runner.Run(t.Context(), infer.Batch{State: infer.State{Handle: 1}})
	require.True(t, infer.HasCode(err, infer.SequenceLost), err)
}

func TestPackagesComeFromTheNearestList(t *testing.T) {
	files := map[string]string{"requirements.txt": "top", "own/requirements.txt": "model", "version/1/requirements.txt": "version"}
	want := map[string]string{"bare": "top", "own": "model", "version": "version"}
	for name := range want {
		files[name+"/config.pbtxt"], files[name+"/1/model.py"] = signature, preamble
	}
	_, folders := read(t, files)
	got := map[string]string{}
	for _, folder := range folders {
		v, copied := folder.Model.Latest(), t.TempDir()
		for _, file := range v.Files {
			require.NoError(t, os.MkdirAll(filepath.Join(copied, filepath.Dir(file.Path)), 0o755))
			require.NoError(t, os.Symlink(folder.Paths[file.Digest], filepath.Join(copied, file.Path)))
		}
		list, err := os.ReadFile(filepath.Join(requirements(load.Request{Version: v, Dir: copied}).Dir, "requirements.txt"))
		require.NoError(t, err)
		got[v.Model] = string(list)
	}
	require.Equal(t, want, got)
}

func TestEachRequestOfAListKeepsItsOwnResponse(t *testing.T) {
	t.Parallel()
	v, runner, log := start(t, "max_batch_size: 2 dynamic_batching {}", `
    import numpy as np
    reused, responses = np.empty(1, object), []
    for request in requests:
      reused[0] = request.request_id()
      responses.append(pb.InferenceResponse([pb.Tensor("y", reused)], parameters={"timeout": request.timeout()}))
    return responses`)
	a, first := job(t, "a")
	b, second := job(t, "b")
	infer.DescribeCaller(b.Headers, "", time.Second)
	batch.New(v, v.Batch, runner, log).Handle([]*infer.Job{a, b})
	want := func(id string, parameters infer.Parameters) infer.Reply {
		return infer.Reply{Outputs: []tensor.Tensor{tensor.NewBytes("y", tensor.Shape{1}, []string{id})}, Final: true, Report: &infer.Report{Parameters: parameters}}
	}
	require.Equal(t, want("a", `{"timeout":0}`), <-first)
	require.Equal(t, want("b", `{"timeout":1000000}`), <-second)
}
