//go:build linux

package onnx_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

const patience, poll = time.Minute, 5 * time.Millisecond

// inChild loads a model on the CPU by the path that a GPU's takes.
func inChild(t *testing.T, v *spec.Version) infer.Runner {
	t.Helper()
	instance, err := onnx.LoadInChild(t.Context(), v, "testdata", child.Device{}, logger(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, instance.Close()) })
	return instance
}

// childOf returns the one child of a process.
func childOf(t *testing.T, parent int) int {
	t.Helper()
	var children []int
	paths, err := filepath.Glob("/proc/[0-9]*/status")
	require.NoError(t, err)
	for _, path := range paths {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			children = append(children, pid)
		}
	}
	require.Len(t, children, 1)
	return children[0]
}

// awaitComputing waits until a process has used a tenth of a second of CPU, which only a run does.
func awaitComputing(t *testing.T, pid int) {
	t.Helper()
	ticks := func() int {
		const userTimeAt = 11
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		_, fields, _ := strings.Cut(string(stat), ") ")
		ticks, _ := strconv.Atoi(strings.Fields(fields)[userTimeAt])
		return ticks
	}
	before := ticks()
	require.Eventually(t, func() bool { return ticks() >= before+10 }, patience, poll)
}

// runForever returns where the error of a run that has begun will arrive.
func runForever(ctx context.Context, t *testing.T, counter infer.Runner) <-chan error {
	t.Helper()
	ended := make(chan error, 1)
	go func() {
		_, err := counter.Run(ctx, countTo(forever, 0))
		ended <- err
	}()
	awaitComputing(t, childOf(t, os.Getpid()))
	return ended
}

func TestAChildAnswersAsThisProcessDoes(t *testing.T) {
	v := version(t, "echo")
	here, there := load(t, "echo"), inChild(t, v)
	for _, shape := range []tensor.Shape{{2, 3}, {}, {2, 0, 3}, {100_000}} {
		inputs := patterns(v, shape, 1)
		require.Equal(t, tensor.AppendBinary(nil, run(t, here, inputs...)), tensor.AppendBinary(nil, run(t, there, inputs...)), shape)
	}
	x := vector[int64]("x", 1, 1023)
	require.Equal(t, []float64{3, 3069}, run(t, inChild(t, version(t, "external")), x)[0].Float64s())

	bad := infer.Batch{Inputs: []tensor.Tensor{vector[int64]("a", 1), vector[int64]("b", 0)}}
	_, want := load(t, "divide").Run(t.Context(), bad)
	_, got := inChild(t, version(t, "divide")).Run(t.Context(), bad)
	require.True(t, infer.HasCode(got, infer.InvalidInput), got)
	require.Equal(t, want, got)

	_, err := onnx.LoadInChild(t.Context(), version(t, "unknown_op"), "testdata", child.Device{}, logger(t))
	require.ErrorContains(t, err, "NoSuchOperator")
}

func TestTheLifeOfAChild(t *testing.T) {
	t.Setenv("JETINFER_NATS", "nats://user:secret@127.0.0.1")
	t.Setenv("NATS_TOKEN", "secret")
	counter := inChild(t, version(t, "count"))
	first := childOf(t, os.Getpid())
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", first))
	require.NoError(t, err)
	require.False(t, strings.Contains(string(environment), "\x00JETINFER_NATS=") || strings.Contains(string(environment), "\x00NATS_TOKEN="))

	ctx, cancel := context.WithCancel(t.Context())
	ended := runForever(ctx, t, counter)
	cancel()
	require.ErrorIs(t, <-ended, context.Canceled)
	for i := range 200 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*time.Microsecond)
		_, err := counter.Run(ctx, countTo(forever, 0))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		cancel()
		requireWorks(t, counter)
	}
	require.Equal(t, first, childOf(t, os.Getpid()), "cancelling keeps the process")

	ended = runForever(t.Context(), t, counter)
	require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
	err = <-ended
	require.True(t, infer.HasCode(err, infer.ModelCrashed), err)
	require.ErrorContains(t, err, "its ONNX Runtime process was killed by SIGKILL")
	requireWorks(t, counter)

	second := childOf(t, os.Getpid())
	_, err = counter.Run(t.Context(), countTo(forever, 10*time.Millisecond))
	require.True(t, infer.HasCode(err, infer.ModelHung), err)
	requireWorks(t, counter)
	third := childOf(t, os.Getpid())
	require.NotEqual(t, second, third)

	require.NoError(t, counter.Close())
	require.ErrorIs(t, syscall.Kill(third, 0), syscall.ESRCH)
}

