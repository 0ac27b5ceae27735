package batch_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

// pooled is a pool of three over a model whose runs report their first input, and then wait for release.
type pooled struct {
	*batch.Pool
	runner
	began    chan []float32
	release  chan struct{}
	stalled  atomic.Bool
	occupied sync.WaitGroup
}

func (p *pooled) Concurrency() int { return 3 }
func (p *pooled) Stalled() bool    { return p.stalled.Load() }

func newPooled(merge *spec.Batch, model runner) *pooled {
	p := &pooled{began: make(chan []float32, 100), release: make(chan struct{})}
	p.runner = func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		p.began <- tensor.Values[float32](b.Inputs[0])
		<-p.release
		return model(ctx, b)
	}
	p.Pool = batch.NewPool(version(-1), merge, p, quiet)
	return p
}

func (p *pooled) start(calls ...*call) {
	var jobs []*infer.Job
	for _, c := range calls {
		c.Occupy = func() func() { p.occupied.Add(1); return p.occupied.Done }
		jobs = append(jobs, &c.Job)
	}
	p.Handle(jobs)
}

func (p *pooled) finish() {
	close(p.release)
	p.occupied.Wait()
}

func TestAPoolTakesNoMoreThanItCanRun(t *testing.T) {
	p := newPooled(nil, echo)
	calls := []*call{column(1), column(2), column(3), column(4)}
	require.Equal(t, 3, p.Room(infer.Live))
	p.start(calls[0])
	require.Equal(t, 2, p.Room(infer.Live))
	p.stalled.Store(true)
	require.Zero(t, p.Room(infer.Live))
	p.stalled.Store(false)
	p.start(calls[1:]...)
	require.ElementsMatch(t, [][]float32{{1}, {2}, {3}}, [][]float32{<-p.began, <-p.began, <-p.began})
	require.Zero(t, p.Room(infer.Live))
	require.Empty(t, p.began)
	p.finish()
	requireEchoed(t, calls...)
	require.Equal(t, 3, p.Room(infer.Live))
}

func TestAPoolHasSeveralBatchesInProgress(t *testing.T) {
	p := newPooled(&spec.Batch{MaxRows: 2}, failOn(3, infer.Errorf(infer.InvalidInput, "no threes")))
	calls := []*call{column(1), column(2), column(3), column(4)}
	p.start(calls...)
	require.ElementsMatch(t, [][]float32{{1, 2}, {3, 4}}, [][]float32{<-p.began, <-p.began})
	require.Equal(t, 2, p.Room(infer.Live))
	p.finish()
	requireEchoed(t, calls[0], calls[1], calls[3])
	calls[2].failure(t, infer.InvalidInput)
}
