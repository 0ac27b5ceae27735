package batch

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const probeRows = 3

// Probe runs made-up rows through the model, alone and merged. It returns nil if
// they give the same outputs both ways, and otherwise says why requests must not
// be merged. That includes a model that accepts none of the inputs tried.
func Probe(ctx context.Context, v *spec.Version, runner infer.Runner) error {
	if len(v.Inputs) == 0 {
		return fmt.Errorf("%v has no inputs, and so no rows", v)
	}
	for _, info := range slices.Concat(v.Inputs, v.Outputs) {
		if !info.HasRows() {
			return fmt.Errorf("%q has shape %v, whose dimension 0 is not dynamic", info.Name, info.Shape)
		}
	}
	h := New(v, nil, runner, slog.New(slog.DiscardHandler))
	refusal := fmt.Errorf("%d rows would hold more than %d elements", probeRows, maxProbeElements)
	for _, guess := range guesses(v.Inputs) {
		rows := guess.rows(v.Inputs)
		alone, err := h.probeAlone(ctx, rows)
		switch {
		case err == nil:
			return h.probeMerged(ctx, rows, alone)
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !infer.HasCode(err, infer.ModelFailed) && !infer.AsError(err).Code.BadRequest():
			return fmt.Errorf("probing with %s: %w", describe(rows[0]), err)
		}
		refusal = fmt.Errorf("the last, %s, gave: %w", describe(rows[0]), err)
	}
	return fmt.Errorf("no made-up input suits the model: %w", refusal)
}

func (h *Handler) probeRun(ctx context.Context, inputs []tensor.Tensor) ([]tensor.Tensor, error) {
	return h.compute(ctx, infer.Batch{Inputs: inputs, Parameters: h.version.Parameters, Timeout: h.version.Timeout}, uncounted)
}

func (h *Handler) probeAlone(ctx context.Context, rows [][]tensor.Tensor) (answers [][]tensor.Tensor, err error) {
	answers = make([][]tensor.Tensor, len(rows))
	for i, row := range rows {
		answers[i], err = h.probeRun(ctx, row)
		if err != nil {
			return nil, err
		}
	}
	return answers, nil
}

func (h *Handler) probeMerged(ctx context.Context, rows, alone [][]tensor.Tensor) error {
	inputs, err := joinEach(rows, tensor.JoinRows)
	if err != nil {
		return err
	}
	merged, err := h.probeRun(ctx, inputs)
	if err != nil {
		return fmt.Errorf("%d rows that ran alone failed when merged: %w", len(rows), err)
	}
	for _, output := range merged {
		if len(output.Shape) == 0 || output.Rows() != len(rows) {
			return fmt.Errorf("output %q has shape %v for %d input rows", output.Name, output.Shape, len(rows))
		}
	}
	readers := newRowReaders(merged)
	own := make([]tensor.Tensor, len(merged))
	for row, want := range alone {
		for i := range readers {
			own[i] = readers[i].next(1)
		}
		if !slices.EqualFunc(want, own, func(a, b tensor.Tensor) bool { return a.Name == b.Name && slices.Equal(a.Shape, b.Shape) }) {
			return fmt.Errorf("row %d gives %s alone but %s when merged", row, describe(want), describe(own))
		}
		for i := range own {
			if err := compare(want[i], own[i]); err != nil {
				return fmt.Errorf("output %q depends on the other rows of its batch: in row %d, %w", own[i].Name, row, err)
			}
		}
	}
	return nil
}

// compare allows for the rounding that comes from adding in another order.
func compare(alone, merged tensor.Tensor) error {
	if bytes.Equal(alone.Data, merged.Data) {
		return nil
	}
	if !alone.Datatype.IsFloat() {
		return fmt.Errorf("the %v values differ", alone.Datatype)
	}
	want, got := alone.Float64s(), merged.Float64s()
	// Sums that cancel keep the error of their terms, for which the largest value
	// stands in. The cap keeps one huge value from excusing all the others.
	scale := 0.0
	for _, value := range want {
		if !math.IsNaN(value) {
			scale = min(max(scale, math.Abs(value)), 1)
		}
	}
	relative, absolute := tolerance(alone.Datatype)
	for i, a := range want {
		b := got[i]
		near := math.Abs(a-b) <= relative*min(math.Abs(a), math.Abs(b))+absolute*scale
		if same := a == b || math.IsNaN(a) && math.IsNaN(b); !same && !near {
			return fmt.Errorf("element %d is %.6g alone and %.6g merged", i, a, b)
		}
	}
	return nil
}

