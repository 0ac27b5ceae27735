package onnx_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const forever = math.MaxInt64

func countTo(steps int64, timeout time.Duration) infer.Batch {
	return infer.Batch{Inputs: []tensor.Tensor{tensor.New("steps", tensor.Shape{}, []int64{steps})}, Timeout: timeout}
}

func requireWorks(t *testing.T, counter infer.Runner) {
	t.Helper()
	require.Equal(t, []float64{50}, run(t, counter, countTo(50, 0).Inputs...)[0].Float64s())
}

func TestTimeoutStopsARun(t *testing.T) {
	runner := load(t, "count")
	_, err := runner.Run(t.Context(), countTo(forever, 10*time.Millisecond))
	require.True(t, infer.HasCode(err, infer.ModelHung), err)
	require.ErrorContains(t, err, "10ms")
	requireWorks(t, runner)
}

func TestTheEndOfTheContextStopsARun(t *testing.T) {
	runner := load(t, "count")
	for cause, code := range map[error]infer.Code{
		nil:                             infer.DeadlineExceeded,
		errors.New("the replica stops"): infer.Cancelled,
		infer.Errorf(infer.Unavailable, "the model unloads"): infer.Unavailable,
	} {
		ctx, cancel := context.WithTimeoutCause(t.Context(), 10*time.Millisecond, cause)
		for range 2 { // the second run starts after the end
			_, err := runner.Run(ctx, countTo(forever, time.Hour))
			require.True(t, infer.HasCode(err, code), err)
			require.EqualError(t, err, context.Cause(ctx).Error())
		}
		cancel()
		requireWorks(t, runner)
	}
}

func TestALateInterruptSparesTheNextRun(t *testing.T) {
	runner := load(t, "count")
	for i := range 1000 {
		limit := time.Duration(1+i%100) * time.Microsecond
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		if _, err := runner.Run(ctx, countTo(10, limit)); err != nil {
			require.Contains(t, []infer.Code{infer.ModelHung, infer.DeadlineExceeded}, infer.AsError(err).Code)
		}
		cancel()
		requireWorks(t, runner)
	}
}

func TestInstancesAreIndependent(t *testing.T) {
	runners := loadFrom(t, version(t, "count"), "testdata", 4)
	var group errgroup.Group
	for i, runner := range runners[1:] {
		group.Go(func() error {
			for range 100 {
				outputs, err := runner.Run(t.Context(), countTo(int64(100+i), time.Hour))
				if err != nil {
					return err
				}
				if got := outputs[0].Float64s()[0]; got != float64(100+i) {
					return fmt.Errorf("instance %d counted to %v", i, got)
				}
			}
			return nil
		})
	}
	_, err := runners[0].Run(t.Context(), countTo(forever, time.Millisecond))
	require.True(t, infer.HasCode(err, infer.ModelHung), err)
	require.NoError(t, errors.Join(runners[0].Close(), runners[0].Close(), group.Wait()))

	require.NoError(t, errors.Join(runners[1].Close(), runners[2].Close()))
	requireWorks(t, runners[3])
	_, err = runners[0].Run(t.Context(), countTo(1, 0))
	require.True(t, infer.HasCode(err, infer.Unavailable), err)
}

func peakMemory(t *testing.T) int64 {
	t.Helper()
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	if runtime.GOOS == "darwin" {
		return usage.Maxrss
	}
	return usage.Maxrss << 10
}

func TestRunsFreeTheirTensors(t *testing.T) {
	const size, runs = 2 << 20, 150
	runner := load(t, "echo")
	inputs := patterns(version(t, "echo"), tensor.Shape{1}, 0)
	inputs[len(inputs)-1] = tensor.NewBytes("in_BYTES", tensor.Shape{1}, [][]byte{make([]byte, size)})
	refused := append([]tensor.Tensor{inputs[len(inputs)-1]}, vector[float32]("in_BOOL", 1))
	before := peakMemory(t)
	for range runs {
		run(t, runner, inputs...)
		_, err := runner.Run(t.Context(), infer.Batch{Inputs: refused})
		require.Error(t, err)
		runtime.GC()
	}
	require.Less(t, peakMemory(t)-before, int64(size*runs/2))
}

func BenchmarkRun(b *testing.B) {
	for _, c := range []struct {
		model string
		input tensor.Tensor
	}{
		{"fixed", matrix("x", 1, 4)},
		{"sklearn_tensors", matrix("X", 32, 4)},
		{"sklearn_default", matrix("X", 32, 4)},
	} {
		b.Run(c.model, func(b *testing.B) {
			runner, batch := load(b, c.model), infer.Batch{Inputs: []tensor.Tensor{c.input}, Timeout: time.Minute}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := runner.Run(b.Context(), batch); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
