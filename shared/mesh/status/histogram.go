package status

import (
	"maps"
	"math"
	"slices"
)

// Scale is the upper bounds of a histogram's buckets. One more bucket holds what is above the last.
// Reports name buckets by their index, so a scale never changes.
type Scale []float64

// Seconds has ten buckets a decade from 10 µs to 8,000 s, which puts a quantile within about a tenth of the truth.
var Seconds = func() (bounds Scale) {
	for decade := -5; decade <= 3; decade++ {
		for _, hundredths := range []float64{100, 125, 150, 200, 250, 300, 400, 500, 600, 800} {
			bounds = append(bounds, hundredths*1e3/math.Pow10(5-decade))
		}
	}
	return bounds
}()

// Rows is the scale of batch sizes.
var Rows = Scale{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}

// Histogram counts observations by the buckets of a Scale.
type Histogram struct {
	Buckets map[int]int64 `json:"b,omitempty"`
	Count   int64         `json:"n"`
	Sum     float64       `json:"s"`
}

func (h *Histogram) observe(scale Scale, value float64) {
	bucket, _ := slices.BinarySearch(scale, value)
	h.Buckets = increase(h.Buckets, bucket, 1)
	h.Count++
	h.Sum += value
}

// add adds other, or with sign -1 takes it away.
func (h *Histogram) add(other Histogram, sign int64) {
	for bucket, count := range other.Buckets {
		h.Buckets = increase(h.Buckets, bucket, sign*count)
	}
	h.Count += sign * other.Count
	h.Sum += float64(sign) * other.Sum
}

// Mean is 0 without observations.
func (h Histogram) Mean() float64 {
	if h.Count <= 0 {
		return 0
	}
	return max(h.Sum, 0) / float64(h.Count)
}

// Quantile interpolates within a bucket. It is 0 without observations.
func (h Histogram) Quantile(scale Scale, q float64) float64 {
	rank := q * float64(h.Count)
	for _, bucket := range slices.Sorted(maps.Keys(h.Buckets)) {
		count := float64(h.Buckets[bucket])
		switch {
		case count <= 0 || rank > count:
			rank -= count
		case bucket >= len(scale):
			return scale[len(scale)-1]
		case bucket <= 0:
			return scale[0]
		default:
			return scale[bucket-1] + (scale[bucket]-scale[bucket-1])*rank/count
		}
	}
	return 0
}

// AtMost counts the observations up to a bound of the scale.
func (h Histogram) AtMost(scale Scale, bound float64) (count int64) {
	last, _ := slices.BinarySearch(scale, bound)
	for bucket, n := range h.Buckets {
		if bucket <= last {
			count += n
		}
	}
	return count
}

func increase[K comparable](counts map[K]int64, key K, by int64) map[K]int64 {
	if counts == nil {
		counts = map[K]int64{}
	}
	counts[key] += by
	return counts
}
