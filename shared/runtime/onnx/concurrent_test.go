package onnx_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	loading "github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

func loadFor(t *testing.T, name string, cpus int) infer.Runner {
	t.Helper()
	instance, err := onnx.LoadConcurrent(t.Context(), version(t, name), "testdata", cpus, logger(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, instance.Close()) })
	return instance
}

func awaitParked(t *testing.T, instance infer.Runner, want int) {
	t.Helper()
	require.Eventually(t, func() bool { return onnx.Parked(instance) == want }, time.Minute, time.Millisecond)
}

func TestRunsFollowTheCPUs(t *testing.T) {
	for cpus, runs := range map[int]int{1: 1, 2: 2, 6: 6, 24: 8} {
		instance := loadFor(t, "count", cpus)
		require.Equal(t, runs, infer.Concurrency(instance))
		requireWorks(t, instance)
	}
}

func TestDeclaredInstancesRunOneBatchEach(t *testing.T) {
	for _, declared := range []int{1, 3} {
		v := version(t, "count")
		v.Instances = declared
		runners, err := onnx.Runtime{}.Load(t.Context(), loading.Request{Version: v, Dir: "testdata", Log: logger(t)})
		require.NoError(t, err)
		require.Len(t, runners, declared)
		for _, runner := range runners {
			require.Equal(t, 1, infer.Concurrency(runner))
			require.NoError(t, runner.Close())
		}
	}
}

func TestReshapingKeepsTheRuns(t *testing.T) {
	v := version(t, "fixed")
	v.Runtime = spec.RuntimeONNX
	concurrency := func() int {
		runners, err := loading.List{onnx.Runtime{}}.Load(t.Context(), loading.Request{Version: v, Dir: "testdata", Log: logger(t)})
		require.NoError(t, err)
		require.Len(t, runners, 1)
		require.NoError(t, runners[0].Close())
		return infer.Concurrency(runners[0])
	}
	plain := concurrency()
	v.Reshapes.Inputs, v.Inputs[0].Shape = map[string]tensor.Shape{"x": {1, 4}}, tensor.Shape{4}
	require.Equal(t, plain, concurrency())
}

func TestHelpersSleepOnlyWhileEachCPUHasARun(t *testing.T) {
	instance := loadFor(t, "count", 2)
	endless := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() {
			_, err := instance.Run(ctx, countTo(forever, 0))
			ended <- err
		}()
		return func() {
			cancel()
			require.True(t, infer.HasCode(<-ended, infer.Cancelled))
		}
	}
	for range 3 {
		stopFirst, stopSecond := endless(), endless()
		awaitParked(t, instance, 1)
		stopFirst()
		awaitParked(t, instance, 0)
		requireWorks(t, instance)
		stopSecond()
	}
}

func TestConcurrentRunsGiveWhatALoneOneDoes(t *testing.T) {
	const cpus = 4
	instance, alone := loadFor(t, "matmul", cpus), loadFor(t, "matmul", 1)
	var group errgroup.Group
	for i := range cpus {
		// These are large enough to be divided among the helpers.
		inputs := []tensor.Tensor{onnxtest.Weights(60+i, 128).Renamed("a"), onnxtest.Weights(128, 256).Renamed("b")}
		want := run(t, alone, inputs...)
		group.Go(func() error {
			for range 100 {
				got, err := instance.Run(t.Context(), infer.Batch{Inputs: inputs})
				if err != nil || !reflect.DeepEqual(want, got) {
					return errors.Join(fmt.Errorf("caller %d got another answer", i), err)
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	require.NoError(t, instance.Close())
	_, err := instance.Run(t.Context(), infer.Batch{})
	require.True(t, infer.HasCode(err, infer.Unavailable), err)
}
