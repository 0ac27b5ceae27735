package pixels

import (
	"math"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// side is the way from an image to its output along one dimension.
type side struct {
	raster.Axis
	// length is the output's, and offset is where the resized pixels start in it.
	length, offset int
}

// geometry is the way from an image of one size to its output.
type geometry struct {
	x, y side
	// scale is the factor by which fit: pad resized the image.
	scale float64
}

// plan rounds as torchvision's Resize and CenterCrop do, and for the fits as
// Pillow's ImageOps.fit and ImageOps.pad do.
func plan(o *spec.ImageOptions, width, height int) geometry {
	toWidth, toHeight := width, height
	switch {
	case len(o.Resize) == 2:
		toHeight, toWidth = o.Resize[0], o.Resize[1]
	case len(o.Resize) == 1:
		shorter := min(width, height)
		toWidth, toHeight = o.Resize[0]*width/shorter, o.Resize[0]*height/shorter
	}
	g := geometry{x: scaled(width, toWidth), y: scaled(height, toHeight)}

	w, h, toW, toH := float64(width), float64(height), float64(toWidth), float64(toHeight)
	wider, taller := width*toHeight > height*toWidth, width*toHeight < height*toWidth
	switch {
	case o.Fit == spec.FitCrop && wider:
		g.x.useMiddle(toW / toH * h)
	case o.Fit == spec.FitCrop && taller:
		g.y.useMiddle(w / (toW / toH))
	case o.Fit == spec.FitPad:
		g.scale = min(toW/w, toH/h)
		if wider {
			g.y.shrinkTo(h / w * toW)
		} else if taller {
			g.x.shrinkTo(w / h * toH)
		}
	case len(o.Crop) == 2:
		g.y.cropTo(o.Crop[0])
		g.x.cropTo(o.Crop[1])
	}
	return g
}

func scaled(from, to int) side {
	return side{Axis: raster.Axis{End: float32(from), Size: to, Count: to}, length: to}
}

// useMiddle leaves out all but so many of the source's pixels.
func (s *side) useMiddle(pixels float64) {
	margin := (float64(s.End) - pixels) / 2
	s.Start, s.End = float32(margin), float32(margin+pixels)
}

// shrinkTo centres the image, at the given size, in the output.
func (s *side) shrinkTo(size float64) {
	s.Size = max(int(math.RoundToEven(size)), 1)
	s.Count, s.offset = s.Size, half(s.length-s.Size)
}

// cropTo keeps the middle of the resized image, or pads one that is too small.
func (s *side) cropTo(length int) {
	s.length = length
	if length > s.Size {
		s.offset = (length - s.Size) / 2
	} else {
		s.First, s.Count = half(s.Size-length), length
	}
}

// half rounds as Python does: ties go to the even number.
func half(n int) int { return int(math.RoundToEven(float64(n) / 2)) }
