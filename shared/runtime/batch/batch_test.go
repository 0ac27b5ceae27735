package batch_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

func TestRoom(t *testing.T) {
	rows := newRig(version(-1), nil, echo).Room(infer.Live)
	require.Equal(t, 1, rows)
	rows = newRig(version(-1), &spec.Batch{MaxRows: 8}, echo).Room(infer.Live)
	require.Equal(t, 8, rows)
}

func TestMergesUpToMaxRowsAndAnswersEachBatchAtOnce(t *testing.T) {
	calls := []*call{column(1), column(2, 3), column(4, 5), column(6)}
	var answered []int
	r := newRig(version(-1), &spec.Batch{MaxRows: 4}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		answered = append(answered, len(calls[0].replies))
		return echo(ctx, b)
	})
	r.handle(t, calls...)
	requireEchoed(t, calls...)
	require.Equal(t, [][]float32{{1, 2, 3}, {4, 5, 6}}, r.seen())
	require.Equal(t, []int{0, 1}, answered)
}

func TestOnlyLikeJobsMerge(t *testing.T) {
	v := version(-1, -1)
	v.Parameters = `{"a":1,"b":1}`
	v.Inputs = append(v.Inputs, tensor.Info{Name: "extra", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, Optional: true})
	plain, wide, tuned, extra, slow, restated := row(1), row(2, 2), row(3), row(4), row(5), row(6)
	tuned.Parameters, restated.Parameters = `{"b":2}`, `{"b":1}`
	extra.Inputs = append(extra.Inputs, tensor.New("extra", tensor.Shape{1}, []float32{0}))
	slow.RunTimeout = time.Hour

	r := newRig(v, &spec.Batch{MaxRows: 32}, echo)
	r.handle(t, plain, wide, tuned, extra, slow, restated, row(7, 7))
	requireEchoed(t, plain, wide, tuned, extra, slow, restated)
	require.Equal(t, [][]float32{{1, 6}, {2, 2, 7, 7}, {3}, {4}, {5}}, r.seen())
	require.Equal(t, v.Parameters, r.batches[0].Parameters)
	require.EqualValues(t, `{"a":1,"b":2}`, r.batches[2].Parameters)
	require.Equal(t, time.Hour, r.batches[4].Timeout)
}

func TestParametersThatOutgrowTheLimitFailAlone(t *testing.T) {
	half := strings.Repeat("x", infer.MaxParametersSize/2)
	v := version(-1)
	v.Parameters = infer.Parameters(`{"a":"` + half + `"}`)
	bad, good := column(1), column(2)
	bad.Parameters = infer.Parameters(`{"b":"` + half + `"}`)
	newRig(v, &spec.Batch{MaxRows: 4}, echo).handle(t, bad, good)
	bad.failure(t, infer.TooLarge)
	requireEchoed(t, good)
}

func TestLoneRequestIsNotCopied(t *testing.T) {
	c := column(1, 2)
	newRig(version(-1), &spec.Batch{MaxRows: 4}, echo).handle(t, c)
	require.Same(t, &c.Inputs[0].Data[0], &c.outputs(t)[0].Data[0])
}

func TestWithoutBatchingRequestsArriveWhole(t *testing.T) {
	r := newRig(version(-1), nil, func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		return []tensor.Tensor{tensor.New("y", tensor.Shape{1}, []float32{float32(b.Inputs[0].Rows())})}, nil
	})
	calls := []*call{column(), column(1), column(1, 2)}
	r.handle(t, calls...)
	for rows, c := range calls {
		require.Equal(t, []float64{float64(rows)}, c.outputs(t)[0].Float64s())
	}
}

func TestInputsThatDisagreeInRowsRunWhole(t *testing.T) {
	v := version(-1)
	v.Inputs = append(v.Inputs, floats("table", -1))
	uneven := func(values ...float32) *call {
		return newCall(column(values...).Inputs[0], tensor.New("table", tensor.Shape{2}, []float32{0, 0}))
	}
	calls := []*call{uneven(1), uneven(2), uneven(1, 2, 3, 4, 5)}
	r := newRig(v, &spec.Batch{MaxRows: 4, Probe: true}, echo)
	r.handle(t, calls...)
	requireEchoed(t, calls...)
	require.Equal(t, [][]float32{{1}, {2}, {1, 2, 3, 4, 5}}, r.seen())
}

