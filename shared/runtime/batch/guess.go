package batch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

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
		if elements += probeRows * shape.Elements(); elements > maxProbeElements {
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
