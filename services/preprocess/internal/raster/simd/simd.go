// Package simd has the arithmetic that runs once for every sample of an image. It is
// written in C because C compilers use vector instructions and Go's does not.
//
// The C code parses nothing, allocates nothing, and never takes an address from a sample
// or a coefficient. Each function here checks the bounds first, and panics if a slice is
// too short. Outputs must not overlap inputs.
package simd

// #cgo CFLAGS: -O3
// #include "simd.h"
import "C"

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	// GroupBlocks is the number of blocks in a Group.
	GroupBlocks = C.GROUP_BLOCKS
	// WeightBits is the number of fraction bits in the weights of MixRows. It is
	// Pillow's, and leaves room in an int32 for a sample and for a filter's overshoot.
	WeightBits = C.WEIGHT_BITS
)

// Group is JPEG blocks that lie side by side, indexed by coefficient in zigzag order and
// then by block. A vector so holds the same coefficient of several blocks.
type Group [64][GroupBlocks]int16

// InverseDCT multiplies a row of blocks by their quantisation steps, which are in zigzag
// order, and writes the 8 rows of samples that they stand for. It rounds as libjpeg does.
func InverseDCT(dst []uint8, stride int, groups []Group, steps *[64]uint16) {
	C.inverse_dct(avx2(), rows(dst, stride, 8*GroupBlocks*len(groups), 8), C.size_t(stride),
		(*C.int16_t)(&groups[0][0][0]), C.size_t(len(groups)), (*C.uint16_t)(&steps[0]))
}

// Interpolate doubles the width of the row that is three parts near and one part far.
// Each output is three parts of its sample and one of the neighbour on its side. Before
// those sixteenths are rounded down, even is added in even columns and odd in the others.
// dst may lack its last column.
func Interpolate(dst, near, far []uint8, even, odd uint8) {
	last := len(near) - 1
	edge := func(x int, rounding uint8) uint8 {
		return uint8((12*int(near[x]) + 4*int(far[x]) + int(rounding)) >> 4)
	}
	dst[0] = edge(0, even)
	if last > 0 {
		C.interpolate(avx2(), row(dst[1:], 2*last), row(near, last+1), row(far, last+1), C.size_t(last), C.uint8_t(even), C.uint8_t(odd))
	}
	if len(dst) > 2*last+1 {
		dst[2*last+1] = edge(last, odd)
	}
}

// Matrix turns YCbCr into RGB.
type Matrix struct {
	// Black is taken from luma first.
	Black int32
	// The factors are in 16.16 fixed point.
	Luma, RedCr, GreenCb, GreenCr, BlueCb int32
}

// ToRGB converts as many pixels as luma has.
func (m Matrix) ToRGB(red, green, blue, luma, cb, cr []uint8) {
	n := len(luma)
	C.to_rgb(avx2(), row(red, n), row(green, n), row(blue, n), row(luma, n), row(cb, n), row(cr, n), C.size_t(n), C.color_matrix{
		black: C.int32_t(m.Black), luma: C.int32_t(m.Luma), red_cr: C.int32_t(m.RedCr),
		green_cb: C.int32_t(m.GreenCb), green_cr: C.int32_t(m.GreenCr), blue_cb: C.int32_t(m.BlueCb),
	})
}

// Tap is a run of source rows that are mixed into one.
type Tap struct{ First, Count int32 }

// MixRows writes one row for each tap: the weighted sum of its rows in src. Rows are
// width long, and weights has those of one tap after those of the other.
func MixRows(dst, src []uint8, width int, taps []Tap, weights []int32) {
	height, used := 0, 0
	for _, t := range taps {
		if t.First < 0 || t.Count < 0 {
			panic("simd: a tap is negative")
		}
		height, used = max(height, int(t.First)+int(t.Count)), used+int(t.Count)
	}
	if used > len(weights) {
		panic("simd: too few weights")
	}
	C.mix_rows(avx2(), rows(dst, width, width, len(taps)), rows(src, width, width, height), C.size_t(width),
		(*C.int32_t)(unsafe.Pointer(unsafe.SliceData(taps))), C.size_t(len(taps)), (*C.int32_t)(unsafe.SliceData(weights)))
}

// Transpose writes the columns of src, which is width by height, as the rows of dst.
func Transpose(dst []uint8, dstStride int, src []uint8, srcStride, width, height int) {
	C.transpose(rows(dst, dstStride, height, width), C.size_t(dstStride),
		rows(src, srcStride, width, height), C.size_t(srcStride), C.size_t(width), C.size_t(height))
}

// rows returns the address of samples, having checked that it holds such a rectangle.
func rows(samples []uint8, stride, width, height int) *C.uint8_t {
	if height < 1 || stride < width || width < 1 || width > len(samples) || height-1 > (len(samples)-width)/stride {
		panic("simd: a rectangle is empty or out of bounds")
	}
	return row(samples, width)
}

func row(samples []uint8, width int) *C.uint8_t {
	_ = samples[width-1]
	return (*C.uint8_t)(&samples[0])
}

func avx2() C.bool { return C.bool(cpu.X86.HasAVX2) }
