// Package raster decodes and resizes images so that the pixels agree with
// Pillow's, which is what most vision models were trained on.
package raster

// Image is an upright picture with 8 bits to a sample.
type Image struct {
	Width, Height int
	// Planes is grey alone, or red, green and blue. Each has Height rows of Width samples.
	Planes [][]uint8
}

func newImage(width, height, planes int) Image {
	size := width * height
	samples := make([]uint8, planes*size)
	m := Image{Width: width, Height: height, Planes: make([][]uint8, planes)}
	for i := range m.Planes {
		m.Planes[i] = samples[i*size : (i+1)*size]
	}
	return m
}

func (m Image) row(plane, y int) []uint8 { return m.Planes[plane][y*m.Width:][:m.Width] }

// Gray returns the luma of m, with the weights of ITU-R BT.601.
func (m Image) Gray() Image {
	if len(m.Planes) == 1 {
		return m
	}
	gray := newImage(m.Width, m.Height, 1)
	luma := gray.Planes[0]
	red, green, blue := m.Planes[0][:len(luma)], m.Planes[1][:len(luma)], m.Planes[2][:len(luma)]
	for i := range luma {
		luma[i] = uint8((19595*uint32(red[i]) + 38470*uint32(green[i]) + 7471*uint32(blue[i]) + 1<<15) >> 16)
	}
	return gray
}

// Place returns a canvas of the given size and grey level, with m's top left
// corner at left and top. m must lie within it.
func (m Image) Place(width, height, left, top int, fill uint8) Image {
	if width == m.Width && height == m.Height {
		return m
	}
	canvas := newImage(width, height, len(m.Planes))
	for p, plane := range canvas.Planes {
		for i := range plane {
			plane[i] = fill
		}
		for y := range m.Height {
			copy(canvas.row(p, top+y)[left:], m.row(p, y))
		}
	}
	return canvas
}

// orientation is the EXIF tag that says how the stored pixels must be turned. The
// values outside 2 to 8 leave them as they are.
type orientation int

// transposes reports whether stored rows become columns.
func (o orientation) transposes() bool { return o >= 5 && o <= 8 }

// turnTile is the side of the squares in which an image is turned, so that reading
// down a column stays within the cache.
const turnTile = 32

func (m Image) upright(o orientation) Image {
	if o < 2 || o > 8 {
		return m
	}
	// The upright pixel (x, y) is stored at start + x*across + y*down.
	start, across, down := 0, 1, m.Width
	if o == 2 || o == 3 || o == 7 || o == 8 {
		start, across = m.Width-1, -1
	}
	if o == 3 || o == 4 || o == 6 || o == 7 {
		start, down = start+(m.Height-1)*m.Width, -m.Width
	}
	width, height := m.Width, m.Height
	if o.transposes() {
		width, height, across, down = height, width, down, across
	}
	turned := newImage(width, height, len(m.Planes))
	for p, stored := range m.Planes {
		for left := 0; left < width; left += turnTile {
			for y := range height {
				gather(turned.row(p, y)[left:min(left+turnTile, width)], stored, start+left*across+y*down, across)
			}
		}
	}
	return turned
}

// gather fills dst with every step'th sample of src from index at on.
func gather(dst, src []uint8, at, step int) {
	for i := range dst {
		dst[i] = src[at]
		at += step
	}
}

func clamp8(value int32) uint8 {
	if uint32(value) > 255 {
		return uint8(^(value >> 31))
	}
	return uint8(value)
}