func tolerance(datatype tensor.Datatype) (relative, absolute float64) {
	switch datatype {
	case tensor.BF16:
		return 4e-2, 4e-2
	case tensor.FP16:
		return 1e-2, 1e-2
	default:
		return 1e-4, 1e-3
	}
}

// maxProbeElements bounds the inputs of a probe's merged run.
const maxProbeElements = 1 << 24

// guess is one attempt at inputs that a model accepts, made from its signature alone.
type guess struct {
	// shapes holds the shape of one row of each input.
	shapes []tensor.Shape
	// binary keeps all integers to 0 and 1, which suit any table of ids but show less.
	binary bool
}

// guesses lists the distinct attempts that fit in memory, cheapest first.
func guesses(inputs []tensor.Info) []guess {
	hasIntegers := slices.ContainsFunc(inputs, func(info tensor.Info) bool { return info.Datatype.IsInteger() })
	var list []guess
	for _, size := range []int{8, 32, 224, 512} {
		// Images may leave even their channels dynamic: nowhere, as in NCHW, or as in NHWC.
		for _, channelAxis := range []int{0, 1, 3} {
			shapes, ok := rowShapes(inputs, size, channelAxis)
			tried := func(g guess) bool { return slices.EqualFunc(g.shapes, shapes, slices.Equal) }
			if !ok || slices.ContainsFunc(list, tried) {
				continue
			}
			list = append(list, guess{shapes: shapes})
			if hasIntegers {
				list = append(list, guess{shapes: shapes, binary: true})
			}
		}
	}
	return list
}

func rowShapes(inputs []tensor.Info, size, channelAxis int) (shapes []tensor.Shape, fits bool) {
	const imageRank, channels = 4, 3
	elements := 0
	for _, info := range inputs {
		shape := info.Shape.WithRows(1)
		for axis, dim := range shape {
			if dim == -1 && len(shape) == imageRank && axis == channelAxis {
				shape[axis] = channels
			} else if dim == -1 {
				shape[axis] = size
			}
		}
		if shape.Validate() != nil {
			return nil, false
		}
		elements += probeRows * shape.Elements()
		if elements > maxProbeElements {
			return nil, false
		}
		shapes = append(shapes, shape)
	}
	return shapes, true
}

// rows makes the inputs of probeRows one-row requests, the same on every call.
// Each row has a range of its own, so that a statistic of the batch differs from a row's.
func (g guess) rows(inputs []tensor.Info) [][]tensor.Tensor {
	random := rand.New(rand.NewPCG(1, 2))
	rows := make([][]tensor.Tensor, probeRows)
	for row := range rows {
		for i, info := range inputs {
			rows[row] = append(rows[row], g.input(random, info, g.shapes[i], row))
		}
	}
	return rows
}

func (g guess) input(random *rand.Rand, info tensor.Info, shape tensor.Shape, row int) tensor.Tensor {
	if info.Datatype == tensor.Bytes {
		t := tensor.Tensor{Name: info.Name, Datatype: tensor.Bytes, Shape: shape}
		for range shape.Elements() {
			t.Data = tensor.AppendElement(t.Data, fmt.Sprint("sample ", random.IntN(100), strings.Repeat(" text", row)))
		}
		return t
	}
	// A model may accept other values in a mask, and then compute nothing of use.
	binary := g.binary || info.Datatype == tensor.Bool || strings.Contains(strings.ToLower(info.Name), "mask")
	values := make([]float64, shape.Elements())
	for i := range values {
		switch {
		case info.Datatype.IsFloat():
			values[i] = (0.05 + random.Float64()) * float64(row+1)
		case !binary:
			values[i] = float64(3*row + random.IntN(3))
		case len(values) == 1:
			values[i] = float64(1 - row%2)
		case i < max(len(values)-row, 1):
			// Ones, then as many zeros as the row's number, like a padded text's mask.
			values[i] = 1
		}
	}
	return tensor.FromFloat64s(info.Name, info.Datatype, shape, values)
}
