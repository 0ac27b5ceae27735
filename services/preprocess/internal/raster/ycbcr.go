package raster

import "image"

// fromYCbCr converts a JPEG or a lossy WebP. The standard library would repeat each
// chroma sample, where libjpeg and libwebp interpolate, and would take WebP's video
// range for the full one.
func fromYCbCr(src *image.YCbCr, video bool) Image {
	m := newImage(src.Rect.Dx(), src.Rect.Dy(), 3)
	chroma := newUpsampler(src)
	cb, cr := make([]uint8, m.Width), make([]uint8, m.Width)
	toRGB := fullRangeToRGB
	if video {
		toRGB, chroma.oddRounding = videoRangeToRGB, 8
	}
	for y := range m.Height {
		toRGB(m.row(0, y), m.row(1, y), m.row(2, y),
			src.Y[y*src.YStride:][:m.Width], chroma.row(cb, src.Cb, y), chroma.row(cr, src.Cr, y))
	}
	return m
}

// fullRangeToRGB applies JFIF's matrix, in 16.16 fixed point.
func fullRangeToRGB(red, green, blue, luma, cb, cr []uint8) {
	n := len(luma)
	red, green, blue, cb, cr = red[:n], green[:n], blue[:n], cb[:n], cr[:n]
	for i := range luma {
		y, u, v := int32(luma[i])<<16+1<<15, int32(cb[i])-128, int32(cr[i])-128
		red[i] = clamp8((y + 91881*v) >> 16)
		green[i] = clamp8((y - 22554*u - 46802*v) >> 16)
		blue[i] = clamp8((y + 116130*u) >> 16)
	}
}

// videoRangeToRGB applies the matrix of ITU-R BT.601, in 16.16 fixed point.
func videoRangeToRGB(red, green, blue, luma, cb, cr []uint8) {
	n := len(luma)
	red, green, blue, cb, cr = red[:n], green[:n], blue[:n], cb[:n], cr[:n]
	for i := range luma {
		y, u, v := 76309*(int32(luma[i])-16)+1<<15, int32(cb[i])-128, int32(cr[i])-128
		red[i] = clamp8((y + 104597*v) >> 16)
		green[i] = clamp8((y - 25675*u - 53279*v) >> 16)
		blue[i] = clamp8((y + 132201*u) >> 16)
	}
}

// upsampler brings chroma to the size of luma. Where a sample covers two pixels,
// each takes three parts of it and one of its neighbour on that side.
type upsampler struct {
	// across and down are the pixels that one sample covers.
	across, down   int
	stride, height int
	// oddRounding is added to sixteenths in odd columns, where even ones get 8. libjpeg
	// rounds ties down there, so that they add no tint.
	oddRounding uint16
	// blended is one row of samples after the vertical step, times 4.
	blended []uint16
}

func newUpsampler(src *image.YCbCr) *upsampler {
	u := &upsampler{across: 1, down: 1, stride: src.CStride, oddRounding: 7}
	switch src.SubsampleRatio {
	case image.YCbCrSubsampleRatio422:
		u.across = 2
	case image.YCbCrSubsampleRatio420:
		u.across, u.down = 2, 2
	case image.YCbCrSubsampleRatio440:
		u.down = 2
	case image.YCbCrSubsampleRatio411:
		u.across = 4
	case image.YCbCrSubsampleRatio410:
		u.across, u.down = 4, 2
	}
	u.height = (src.Rect.Dy() + u.down - 1) / u.down
	u.blended = make([]uint16, (src.Rect.Dx()+u.across-1)/u.across)
	return u
}

// row returns the chroma of pixel row y, in dst unless the plane has it already.
func (u *upsampler) row(dst, plane []uint8, y int) []uint8 {
	blended := u.blended
	near := plane[y/u.down*u.stride:][:len(blended)]
	switch {
	case u.across == 1 && u.down == 1:
		return near
	case u.across == 4: // libjpeg repeats these too
		for x := range dst {
			dst[x] = near[x/4]
		}
		return dst
	}
	far := near
	if u.down == 2 {
		neighbour := min(max(y/2+y%2*2-1, 0), u.height-1)
		far = plane[neighbour*u.stride:][:len(blended)]
	}
	for x := range blended {
		blended[x] = 3*uint16(near[x]) + uint16(far[x])
	}
	if u.across == 1 {
		for x, sample := range blended {
			dst[x] = uint8((sample + 2) >> 2)
		}
		return dst
	}
	dst[0], dst[len(dst)-1] = uint8((blended[0]+2)>>2), uint8((blended[len(blended)-1]+2)>>2)
	for x := 1; x < len(blended); x++ {
		left, right := blended[x-1], blended[x]
		dst[2*x-1], dst[2*x] = uint8((3*left+right+u.oddRounding)>>4), uint8((left+3*right+8)>>4)
	}
	return dst
}
