package batch_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

func bounded(positions int) *spec.Batch {
	merge := padded("x")
	merge.MaxPositions = positions
	return merge
}

func text(length int) *call { return row(slices.Repeat([]float32{float32(length)}, length)...) }

func TestOnlyALargeModelOnTheCPUIsBoundByPositions(t *testing.T) {
	cpus := runtime.GOMAXPROCS(0)
	for name, test := range map[string]struct {
		weights int
		v       spec.Version
		want    int
	}{
		"a run for each CPU":    {spec.LargeWeights, spec.Version{Batch: padded("x"), Instances: cpus}, 512},
		"one run on all CPUs":   {spec.LargeWeights, spec.Version{Batch: padded("x"), Instances: 1}, 512 * cpus},
		"small":                 {1024, spec.Version{Batch: padded("x")}, 0},
		"on a GPU":              {spec.LargeWeights, spec.Version{Batch: padded("x"), GPU: &spec.GPU{}}, 0},
		"positions are unknown": {spec.LargeWeights, spec.Version{Batch: &spec.Batch{MaxRows: 8}}, 0},
	} {
		g := onnxtest.New()
		g.Op("Identity", onnxtest.Weights(test.weights/4))
		g.Output("y", g.Input("x", tensor.FP32, "n", "length"), tensor.FP32, "n", "length")
		merge, _ := decide(t, g, test.v, echo)
		require.Equal(t, test.want, merge.MaxPositions, name)
	}
}

func TestABatchEndsAtItsPositions(t *testing.T) {
	r := newRig(version(-1, -1), bounded(100), echo)
	calls := []*call{text(40), text(40), text(40), text(200), text(200), text(3), text(20)}
	r.handle(t, calls...)
	requireEchoed(t, calls...)
	var shapes []tensor.Shape
	for _, b := range r.batches {
		shapes = append(shapes, b.Inputs[0].Shape)
	}
	require.Equal(t, []tensor.Shape{{2, 20}, {2, 40}, {1, 40}, {1, 200}, {1, 200}}, shapes)
}

// A run is counted as 24 positions. The least cost of each round comes from trying every division of its sorted texts.
func TestMixedLengthsCostLittleMoreThanTheBestBatches(t *testing.T) {
	const rounds, callers, perRun = 50, 32, 24
	random := rand.New(rand.NewPCG(1, 2))
	r := newRig(version(-1, -1), bounded(512), echo)
	var useful, least, computed int
	for range rounds {
		lengths, calls := make([]int, callers), make([]*call, callers)
		for i := range lengths {
			lengths[i] = 2 + int(math.Exp2(2+5*random.Float64()))
			calls[i], useful = text(lengths[i]), useful+lengths[i]
		}
		r.handle(t, calls...)
		slices.Sort(lengths)
		best := make([]int, callers+1)
		for end := 1; end <= callers; end++ {
			best[end] = math.MaxInt
			for start := range end {
				best[end] = min(best[end], best[start]+perRun+(end-start)*lengths[end-1])
			}
		}
		least += best[callers]
	}
	for _, b := range r.batches {
		computed += b.Inputs[0].Shape.Elements()
	}
	t.Logf("%d useful positions, %d computed in %d runs; the least cost is %d", useful, computed, len(r.batches), least)
	require.Less(t, float64(computed+perRun*len(r.batches)), 1.05*float64(least))
}

func TestAPoolStartsWithTheBatchThatHasWaitedLongest(t *testing.T) {
	p := newPooled(nil, echo)
	p.Pool = batch.NewPool(version(-1, -1), bounded(512), p, quiet)
	calls := []*call{text(400), text(1), text(300), text(200), text(100), text(2)}
	p.start(calls...)
	first := func() float32 { return (<-p.began)[0] }
	require.ElementsMatch(t, []float32{400, 1, 300}, []float32{first(), first(), first()})
	p.release <- struct{}{}
	require.EqualValues(t, 200, first())
	p.finish()
	requireEchoed(t, calls...)
}
