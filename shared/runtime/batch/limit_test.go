package batch_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// gpuRig is echo on a GPU that holds batches whose values add up to *capacity at most.
func gpuRig(merge *spec.Batch, capacity *float32) *rig {
	return newRig(version(-1), merge, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		var need float32
		for _, value := range tensor.Values[float32](b.Inputs[0]) {
			need += value
		}
		if need > *capacity {
			return nil, fmt.Errorf("m %w: %v needed", infer.ErrOutOfGPUMemory, need)
		}
		return echo(ctx, b)
	})
}

func ones(rows int) *call { return column(slices.Repeat([]float32{1}, rows)...) }

func singles(count int) (calls []*call) {
	for range count {
		calls = append(calls, ones(1))
	}
	return calls
}

func (r *rig) rowsSeen() (rows []int) {
	for _, values := range r.seen() {
		rows = append(rows, len(values))
	}
	return rows
}

func TestOutOfMemoryHalvesTheBatchAndTheLimit(t *testing.T) {
	for name, calls := range map[string][]*call{"merged": singles(16), "one request": {ones(16)}} {
		t.Run(name, func(t *testing.T) {
			r := gpuRig(&spec.Batch{MaxRows: 16}, new(float32(5)))
			r.handle(t, calls...)
			requireEchoed(t, calls...)
			require.Equal(t, []int{16, 8, 4, 4, 4, 4}, r.rowsSeen())
			require.Equal(t, 4, r.Room(infer.Tasks))

			r.batches = nil
			r.handle(t, singles(6)...)
			require.Equal(t, []int{4, 2}, r.rowsSeen())
		})
	}
}

func TestWhatCannotFitFailsAloneAndKeepsTheLimit(t *testing.T) {
	r := gpuRig(&spec.Batch{MaxRows: 8}, new(float32(10)))
	huge, others := column(1, 99), singles(6)
	r.handle(t, append([]*call{huge}, others...)...)
	require.Regexp(t, "^a single row does not fit.*gpu.memory.*ran out of GPU memory: 99 needed", huge.failure(t, infer.ModelFailed))
	requireEchoed(t, others...)
	require.Equal(t, 8, r.Room(infer.Live))

	r, whole := gpuRig(nil, new(float32(10))), ones(11)
	r.handle(t, whole)
	require.Contains(t, whole.failure(t, infer.ModelFailed), "cannot be split")
	require.Equal(t, []int{11}, r.rowsSeen())
}

func TestTheLimitRecovers(t *testing.T) {
	capacity := float32(4)
	r := gpuRig(&spec.Batch{MaxRows: 12}, &capacity)
	runsUntilARise := func() (runs int) {
		for room := r.Room(infer.Live); r.Room(infer.Live) == room && runs < 1000; runs++ {
			r.handle(t, ones(room))
		}
		return runs
	}
	r.handle(t, ones(12))
	require.Equal(t, 3, r.Room(infer.Live))
	for range 200 {
		r.handle(t, ones(1))
	}
	require.Equal(t, 3, r.Room(infer.Live), "small runs show nothing")
	require.Equal(t, 100-4, runsUntilARise())

	r.handle(t, ones(6))
	require.Equal(t, 3, r.Room(infer.Live))
	capacity = 100
	require.Equal(t, 200-2, runsUntilARise())
	require.Equal(t, 200, runsUntilARise())
	require.Equal(t, 12, r.Room(infer.Live))
	require.Equal(t, 1000, runsUntilARise(), "never above max_rows")
}

func TestOnlyRowsThatCannotFitFail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := gpuRig(&spec.Batch{MaxRows: rapid.IntRange(1, 16).Draw(t, "max")}, new(float32(10)))
		requests := rapid.SliceOf(rapid.SliceOfN(rapid.Float32Range(0, 11), 1, 20)).Draw(t, "requests")
		var calls []*call
		for _, values := range requests {
			calls = append(calls, column(values...))
		}
		r.handle(t, calls...)
		for i, values := range requests {
			if slices.Max(values) > 10 {
				calls[i].failure(t, infer.ModelFailed)
			} else {
				requireEchoed(t, calls[i])
			}
		}
	})
}