func TestZeroRowsSkipTheModel(t *testing.T) {
	v := version(-1)
	v.Outputs = []tensor.Info{floats("y", -1, 3, -1), floats("unwanted", -1)}
	c := column()
	c.Outputs = []string{"y"}
	r := newRig(v, &spec.Batch{MaxRows: 4}, echo)
	r.handle(t, c)
	require.Equal(t, []tensor.Tensor{{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{0, 3, 0}}}, c.outputs(t))
	require.Empty(t, r.batches)
}

func TestCountlessEmptyRowsAreRefused(t *testing.T) {
	c := newCall(tensor.New("x", tensor.Shape{1 << 40, 0}, []float32{}))
	newRig(version(-1, -1), &spec.Batch{MaxRows: 4}, echo).handle(t, c)
	require.Contains(t, c.failure(t, infer.TooLarge), "1099511627776 rows")
}

func TestLargeRequestIsSplitWithScaledProgress(t *testing.T) {
	r := newRig(version(-1), &spec.Batch{MaxRows: 4}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		b.Progress(0.5)
		return echo(ctx, b)
	})
	c := column(1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
	var shares []float64
	c.Progress = func(share float64) { shares = append(shares, share) }
	r.handle(t, c)
	requireEchoed(t, c)
	require.Equal(t, [][]float32{{1, 2, 3, 4}, {5, 6, 7, 8}, {9, 10}}, r.seen())
	require.Equal(t, []float64{0.2, 0.4, 0.6, 0.8, 0.9, 1}, shares)
}

func TestProgressIsOnlyForLoneJobs(t *testing.T) {
	calls := []*call{column(1), column(2), column(3)}
	for _, c := range calls {
		c.Progress = func(float64) {}
	}
	r := newRig(version(-1), &spec.Batch{MaxRows: 2}, echo)
	r.handle(t, calls...)
	require.Nil(t, r.batches[0].Progress)
	require.NotNil(t, r.batches[1].Progress)
}

func TestPartsOfDifferentShapesCannotBeJoined(t *testing.T) {
	v := version(-1)
	v.Outputs = []tensor.Info{floats("y", -1, -1)}
	r := newRig(v, &spec.Batch{MaxRows: 2}, func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		rows := b.Inputs[0].Rows()
		return []tensor.Tensor{tensor.New("y", tensor.Shape{rows, rows}, make([]float32, rows*rows))}, nil
	})
	c := column(1, 2, 3)
	r.handle(t, c)
	require.Contains(t, c.failure(t, infer.ModelFailed), `one gave "y" [2, 2] and another "y" [1, 1]`)
}

// mergedLoad returns a function that handles count one-row live jobs as one batch.
func mergedLoad(tb testing.TB, count int) func() {
	h := batch.New(version(-1, 64), &spec.Batch{MaxRows: count}, runner(echo), quiet)
	jobs := make([]*infer.Job, count)
	for i := range jobs {
		jobs[i] = &row(slices.Repeat([]float32{1}, 64)...).Job
		jobs[i].Context = tb.Context()
		jobs[i].Emit = func(reply infer.Reply) {
			if reply.Err != nil {
				tb.Fatal(reply.Err)
			}
		}
	}
	return func() { h.Handle(jobs) }
}

func TestAllocationsDoNotGrowWithTheBatch(t *testing.T) {
	require.Equal(t, testing.AllocsPerRun(20, mergedLoad(t, 8)), testing.AllocsPerRun(20, mergedLoad(t, 128)))
}

func BenchmarkHandle32(b *testing.B) {
	handle := mergedLoad(b, 32)
	b.ReportAllocs()
	for b.Loop() {
		handle()
	}
}
