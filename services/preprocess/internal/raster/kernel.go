package raster

import (
	"math"

	"github.com/jetinfer/jetinfer/shared/spec"
)

// Weights are fixed-point numbers with Pillow's precision, which leaves room in an
// int32 for a sample and for a filter's overshoot.
const (
	weightBits = 22
	weightOne  = 1 << weightBits
)

// Axis says how one dimension is resized.
type Axis struct {
	// Start and End bound the part of the source that is used, in pixels. They have
	// the precision that Pillow gives them.
	Start, End float32
	// Size is the length that this part is scaled to.
	Size int
	// Only Count pixels of that length are made, from First on.
	First, Count int
}

// kernel has one tap for each output pixel along an axis.
type kernel []tap

// tap is a weighted sum of consecutive source pixels.
type tap struct {
	first   int
	weights []int32
}

// span returns the range of source pixels that the kernel reads.
func (k kernel) span() (first, end int) {
	last := k[len(k)-1]
	return k[0].first, last.first + len(last.weights)
}

// newKernel resamples a source of the given length. When it shrinks, the filter
// widens to match, which is what keeps aliasing out.
//
// Products are converted to float64 before they are added to. That stops a fused
// multiply-add from moving a boundary on some processors.
func newKernel(filter spec.Filter, axis Axis, length int) kernel {
	scale := float64(axis.End-axis.Start) / float64(axis.Size)
	if filter == spec.FilterNearest || axis.Size == length && scale == 1 {
		return nearestKernel(axis, scale, length)
	}
	curve, radius := filterCurve(filter)
	widening := max(scale, 1)
	radius, narrowing := float64(radius*widening), 1/widening

	k := make(kernel, axis.Count)
	exact := make([]float64, 2*int(math.Ceil(radius))+1)
	weights := make([]int32, len(exact)*len(k))
	for i := range k {
		centre := float64(axis.Start) + float64((float64(axis.First+i)+0.5)*scale)
		first, end := max(int(centre-radius+0.5), 0), min(int(centre+radius+0.5), length)
		k[i] = tap{first, weights[i*len(exact):][:end-first]}
		total := 0.0
		for j := range k[i].weights {
			exact[j] = curve((float64(first+j) - centre + 0.5) * narrowing)
			total += exact[j]
		}
		if total == 0 {
			continue
		}
		for j := range k[i].weights {
			k[i].weights[j] = int32(math.Round(exact[j] / total * weightOne))
		}
	}
	return k
}

func nearestKernel(axis Axis, scale float64, length int) kernel {
	// The position is summed and not multiplied, as in Pillow, since the rounding
	// decides between two pixels that are equally near.
	position := float64(axis.Start) + float64(scale*0.5)
	for range axis.First {
		position += scale
	}
	k, whole := make(kernel, axis.Count), []int32{weightOne}
	for i := range k {
		k[i] = tap{min(int(position), length-1), whole}
		position += scale
	}
	return k
}

// filterCurve returns a filter's weight by distance, and the distance at which it ends.
func filterCurve(filter spec.Filter) (curve func(float64) float64, radius float64) {
	switch filter {
	case spec.FilterBox:
		return box, 0.5
	case spec.FilterBicubic:
		return catmullRom, 2
	case spec.FilterLanczos:
		return lanczos3, 3
	default:
		return triangle, 1
	}
}

func box(x float64) float64 {
	if x > -0.5 && x <= 0.5 {
		return 1
	}
	return 0
}

func triangle(x float64) float64 { return max(1-math.Abs(x), 0) }

func catmullRom(x float64) float64 {
	switch x = math.Abs(x); {
	case x < 1:
		return (1.5*x-2.5)*x*x + 1
	case x < 2:
		return ((2.5-0.5*x)*x-4)*x + 2
	default:
		return 0
	}
}

func lanczos3(x float64) float64 {
	switch {
	case x == 0:
		return 1
	case math.Abs(x) < 3:
		x *= math.Pi
		return 3 * math.Sin(x) * math.Sin(x/3) / (x * x)
	default:
		return 0
	}
}
