package raster

import "github.com/jetinfer/jetinfer/shared/spec"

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
			down.mixRows(between, plane, m.Width, 0)
			across.mixColumns(resized.Planes[p], between, m.Width)
		}
		return resized
	}
	top, bottom := down.span()
	between := make([]uint8, x.Count*(bottom-top))
	for p, plane := range m.Planes {
		across.mixColumns(between, plane[top*m.Width:bottom*m.Width], m.Width)
		down.mixRows(resized.Planes[p], between, x.Count, top)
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

// mixColumns resamples each row of src, which are width long, into dst.
func (k kernel) mixColumns(dst, src []uint8, width int) {
	rows := len(src) / width
	// Four rows go together, to share the loads of the weights. At the end the last one repeats.
	for y := 0; y < rows; y += 4 {
		var in, out [4][]uint8
		for i := range in {
			row := min(y+i, rows-1)
			in[i], out[i] = src[row*width:][:width], dst[row*len(k):][:len(k)]
		}
		for x, t := range k {
			out[0][x], out[1][x], out[2][x], out[3][x] = t.mix(&in)
		}
	}
}

func (t tap) mix(rows *[4][]uint8) (a, b, c, d uint8) {
	n := len(t.weights)
	row0, row1, row2, row3 := rows[0][t.first:][:n], rows[1][t.first:][:n], rows[2][t.first:][:n], rows[3][t.first:][:n]
	var sum0, sum1, sum2, sum3 int32
	for i, weight := range t.weights {
		sum0 += weight * int32(row0[i])
		sum1 += weight * int32(row1[i])
		sum2 += weight * int32(row2[i])
		sum3 += weight * int32(row3[i])
	}
	return toSample(sum0), toSample(sum1), toSample(sum2), toSample(sum3)
}

// mixRows resamples each column of src into dst. src starts at the source's row top.
func (k kernel) mixRows(dst, src []uint8, width, top int) {
	sums := make([]int32, width)
	for y, t := range k {
		clear(sums)
		for i, weight := range t.weights {
			for x, sample := range src[(t.first-top+i)*width:][:len(sums)] {
				sums[x] += weight * int32(sample)
			}
		}
		row := dst[y*width:][:len(sums)]
		for x, sum := range sums {
			row[x] = toSample(sum)
		}
	}
}

func toSample(sum int32) uint8 { return clamp8((sum + weightOne/2) >> weightBits) }
