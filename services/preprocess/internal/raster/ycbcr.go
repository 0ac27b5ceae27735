package raster

import (
	"context"
	"image"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/jpegdec"
	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/simd"
)

var (
	jfifMatrix = simd.Matrix{Luma: 1 << 16, RedCr: 91881, GreenCb: -22554, GreenCr: -46802, BlueCb: 116130}
	// videoMatrix is that of ITU-R BT.601, with luma from 16 to 235.
	videoMatrix = simd.Matrix{Black: 16, Luma: 76309, RedCr: 104597, GreenCb: -25675, GreenCr: -53279, BlueCb: 132201}
)

func decodeJPEG(ctx context.Context, f *File) (Image, error) {
	decoded, err := jpegdec.Decode(ctx, f.data)
	if err != nil {
		return Image{}, err
	}
	m := fullSize(decoded)
	switch decoded.Colors {
	case jpegdec.CMYK:
		invert(m.Planes...)
		return fromInks(m), nil
	case jpegdec.YCCK:
		invert(m.Planes[3])
		return fromInks(m), nil
	}
	return m, nil
}

func invert(planes ...[]uint8) {
	for _, plane := range planes {
		for i, sample := range plane {
			plane[i] = ^sample
		}
	}
}

// fullSize gives every plane a sample for each pixel, and turns YCbCr into RGB.
func fullSize(src jpegdec.Image) Image {
	var planes []*upsampler
	for _, plane := range src.Planes {
		planes = append(planes, newUpsampler(plane, src.Size))
	}
	if src.Colors == jpegdec.YCbCr || src.Colors == jpegdec.YCCK {
		return merge(src.Size, planes, &jfifMatrix)
	}
	return merge(src.Size, planes, nil)
}

// fromVideo converts a lossy WebP. The standard library would repeat each chroma sample,
// where libwebp interpolates, and would take the video range for the full one.
func fromVideo(src *image.YCbCr) Image {
	size := src.Rect.Size()
	planes := []*upsampler{newUpsampler(jpegdec.Plane{Samples: src.Y, Stride: src.YStride, Covers: image.Pt(1, 1)}, size)}
	for _, samples := range [][]uint8{src.Cb, src.Cr} {
		chroma := newUpsampler(jpegdec.Plane{Samples: samples, Stride: src.CStride, Covers: image.Pt(2, 2)}, size)
		chroma.odd, chroma.repeats = 8, false
		planes = append(planes, chroma)
	}
	return merge(size, planes, &videoMatrix)
}

// merge converts the first three planes with matrix, unless that is nil.
func merge(size image.Point, planes []*upsampler, matrix *simd.Matrix) Image {
	m := newImage(size.X, size.Y, len(planes))
	for y := range m.Height {
		converted := 0
		if matrix != nil {
			matrix.ToRGB(m.row(0, y), m.row(1, y), m.row(2, y), planes[0].row(y), planes[1].row(y), planes[2].row(y))
			converted = 3
		}
		for p := converted; p < len(planes); p++ {
			copy(m.row(p, y), planes[p].row(y))
		}
	}
	return m
}

// upsampler brings a plane to the size of the image. Where a sample covers two pixels,
// each takes three parts of it and one of its neighbour on that side.
type upsampler struct {
	samples, buffer []uint8
	// across and down are the pixels that one sample covers.
	across, down          int
	stride, width, height int
	// repeats is set where libjpeg does not interpolate.
	repeats bool
	// even and odd are added to sixteenths in such columns. libjpeg rounds ties up and
	// down in turn, so that they add no tint.
	even, odd uint8
}

func newUpsampler(plane jpegdec.Plane, size image.Point) *upsampler {
	u := &upsampler{samples: plane.Samples, buffer: make([]uint8, size.X), across: plane.Covers.X, down: plane.Covers.Y, stride: plane.Stride, even: 8, odd: 7}
	if u.down == 1 {
		u.even, u.odd = 4, 8
	}
	u.width, u.height = (size.X+u.across-1)/u.across, (size.Y+u.down-1)/u.down
	u.repeats = u.across > 2 || u.down > 2 || u.across == 2 && u.width <= 2
	return u
}

// row returns the samples of pixel row y, which are valid until the next call.
func (u *upsampler) row(y int) []uint8 {
	dst, plane := u.buffer, u.samples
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
