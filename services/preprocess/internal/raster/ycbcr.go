package raster

import (
	"image"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/simd"
)

// fromYCbCr converts a JPEG or a lossy WebP. The standard library would repeat each
// chroma sample, where libjpeg and libwebp interpolate, and would take WebP's video
// range for the full one.
func fromYCbCr(src *image.YCbCr, video bool) Image {
	m := newImage(src.Rect.Dx(), src.Rect.Dy(), 3)
	chroma := newUpsampler(src, video)
	cb, cr := make([]uint8, m.Width), make([]uint8, m.Width)
	// The first matrix is JFIF's, and the second that of ITU-R BT.601.
	matrix := simd.Matrix{Luma: 1 << 16, RedCr: 91881, GreenCb: -22554, GreenCr: -46802, BlueCb: 116130}
	if video {
		matrix = simd.Matrix{Black: 16, Luma: 76309, RedCr: 104597, GreenCb: -25675, GreenCr: -53279, BlueCb: 132201}
	}
	for y := range m.Height {
		matrix.ToRGB(m.row(0, y), m.row(1, y), m.row(2, y),
			src.Y[y*src.YStride:][:m.Width], chroma.row(cb, src.Cb, y), chroma.row(cr, src.Cr, y))
	}
	return m
}

// upsampler brings chroma to the size of luma. Where a sample covers two pixels,
// each takes three parts of it and one of its neighbour on that side.
type upsampler struct {
	// across and down are the pixels that one sample covers.
	across, down          int
	stride, width, height int
	// repeats is set where libjpeg does not interpolate.
	repeats bool
	// even and odd are added to sixteenths in such columns. libjpeg rounds ties up and
	// down in turn, so that they add no tint.
	even, odd uint8
}

func newUpsampler(src *image.YCbCr, video bool) *upsampler {
	u := &upsampler{across: 1, down: 1, stride: src.CStride, even: 8, odd: 7}
	switch src.SubsampleRatio {
	case image.YCbCrSubsampleRatio422:
		u.across, u.even, u.odd = 2, 4, 8
	case image.YCbCrSubsampleRatio420:
		u.across, u.down = 2, 2
	case image.YCbCrSubsampleRatio440:
		u.down = 2
	case image.YCbCrSubsampleRatio411:
		u.across = 4
	case image.YCbCrSubsampleRatio410:
		u.across, u.down = 4, 2
	}
	u.width, u.height = (src.Rect.Dx()+u.across-1)/u.across, (src.Rect.Dy()+u.down-1)/u.down
	if video {
		u.odd = 8
	} else {
		u.repeats = u.across == 4 || u.across == 2 && u.width <= 2
	}
	return u
}

// row returns the chroma of pixel row y, in dst unless the plane has it already.
func (u *upsampler) row(dst, plane []uint8, y int) []uint8 {
	near := plane[y/u.down*u.stride:][:u.width]
	far := near
	if u.down == 2 {
		neighbour := min(max(y/2+y%2*2-1, 0), u.height-1)
		far = plane[neighbour*u.stride:][:u.width]
	}
	switch {
	case u.repeats:
		for x := range dst {
			dst[x] = near[x/u.across]
		}
	case u.across == 2:
		simd.Interpolate(dst, near, far, u.even, u.odd)
	case u.down == 2:
		for x := range dst {
			dst[x] = uint8((3*int(near[x]) + int(far[x]) + 1 + y%2) >> 2)
		}
	default:
		return near
	}
	return dst
}
