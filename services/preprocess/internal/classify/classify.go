// Package classify is the operation that names the highest scores of each row.
package classify

import (
	"cmp"
	"context"
	"io/fs"
	"math"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// smallK is the largest top_k for which keeping a sorted list beats sorting every class.
const smallK = 64

type runner struct {
	options *spec.ClassifyOptions
	// labels is nil when classes are named by their index.
	labels []string
}

// New returns an instance of the operation for completed options. files is the model's folder.
func New(options *spec.ClassifyOptions, files fs.FS) (infer.Runner, error) {
	labels, err := options.Labels.Read(files)
	if err != nil {
		return nil, err
	}
	return &runner{options: options, labels: labels}, nil
}

func (r *runner) Run(_ context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	input := batch.Inputs[0]
	rows, classes, k := input.Shape[0], input.Shape[1], max(r.options.TopK, 1)
	switch {
	case rows == 0:
	case r.labels != nil && classes != len(r.labels):
		return nil, infer.Errorf(infer.InvalidInput, `"scores" has %d classes, but there are %d labels`, classes, len(r.labels))
	case classes < k:
		return nil, infer.Errorf(infer.InvalidInput, `"scores" has %d classes, too few to pick the top %d`, classes, k)
	}
	values := input.Float64s()
	labels, scores := make([]string, 0, rows*k), make([]float32, 0, rows*k)
	var best []int
	for i := range rows {
		row := values[i*classes:][:classes]
		// Any label would be a guess that looks like an answer.
		if class := slices.IndexFunc(row, math.IsNaN); class >= 0 {
			return nil, infer.Errorf(infer.InvalidInput, `"scores" is NaN for class %d of row %d, so the classes cannot be ranked`, class, i)
		}
		best = top(best[:0], row, k)
		if r.options.Softmax {
			softmax(row, row[best[0]])
		}
		for _, class := range best {
			labels, scores = append(labels, r.label(class)), append(scores, float32(row[class]))
		}
	}
	shape := r.options.OutputShape(rows)
	return []tensor.Tensor{tensor.NewBytes("label", shape, labels), tensor.New("score", shape, scores)}, nil
}

func (r *runner) Close() error { return nil }

func (r *runner) label(class int) string {
	if r.labels == nil {
		return strconv.Itoa(class)
	}
	return r.labels[class]
}

// top appends to an empty list the k classes with the highest scores, the best
// first. Of equal scores the lower class comes first.
func top(best []int, scores []float64, k int) []int {
	rank := func(a, b int) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(a, b)) }
	if k > smallK {
		for class := range scores {
			best = append(best, class)
		}
		slices.SortFunc(best, rank)
		return best[:k]
	}
	for class, score := range scores {
		if len(best) == k && score <= scores[best[k-1]] {
			continue
		}
		at, _ := slices.BinarySearchFunc(best, class, rank)
		best = slices.Insert(best[:min(len(best), k-1)], at, class)
	}
	return best
}

// softmax replaces scores with probabilities. Infinite highest scores share all of it.
func softmax(scores []float64, highest float64) {
	total := 0.0
	for i, score := range scores {
		scores[i] = 1
		if score != highest {
			scores[i] = math.Exp(score - highest)
		}
		total += scores[i]
	}
	for i := range scores {
		scores[i] /= total
	}
}
