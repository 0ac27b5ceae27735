package jpegdec

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"image"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/simd"
)

// frame is the image that is being decoded.
type frame struct {
	size        image.Point
	progressive bool
	// buffered means that the frame comes in several scans, so that all coefficients are kept until its end.
	buffered bool
	// largest is the highest sampling of any component.
	largest    image.Point
	components []component
	// units counts the rectangles in which components are interleaved, T.81's MCUs.
	units image.Point
}

// component is one plane, such as luma.
type component struct {
	id      byte
	stepsID int
	// steps is the table that had this ID at the component's first scan.
	steps *[64]uint16
	// sampling is the blocks in a unit. blocks counts those that reach into the image.
	sampling, blocks image.Point

	// groups has the coefficients, with groupsAcross for each row of blocks. A buffered
	// frame keeps all of them, and another only those of the current row of units.
	groups       []simd.Group
	groupsAcross int
	// nonzero has, for each block of a progressive frame, a bit for each AC coefficient that is not 0.
	nonzero []uint64

	samples []uint8
}

func (d *decoder) readFrame(body []byte, progressive bool) error {
	const header, entry, largestSampling = 6, 3, 4
	errHeader := errors.New("its frame header is not valid")
	if d.components != nil || len(body) < header || len(body) != header+entry*int(body[5]) {
		return errHeader
	}
	depth, count := body[0], int(body[5])
	if depth != 8 || count != 1 && count != 3 && count != 4 {
		return fmt.Errorf("unsupported feature: %d components of %d bits", count, depth)
	}
	d.size = image.Pt(int(binary.BigEndian.Uint16(body[3:])), int(binary.BigEndian.Uint16(body[1:])))
	if d.size.X == 0 || d.size.Y == 0 {
		return errors.New("it has no pixels")
	}
	d.progressive, d.components = progressive, make([]component, count)
	for i := range d.components {
		fields := body[header+entry*i:]
		c := component{id: fields[0], sampling: image.Pt(nibbles(fields[1])), stepsID: int(fields[2])}
		if !c.sampling.In(image.Rect(1, 1, largestSampling+1, largestSampling+1)) || c.stepsID >= len(d.steps) {
			return errHeader
		}
		if count == 1 {
			c.sampling = image.Pt(1, 1) // nothing is interleaved with it
		}
		d.components[i], d.largest = c, image.Pt(max(d.largest.X, c.sampling.X), max(d.largest.Y, c.sampling.Y))
	}
	for _, c := range d.components {
		if d.largest.X%c.sampling.X != 0 || d.largest.Y%c.sampling.Y != 0 {
			return errors.New("unsupported feature: a sample that covers a fraction of a pixel")
		}
	}
	return nil
}

func (f *frame) allocate() {
	size, unit := f.size, f.largest.Mul(8)
	f.units = image.Pt(ceilDiv(size.X, unit.X), ceilDiv(size.Y, unit.Y))
	for i := range f.components {
		c := &f.components[i]
		c.blocks = image.Pt(ceilDiv(size.X*c.sampling.X, unit.X), ceilDiv(size.Y*c.sampling.Y, unit.Y))
		c.groupsAcross = ceilDiv(f.units.X*c.sampling.X, simd.GroupBlocks)
		kept := c.sampling.Y
		if f.buffered {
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
func (c *component) transform(y, kept int) {
	if y < c.blocks.Y {
		simd.InverseDCT(c.samples[8*y*c.stride():], c.stride(), c.groups[kept*c.groupsAcross:][:c.groupsAcross], c.steps)
	}
}

// flushRow makes the samples of row y of the units in a frame that is not buffered.
func (d *decoder) flushRow(y int) {
	for i := range d.components {
		c := &d.components[i]
		for kept := range c.sampling.Y {
			c.transform(y*c.sampling.Y+kept, kept)
		}
		clear(c.groups)
	}
}

// finish returns the image. What no scan has brought counts as 0, which is a middle grey.
func (d *decoder) finish(ctx context.Context) (Image, error) {
	if d.scans == 0 {
		return Image{}, errors.New("it ends before its first scan")
	}
	m := Image{Size: d.size, Colors: d.colors()}
	for i := range d.components {
		c := &d.components[i]
		if c.steps == nil {
			c.steps = new([64]uint16)
		}
		for y := 0; d.buffered && y < c.blocks.Y && ctx.Err() == nil; y++ {
			c.transform(y, y)
		}
		m.Planes = append(m.Planes, Plane{c.samples, c.stride(), image.Pt(d.largest.X/c.sampling.X, d.largest.Y/c.sampling.Y)})
	}
	return m, ctx.Err()
}

// colors goes by libjpeg's rules, since T.81 leaves colours to other standards.
func (d *decoder) colors() Colors {
	switch c := d.components; {
	case len(c) == 1:
		return Gray
	case len(c) == 4 && d.adobe && d.transform != 0:
		return YCCK
	case len(c) == 4:
		return CMYK
	case !d.jfif && d.adobe && d.transform == 0, !d.jfif && !d.adobe && c[0].id == 'R' && c[1].id == 'G' && c[2].id == 'B':
		return RGB
	default:
		return YCbCr
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