func TestAChildEndsWithItsParent(t *testing.T) {
	const mark = "ONNX_TEST_PARENT"
	if os.Getenv(mark) != "" {
		ended := runForever(t.Context(), t, inChild(t, version(t, "count")))
		fmt.Println("running")
		require.FailNow(t, "the run was meant to last", <-ended)
	}
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), mark+"=1")
	output, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	require.Equal(t, "running\n", line)
	orphan := childOf(t, parent.Process.Pid)
	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	require.Eventually(t, func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", orphan))
		return err != nil || strings.Contains(string(stat), ") Z ")
	}, patience, poll)
}

func TestAnArenaThatIsFull(t *testing.T) {
	zeros := inChild(t, version(t, "zeros"))
	before := childOf(t, os.Getpid())
	_, err := zeros.Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{vector[int64]("a", 1<<56)}})
	require.ErrorIs(t, err, infer.ErrOutOfGPUMemory)
	require.ErrorContains(t, err, "at operator ConstantOfShape")
	require.Equal(t, []float64{0, 0}, run(t, zeros, vector[int64]("a", 2))[0].Float64s())
	require.Equal(t, before, childOf(t, os.Getpid()))
}

func TestWhatTheCUDAProviderReports(t *testing.T) {
	const (
		node  = "Non-zero status code returned while running Conv node. Name:'broadcast_1' Status Message: "
		arena = node + "/onnxruntime_src/onnxruntime/core/framework/bfc_arena.cc:376 void* onnxruntime::BFCArena::AllocateRawInternal(" +
			"size_t, bool, onnxruntime::Stream*, bool, onnxruntime::WaitNotificationFn) "
		call = node + "/onnxruntime_src/onnxruntime/core/providers/cuda/cuda_call.cc:146 std::conditional_t<THRW, void, onnxruntime::common::Status> " +
			"onnxruntime::CudaCall(ERRTYPE, const char*, const char*, SUCCTYPE, const char*, const char*, int) [with ERRTYPE = cudaError; " +
			"bool THRW = true; SUCCTYPE = cudaError; std::conditional_t<THRW, void, common::Status> = void] "
		where = " ; GPU=0 ; hostname=h ; expr=cudaMemcpyAsync(dst, broadcast, bytes, cudaMemcpyHostToDevice, stream); "
	)
	v := version(t, "parse")
	v.Model = failingModel
	failing := inChild(t, v)
	fail := func(message string) (replaced bool, err error) {
		run(t, failing)
		before := childOf(t, os.Getpid())
		_, err = failing.Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{tensor.NewBytes("a", nil, []string{message})}})
		run(t, failing)
		return before != childOf(t, os.Getpid()), err
	}
	for _, message := range []string{
		arena + "Available memory of 0 is smaller than requested bytes of 135383040",
		arena + "Failed to allocate memory for requested buffer of size 2830172160",
		call + "CUDA failure 2: out of memory" + where,
		call + "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED" + where,
	} {
		replaced, err := fail(message)
		require.ErrorIs(t, err, infer.ErrOutOfGPUMemory, message)
		require.False(t, replaced, message)
	}
	for _, message := range []string{
		"CUDA failure 700: an illegal memory access was encountered" + where,
		call + "CUDA failure 710: device-side assert triggered" + where,
		call + "CUDA failure 716: misaligned address" + where,
		node + "CUDA error cudaErrorLaunchFailure:unspecified launch failure",
		call + "CUDA failure 214: uncorrectable ECC error encountered" + where,
	} {
		replaced, err := fail(message)
		require.True(t, infer.HasCode(err, infer.ModelCrashed), err)
		require.ErrorContains(t, err, "fatal CUDA error")
		require.True(t, replaced, message)
	}
	replaced, err := fail(call + "CUDA failure 1: invalid argument" + where)
	require.EqualError(t, err, `model "m" failed at operator Conv "broadcast_1": CUDA failure 1: invalid argument`)
	require.True(t, infer.HasCode(err, infer.ModelFailed), err)
	require.NotErrorIs(t, err, infer.ErrOutOfGPUMemory)
	require.False(t, replaced)
}

func TestNoFallingBackToTheCPU(t *testing.T) {
	_, err := onnx.LoadInChild(t.Context(), version(t, "fixed"), "testdata", child.Device{UUID: "GPU-a", Memory: 5}, logger(t))
	require.ErrorContains(t, err, "ONNX Runtime cannot compute on GPU-a")
	require.True(t, child.UnusableGPU(err.Error()))
	require.ErrorContains(t, err, "the CUDA provider of ")

	t.Setenv("JETINFER_ONNXRUNTIME", "")
	require.ErrorContains(t, onnx.CheckDriver(12080), "needs CUDA 13, but the NVIDIA driver has 12.8")
	require.NoError(t, onnx.CheckDriver(13000))
}
