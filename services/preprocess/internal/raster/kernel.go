package raster

import (
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/simd"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// weightOne is 1 in the fixed point of weights.
const weightOne = 1 << simd.WeightBits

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

// kernel makes each output pixel along an axis as a weighted sum of consecutive source pixels.
type kernel struct {
	// first and end bound the source pixels that are read. The taps count from first.
	first, end int
	taps       []simd.Tap
	weights    []int32
}

// add appends an output pixel. Its sources must not start before those of the last one.
func (k *kernel) add(first, end int) {
	if len(k.taps) == 0 {
		k.first = first
	}
	k.end = max(k.end, end)
	k.taps = append(k.taps, simd.Tap{First: int32(first - k.first), Count: int32(end - first)})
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

	exact := make([]float64, 2*int(math.Ceil(radius))+1)
	k := kernel{taps: make([]simd.Tap, 0, axis.Count), weights: make([]int32, 0, len(exact)*axis.Count)}
	for i := range axis.Count {
		centre := float64(axis.Start) + float64((float64(axis.First+i)+0.5)*scale)
		first, end := max(int(centre-radius+0.5), 0), min(int(centre+radius+0.5), length)
		k.add(first, end)
		total := 0.0
		for j := range end - first {
			exact[j] = curve((float64(first+j) - centre + 0.5) * narrowing)
			total += exact[j]
		}
		for _, weight := range exact[:end-first] {
			if total != 0 {
				weight /= total
			}
			k.weights = append(k.weights, int32(math.Round(weight*weightOne)))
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
	k := kernel{taps: make([]simd.Tap, 0, axis.Count), weights: slices.Repeat([]int32{weightOne}, axis.Count)}
	for range axis.Count {
		nearest := min(int(position), length-1)
		k.add(nearest, nearest+1)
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
	x = math.Abs(x)
	switch {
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
