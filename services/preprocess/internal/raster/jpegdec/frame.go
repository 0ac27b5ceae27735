package jpegdec

import (
	"context"
	"encoding/binary"
	"image"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/simd"
)

// frame is the image that is being decoded.
type frame struct {
	progressive bool
	components  []component
	// units counts the rectangles in which components are interleaved, T.81's MCUs.
	units image.Point
}

// component is luma, or one of the two chromas.
type component struct {
	id      byte
	stepsID int
	// sampling is the blocks in a unit. blocks counts those that reach into the image.
	sampling, blocks image.Point

	// groups has the coefficients, with groupsAcross for each row of blocks. A progressive
	// frame keeps all of them, and another only those of the current row of units.
	groups       []simd.Group
	groupsAcross int
	// nonzero has, for each block of a progressive frame, a bit for each AC coefficient that is not 0.
	nonzero []uint64
	// lowestBit is 1 more than the lowest bit read of each coefficient, or 0 before its first scan.
	lowestBit [64]int

	samples []uint8
}

func (d *decoder) readFrame(body []byte, progressive bool) bool {
	const header, entry = 6, 3
	if d.components != nil || len(body) < header {
		return false
	}
	depth, count := body[0], int(body[5])
	size := image.Pt(int(binary.BigEndian.Uint16(body[3:])), int(binary.BigEndian.Uint16(body[1:])))
	if depth != 8 || size != d.size || size.X == 0 || size.Y == 0 || count != 1 && count != 3 || len(body) != header+entry*count {
		return false
	}
	d.progressive, d.components = progressive, make([]component, count)
	for i := range d.components {
		fields := body[header+entry*i:]
		c := component{id: fields[0], sampling: image.Pt(nibbles(fields[1])), stepsID: int(fields[2])}
		largest := 1
		if i == 0 {
			largest = 2
		}
		if !c.sampling.In(image.Rect(1, 1, largest+1, largest+1)) || c.stepsID >= len(d.steps) {
			return false
		}
		d.components[i] = c
	}
	if count == 1 {
		d.components[0].sampling = image.Pt(1, 1) // nothing is interleaved with it
	} else if d.components[0].id == 'R' {
		return false
	}
	d.allocate(size)
	return true
}

func (f *frame) allocate(size image.Point) {
	unit := f.components[0].sampling.Mul(8)
	f.units = image.Pt(ceilDiv(size.X, unit.X), ceilDiv(size.Y, unit.Y))
	for i := range f.components {
		c := &f.components[i]
		c.blocks = image.Pt(ceilDiv(size.X*c.sampling.X, unit.X), ceilDiv(size.Y*c.sampling.Y, unit.Y))
		c.groupsAcross = ceilDiv(f.units.X*c.sampling.X, simd.GroupBlocks)
		kept := c.sampling.Y
		if f.progressive {
			kept *= f.units.Y
			c.nonzero = make([]uint64, c.blocks.X*c.blocks.Y)
		}
		c.groups = make([]simd.Group, kept*c.groupsAcross)
		c.samples = make([]uint8, 8*c.blocks.Y*c.stride())
	}
}

func (c *component) stride() int { return 8 * simd.GroupBlocks * c.groupsAcross }

// block is a view of the 64 coefficients of one block.
type block struct {
	group *simd.Group
	lane  uint
}

// at takes an index in zigzag order. The remainders change nothing, but spare the bounds checks.
func (b block) at(k uint) *int16 { return &b.group[k%64][b.lane%simd.GroupBlocks] }

// block takes a position among the blocks that are kept.
func (c *component) block(x, y int) block {
	return block{&c.groups[y*c.groupsAcross+int(uint(x)/simd.GroupBlocks)], uint(x) % simd.GroupBlocks}
}

// transform makes the samples of row y of the blocks, whose coefficients are kept in the given row.
func (d *decoder) transform(c *component, y, kept int) {
	if y < c.blocks.Y {
		simd.InverseDCT(c.samples[8*y*c.stride():], c.stride(), c.groups[kept*c.groupsAcross:][:c.groupsAcross], d.steps[c.stepsID])
	}
}

// flushRow makes the samples of row y of the units in a frame that is not progressive.
func (d *decoder) flushRow(y int) {
	for i := range d.components {
		c := &d.components[i]
		for kept := range c.sampling.Y {
			d.transform(c, y*c.sampling.Y+kept, kept)
		}
		clear(c.groups)
	}
}

// finish returns the image, if the scans have brought all of it.
func (d *decoder) finish(ctx context.Context) (image.Image, bool) {
	for i := range d.components {
		c := &d.components[i]
		for _, bit := range c.lowestBit {
			if bit != 1 {
				return nil, false
			}
		}
		for y := 0; d.progressive && y < c.blocks.Y && ctx.Err() == nil; y++ {
			d.transform(c, y, y)
		}
	}
	if d.components == nil || ctx.Err() != nil {
		return nil, false
	}
	luma, bounds := &d.components[0], image.Rectangle{Max: d.size}
	if len(d.components) == 1 {
		return &image.Gray{Pix: luma.samples, Stride: luma.stride(), Rect: bounds}, true
	}
	cb, cr := &d.components[1], &d.components[2]
	ratios := [2][2]image.YCbCrSubsampleRatio{
		{image.YCbCrSubsampleRatio444, image.YCbCrSubsampleRatio422},
		{image.YCbCrSubsampleRatio440, image.YCbCrSubsampleRatio420},
	}
	return &image.YCbCr{
		Y: luma.samples, Cb: cb.samples, Cr: cr.samples, YStride: luma.stride(), CStride: cb.stride(),
		SubsampleRatio: ratios[luma.sampling.Y-1][luma.sampling.X-1], Rect: bounds,
	}, true
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
