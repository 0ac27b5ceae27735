package raster

import (
	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/simd"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Resize resamples m along each axis in turn, rounding to 8 bits after each.
// Only the pixels that the axes ask for are computed.
func (m Image) Resize(filter spec.Filter, x, y Axis) Image {
	if x.keeps(m.Width) && y.keeps(m.Height) {
		return m
	}
	across, down := newKernel(filter, x, m.Width), newKernel(filter, y, m.Height)
	resized := newImage(x.Count, y.Count, len(m.Planes))
	if verticalFirst(m, x, y) {
		between := make([]uint8, m.Width*y.Count)
		for p, plane := range m.Planes {
			down.mixRows(between, plane[down.first*m.Width:], m.Width)
			across.mixColumns(resized.Planes[p], between, m.Width)
		}
		return resized
	}
	between := make([]uint8, x.Count*(down.end-down.first))
	for p, plane := range m.Planes {
		across.mixColumns(between, plane[down.first*m.Width:down.end*m.Width], m.Width)
		down.mixRows(resized.Planes[p], between, x.Count)
	}
	return resized
}

func (a Axis) keeps(length int) bool {
	return a == Axis{End: float32(length), Size: length, Count: length}
}

// verticalFirst picks the order of the passes as Pillow 13 does, since the rounding
// between them shows in the result. It also keeps what lies between them from
// outgrowing both the source and the output.
func verticalFirst(m Image, x, y Axis) bool {
	return m.Height-y.Size > max(2*(m.Width-x.Size), 0)
}

// stripRows is the number of rows that are resampled together.
const stripRows = 32

// mixColumns resamples each row of src, which are width long, into dst. Vector instructions
// can only mix whole rows, so each strip is transposed before and after.
func (k kernel) mixColumns(dst, src []uint8, width int) {
	from, to, height := k.end-k.first, len(k.taps), len(src)/width
	in, out := make([]uint8, from*stripRows), make([]uint8, to*stripRows)
	for y := 0; y < height; y += stripRows {
		rows := min(stripRows, height-y)
		simd.Transpose(in, stripRows, src[y*width+k.first:], width, from, rows)
		k.mixRows(out, in, stripRows)
		simd.Transpose(dst[y*to:], to, out, stripRows, rows, to)
	}
}

// mixRows resamples each column of src into dst. src starts at the kernel's first row.
func (k kernel) mixRows(dst, src []uint8, width int) {
	simd.MixRows(dst, src, width, k.taps, k.weights)
}
