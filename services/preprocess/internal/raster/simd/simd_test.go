package simd

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"
)

// everything runs each function that has two versions on seeded noise, and returns what they wrote.
func everything() (results [][]uint8) {
	const width = 8 * GroupBlocks
	random := rand.New(rand.NewPCG(1, 2))
	noise := func(size int) []uint8 {
		samples := make([]uint8, size)
		for i := range samples {
			samples[i] = uint8(random.Uint32())
		}
		return samples
	}
	result := func(size int) []uint8 {
		results = append(results, make([]uint8, size))
		return results[len(results)-1]
	}
	var steps [64]uint16
	groups := make([]Group, 1)
	for k := range steps {
		steps[k] = uint16(1 + random.IntN(4))
		for b := range GroupBlocks {
			groups[0][k][b] = int16(random.IntN(64) - 32)
		}
	}
	InverseDCT(result(8*width), width, groups, &steps)
	Interpolate(result(2*width-1), noise(width), noise(width), 8, 7)
	Matrix{Luma: 1 << 16, RedCr: 91881, GreenCb: -22554, GreenCr: -46802, BlueCb: 116130}.
		ToRGB(result(width), result(width), result(width), noise(width), noise(width), noise(width))
	MixRows(result(45), noise(3*45), 45, []Tap{{First: 1, Count: 2}}, []int32{5 << (WeightBits - 2), -1 << (WeightBits - 2)})
	return results
}

func TestProcessorsWithoutAVX2GetTheSame(t *testing.T) {
	want := everything()
	defer func(had bool) { cpu.X86.HasAVX2 = had }(cpu.X86.HasAVX2)
	cpu.X86.HasAVX2 = false
	require.Equal(t, want, everything())
}

func TestShortSlicesNeverReachC(t *testing.T) {
	samples := func(size int) []uint8 { return make([]uint8, size) }
	for name, call := range map[string]func(){
		"transform":   func() { InverseDCT(samples(64*GroupBlocks-1), 8*GroupBlocks, make([]Group, 1), new([64]uint16)) },
		"interpolate": func() { Interpolate(samples(8), samples(4), samples(3), 0, 0) },
		"colour":      func() { Matrix{}.ToRGB(samples(4), samples(4), samples(3), samples(4), samples(4), samples(4)) },
		"rows":        func() { MixRows(samples(4), samples(7), 4, []Tap{{Count: 2}}, make([]int32, 2)) },
		"weights":     func() { MixRows(samples(4), samples(8), 4, []Tap{{Count: 2}}, make([]int32, 1)) },
		"tap":         func() { MixRows(samples(4), samples(8), 4, []Tap{{First: -1, Count: 2}}, make([]int32, 2)) },
		"transpose":   func() { Transpose(samples(5), 2, samples(6), 3, 3, 2) },
	} {
		require.Panics(t, call, name)
	}
}
