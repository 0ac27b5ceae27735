package raster

import (
	"image"
	"image/color"
)

// interleaved is the memory of an image whose channels lie side by side.
type interleaved struct {
	pix    []uint8
	stride int
	// channels is the samples in a pixel, and depth the bytes in a sample, the highest first.
	channels, depth int
}

// planes converts what a decoder made. Alpha is dropped, and not blended with any background.
func (f *File) planes(decoded image.Image) Image {
	size := decoded.Bounds().Size()
	switch m := decoded.(type) {
	case *image.Gray:
		if f.negative {
			invert(m.Pix)
		}
		return interleaved{m.Pix, m.Stride, 1, 1}.split(size, 1)
	case *image.Gray16:
		return interleaved{m.Pix, m.Stride, 1, 2}.split(size, 1)
	case *image.NRGBA:
		return interleaved{m.Pix, m.Stride, 4, 1}.split(size, 3)
	case *image.NRGBA64:
		return interleaved{m.Pix, m.Stride, 4, 2}.split(size, 3)
	case *image.RGBA:
		return fromPremultiplied(interleaved{m.Pix, m.Stride, 4, 1}, size, m.Opaque())
	case *image.RGBA64:
		return fromPremultiplied(interleaved{m.Pix, m.Stride, 4, 2}, size, m.Opaque())
	case *image.Paletted:
		return fromPalette(m)
	case *image.YCbCr:
		return fromVideo(m)
	default:
		return fromAny(m)
	}
}

// split returns the first channels as planes.
func (s interleaved) split(size image.Point, planes int) Image {
	step := s.channels * s.depth
	if step == 1 && s.stride == size.X {
		return Image{Width: size.X, Height: size.Y, Planes: [][]uint8{s.pix[:size.X*size.Y]}}
	}
	m := newImage(size.X, size.Y, planes)
	for y := range size.Y {
		for p := range planes {
			gather(m.row(p, y), s.pix, y*s.stride+p*s.depth, step)
		}
	}
	return m
}

func fromPremultiplied(samples interleaved, size image.Point, opaque bool) Image {
	if opaque {
		return samples.split(size, 3)
	}
	return withoutAlpha(samples.split(size, 4))
}

// withoutAlpha undoes the multiplication of three planes by the fourth.
func withoutAlpha(m Image) Image {
	alpha := m.Planes[3]
	m.Planes = m.Planes[:3]
	for _, plane := range m.Planes {
		for i, a := range alpha {
			plane[i] = clamp8(255 * int32(plane[i]) / int32(max(a, 1)))
		}
	}
	return m
}

// fromInks turns planes of cyan, magenta, yellow and black into RGB, with no colour profile.
func fromInks(m Image) Image {
	black := m.Planes[3]
	m.Planes = m.Planes[:3]
	for _, plane := range m.Planes {
		for i, k := range black {
			plane[i] = uint8((uint32(255-plane[i])*uint32(255-k) + 127) / 255)
		}
	}
	return m
}

func fromPalette(src *image.Paletted) Image {
	var tables palette
	for i, entry := range src.Palette[:min(len(src.Palette), 256)] {
		c := color.NRGBAModel.Convert(entry).(color.NRGBA)
		tables[0][i], tables[1][i], tables[2][i] = c.R, c.G, c.B
	}
	return tables.apply(src.Pix, src.Stride, src.Rect.Size())
}

// palette has the red, green and blue of each index.
type palette [3][256]uint8

func (tables *palette) apply(indexes []uint8, stride int, size image.Point) Image {
	m := newImage(size.X, size.Y, 3)
	for y := range m.Height {
		for p := range tables {
			row, table := m.row(p, y), &tables[p]
			for x, index := range indexes[y*stride:][:len(row)] {
				row[x] = table[index]
			}
		}
	}
	return m
}

// packedAt returns sample i of a row whose samples have 1, 2, 4 or 8 bits, the first highest.
func packedAt(row []byte, i, bits int) uint8 { return row[i*bits/8] << (i * bits % 8) >> (8 - bits) }

func fromAny(src image.Image) Image {
	bounds := src.Bounds()
	m := newImage(bounds.Dx(), bounds.Dy(), 3)
	for i := range m.Planes[0] {
		c := color.NRGBAModel.Convert(src.At(bounds.Min.X+i%m.Width, bounds.Min.Y+i/m.Width)).(color.NRGBA)
		m.Planes[0][i], m.Planes[1][i], m.Planes[2][i] = c.R, c.G, c.B
	}
	return m
}
