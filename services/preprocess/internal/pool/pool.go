// Package pool is the operation that makes one embedding of each text's token vectors.
package pool

import (
	"context"
	"math"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// minNorm keeps a vector of zeros from being divided by zero. It is PyTorch's value.
const minNorm = 1e-12

type runner struct{ options *spec.PoolOptions }

// New returns an instance of the operation for completed options.
func New(options *spec.PoolOptions) infer.Runner { return runner{options} }

func (r runner) Run(_ context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	hidden, mask := batch.Inputs[0], batch.Inputs[1]
	rows, tokens, width := hidden.Shape[0], hidden.Shape[1], hidden.Shape[2]
	if !mask.Shape.Fits(hidden.Shape[:2]) {
		return nil, infer.Errorf(infer.InvalidInput, `"attention_mask" has shape %v, but "hidden" of shape %v needs %v`,
			mask.Shape, hidden.Shape, hidden.Shape[:2])
	}
	shape := tensor.Shape{rows, width}
	// An empty tensor can state any width, so nothing may be allocated for it.
	if rows == 0 {
		return []tensor.Tensor{tensor.New[float32]("embedding", shape, nil)}, nil
	}
	if tokens == 0 || width == 0 {
		return nil, infer.Errorf(infer.InvalidInput, `"hidden" has shape %v, which leaves nothing to pool`, hidden.Shape)
	}
	options := *r.options
	if options.Normalize && batch.Parameters != "" {
		parameters, err := batch.Parameters.Map()
		if err != nil {
			return nil, err
		}
		wanted, given := parameters["normalize"].(bool)
		options.Normalize = wanted || !given
	}
	var embeddings []float32
	if kept := tensor.Values[int64](mask); hidden.Datatype == tensor.FP32 {
		embeddings = embed(&options, tensor.Values[float32](hidden), kept, hidden.Shape)
	} else {
		embeddings = embed(&options, hidden.Float64s(), kept, hidden.Shape)
	}
	return []tensor.Tensor{tensor.New("embedding", shape, embeddings)}, nil
}

func (runner) Close() error { return nil }

// embed never reads a masked token, so padding cannot change a result even if it
// holds NaN. A row with every token masked gives zeros.
func embed[T float32 | float64](o *spec.PoolOptions, hidden []T, mask []int64, shape tensor.Shape) []float32 {
	rows, tokens, width := shape[0], shape[1], shape[2]
	embeddings, sums := make([]float32, 0, rows*width), make([]float64, width)
	for row := range rows {
		clear(sums)
		count := 0
		for token := row * tokens; token < (row+1)*tokens; token++ {
			if mask[token] == 0 {
				continue
			}
			for i, value := range hidden[token*width:][:width] {
				sums[i] += float64(value)
			}
			count++
			if o.Mode == spec.PoolCLS {
				break
			}
		}
		divisor := float64(max(count, 1))
		if o.Normalize {
			divisor = max(norm(sums), minNorm*divisor)
		}
		for _, sum := range sums {
			embeddings = append(embeddings, float32(sum/divisor))
		}
	}
	return embeddings
}

func norm(vector []float64) float64 {
	squares := 0.0
	for _, value := range vector {
		squares += value * value
	}
	return math.Sqrt(squares)
}
