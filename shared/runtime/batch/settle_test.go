package batch_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestBadRequestFailsAlone(t *testing.T) {
	for name, test := range map[string]struct {
		err     error
		durable bool
		code    infer.Code
		alone   int
	}{
		"no code":       {err: errors.New("boom"), code: infer.ModelFailed, alone: 1},
		"invalid":       {err: infer.Errorf(infer.InvalidInput, "boom"), code: infer.InvalidInput, alone: 1},
		"hang":          {err: infer.Errorf(infer.ModelHung, "boom"), code: infer.ModelHung, alone: 1},
		"crash":         {err: infer.Errorf(infer.ModelCrashed, "boom"), code: infer.ModelCrashed, alone: 2},
		"crash of task": {err: infer.Errorf(infer.ModelCrashed, "boom"), durable: true, code: infer.ModelCrashed, alone: 1},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, c, bad := column(1), column(2), column(3), column(4)
			if test.durable {
				bad.Lane = infer.Tasks
			}
			r := newRig(version(-1), &spec.Batch{MaxRows: 4}, failOn(4, test.err))
			r.handle(t, a, b, c, bad)
			requireEchoed(t, a, b, c)
			require.Equal(t, "boom", bad.failure(t, test.code))
			require.Equal(t, [][]float32{{1, 2, 3, 4}, {1, 2}, {3, 4}, {3}, {4}, {4}}[:4+test.alone], r.seen())
		})
	}
}

func TestOneCrashRepeatsOnlyItsPart(t *testing.T) {
	runs := 0
	r := newRig(version(-1), &spec.Batch{MaxRows: 1}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		if runs++; runs == 2 {
			return nil, infer.Errorf(infer.ModelCrashed, "killed")
		}
		return echo(ctx, b)
	})
	c := column(1, 2, 3)
	r.handle(t, c)
	requireEchoed(t, c)
	require.Equal(t, [][]float32{{1}, {2}, {2}, {3}}, r.seen())
}

func TestUnavailableEndsTheSearch(t *testing.T) {
	for crashes := range 3 {
		runs := 0
		r := newRig(version(-1), &spec.Batch{MaxRows: 4}, func(context.Context, infer.Batch) ([]tensor.Tensor, error) {
			if runs++; runs <= crashes {
				return nil, infer.Errorf(infer.ModelCrashed, "killed")
			}
			return nil, infer.Errorf(infer.Unavailable, "cannot restart")
		})
		calls := []*call{column(1), column(2), column(3), column(4)}
		r.handle(t, calls...)
		require.Equal(t, crashes+1, runs)
		for _, c := range calls {
			c.failure(t, infer.Unavailable)
		}
	}
}

func TestPanicIsAFailure(t *testing.T) {
	c := column(1)
	newRig(version(-1), nil, func(context.Context, infer.Batch) ([]tensor.Tensor, error) { panic("boom") }).handle(t, c)
	require.Equal(t, `model "m" panicked: boom`, c.failure(t, infer.ModelFailed))
}

func TestOutputsAreChecked(t *testing.T) {
	c := column(1)
	newRig(version(-1), nil, func(context.Context, infer.Batch) ([]tensor.Tensor, error) { return nil, nil }).handle(t, c)
	require.Contains(t, c.failure(t, infer.ModelFailed), `output "y" (FP32 [-1]) is missing`)
}

func TestWrongRowsNeverReachACaller(t *testing.T) {
	dropsFirst := func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		values := tensor.Values[float32](b.Inputs[0])[1:]
		return []tensor.Tensor{tensor.New("y", tensor.Shape{len(values)}, values)}, nil
	}
	a, b := column(1), column(2, 3)
	newRig(version(-1), &spec.Batch{MaxRows: 4}, dropsFirst).handle(t, a, b)
	a.failure(t, infer.ModelFailed)
	require.Equal(t, `model "m" was given 2 rows, but its output "y" has shape [1]; return one row for each input row, or set `+"`batch: false`",
		b.failure(t, infer.ModelFailed))
}

func TestDeadlineIsCheckedBeforeEveryRun(t *testing.T) {
	for name, test := range map[string]struct {
		err   error
		calls []*call
		seen  [][]float32
	}{
		"next batch":  {nil, []*call{column(1, 2), column(3)}, [][]float32{{1, 2}}},
		"next part":   {nil, []*call{column(1, 2, 3)}, [][]float32{{1, 2}}},
		"half":        {errors.New("boom"), []*call{column(1), column(2)}, [][]float32{{1, 2}}},
		"after crash": {infer.Errorf(infer.ModelCrashed, "killed"), []*call{column(1)}, [][]float32{{1}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(version(-1), &spec.Batch{MaxRows: 2}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
					<-time.After(time.Minute)
					require.NoError(t, ctx.Err(), "a deadline does not interrupt a run")
					outputs, _ := echo(ctx, b)
					return outputs, test.err
				})
				for _, c := range test.calls {
					c.Deadline = time.Now().Add(time.Second)
				}
				r.handle(t, test.calls...)
				test.calls[len(test.calls)-1].failure(t, infer.DeadlineExceeded)
				require.Equal(t, test.seen, r.seen())
			})
		})
	}
}

func TestCancelledJobLeavesItsBatchUnharmed(t *testing.T) {
	for victim, rest := range [][]float32{{2, 3}, {1, 3}, {1, 2}} {
		calls := []*call{column(1), column(2), column(3)}
		ctx, cancel := context.WithCancelCause(t.Context())
		calls[victim].Context = ctx
		r := newRig(version(-1), &spec.Batch{MaxRows: 4}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
			if b.Inputs[0].Rows() < 3 {
				return echo(ctx, b)
			}
			cancel(infer.Errorf(infer.Cancelled, "the owner cancelled it"))
			<-ctx.Done()
			return nil, infer.Errorf(infer.ModelCrashed, "killed to stop it")
		})
		r.handle(t, calls...)
		require.Equal(t, "the owner cancelled it", calls[victim].failure(t, infer.Cancelled))
		requireEchoed(t, calls[(victim+1)%3], calls[(victim+2)%3])
		require.Equal(t, [][]float32{{1, 2, 3}, rest}, r.seen())
	}
}

func TestSharedContext(t *testing.T) {
	shared, cancel := context.WithCancel(t.Context())
	a, b, late := column(1), column(2), column(3)
	a.Context, b.Context, late.Context = shared, shared, shared
	r := newRig(version(-1), &spec.Batch{MaxRows: 2}, func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		require.Same(t, shared, ctx)
		cancel()
		return echo(ctx, b)
	})
	r.handle(t, a, b, late)
	requireEchoed(t, a, b)
	late.failure(t, infer.Cancelled)
	require.Len(t, r.batches, 1)
}
