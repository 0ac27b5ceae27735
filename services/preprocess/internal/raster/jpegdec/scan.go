package jpegdec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"io"
	"slices"
)

// scan is one pass over the image. Only a buffered frame has more than one.
type scan struct {
	parts []part
	// It brings the coefficients from first to last, without their lowest shift bits.
	first, last, shift uint
	// refines is set if it adds one bit to coefficients that earlier scans have begun.
	refines bool
	// emptyBlocks counts the coming blocks that gain no new coefficient.
	emptyBlocks int
}

// part is a component in a scan.
type part struct {
	*component
	dc, ac *huffman
	// perUnit is the blocks in a unit of this scan.
	perUnit image.Point
	// previousDC is what the next DC coefficient is coded against.
	previousDC int16
}

func (d *decoder) readScanHeader(body []byte) (s scan, ok bool) {
	const entry, trailer, largestShift = 2, 3, 13
	if len(body) == 0 || body[0] == 0 || len(body) != 1+entry*int(body[0])+trailer {
		return s, false
	}
	count, end := int(body[0]), body[len(body)-trailer:]
	before, shift := nibbles(end[2])
	s = scan{first: uint(end[0]), last: uint(end[1]), shift: uint(shift), refines: before != 0}
	switch {
	case !d.progressive:
		s, ok = scan{last: 63}, true // Some encoders leave zeros in these fields.
	case s.first == 0:
		ok = s.last == 0
	default:
		ok = count == 1 && s.first <= s.last && s.last <= 63
	}
	if !ok || s.shift > largestShift || s.refines && before != shift+1 {
		return s, false
	}
	for fields := range slices.Chunk(body[1:len(body)-trailer], entry) {
		added := d.addPart(&s, fields[0], fields[1])
		if !added {
			return s, false
		}
	}
	return s, true
}

// addPart takes the first component with this ID that the scan does not have yet, since some encoders give all the same.
func (d *decoder) addPart(s *scan, id, tables byte) bool {
	dc, ac := nibbles(tables)
	for i := range d.components {
		c := &d.components[i]
		if c.id != id || slices.ContainsFunc(s.parts, func(p part) bool { return p.component == c }) {
			continue
		}
		c.steps = cmp.Or(c.steps, d.steps[c.stepsID])
		p := part{component: c, perUnit: c.sampling}
		if dc < len(d.dc) {
			p.dc = cmp.Or(d.dc[dc], standardTables().dc[dc])
		}
		if ac < len(d.ac) {
			p.ac = cmp.Or(d.ac[ac], standardTables().ac[ac])
		}
		s.parts = append(s.parts, p)
		return c.steps != nil && (p.dc != nil || s.first > 0 || s.refines) && (p.ac != nil || s.last == 0)
	}
	return false
}

func (d *decoder) readScan(ctx context.Context, header []byte) error {
	s, ok := d.readScanHeader(header)
	if !ok {
		return errors.New("the header of a scan is not valid, or names a table that the file lacks")
	}
	if d.scans == 0 {
		d.buffered = d.progressive || len(s.parts) < len(d.components)
		d.allocate()
	}
	d.scans++
	if d.scans > maxScans {
		return fmt.Errorf("it has more than %d scans", maxScans)
	}
	units := d.units
	if len(s.parts) == 1 {
		units, s.parts[0].perUnit = s.parts[0].blocks, image.Pt(1, 1)
	}
	d.rest = d.bits.load(d.rest)
	sinceRestart, restarts := 0, 0
	for y := 0; y < units.Y && ctx.Err() == nil; y++ {
		for x := range units.X {
			if sinceRestart == d.interval && d.interval > 0 {
				d.restart(&s, restarts)
				sinceRestart, restarts = 0, restarts+1
			}
			if !d.bits.exhausted {
				d.readUnit(&s, x, y)
			}
			sinceRestart++
		}
		// Data that a marker ends early is damage, which libjpeg fills in. Data that the file's end does is a file cut short.
		if d.bits.exhausted && d.peekMarker() == 0 {
			return io.ErrUnexpectedEOF
		}
		if !d.buffered {
			d.flushRow(y)
		}
	}
	return ctx.Err()
}

// restart reads a restart marker, after which the coding begins anew.
//
// Markers are numbered from 0 to 7, and another than the one due shows that data was lost or added. libjpeg then
// searches on if it is one of the last two, and leaves intervals empty if it is one of the next two or of another kind.
func (d *decoder) restart(s *scan, index int) {
	s.emptyBlocks = 0
	for i := range s.parts {
		s.parts[i].previousDC = 0
	}
	for {
		marker := d.peekMarker()
		ahead := (int(marker) - firstRestart - index) & 7
		switch {
		case marker != 0 && marker < baselineFrame, isRestart(marker) && ahead >= 6:
			d.rest = d.rest[2:]
		case !isRestart(marker) || ahead == 1 || ahead == 2:
			d.bits.at = d.bits.end
			return
		default:
			d.rest = d.bits.load(d.rest[2:])
			return
		}
	}
}

func (d *decoder) readUnit(s *scan, unitX, unitY int) {
	if !d.buffered {
		unitY = 0
	}
	for i := range s.parts {
		p := &s.parts[i]
		for down := range p.perUnit.Y {
			for across := range p.perUnit.X {
				if x, y := unitX*p.perUnit.X+across, unitY*p.perUnit.Y+down; d.progressive {
					s.advance(&d.bits, p, x, y)
				} else {
					b := p.block(x, y)
					p.readDC(&d.bits, b, 0)
					p.readAC(&d.bits, b)
				}
				if d.bits.at > d.bits.end {
					d.bits.at, d.bits.exhausted = d.bits.end, true
				}
			}
		}
	}
}

func (p *part) readDC(r *bitReader, b block, shift uint) {
	bits := window(r.data, r.at)
	c := p.dc.find(bits)
	r.at += uint(c.total)
	p.previousDC += c.number(bits)
	*b.at(0) = p.previousDC << shift
}

// sixteenZeros is the run of the one code of size 0 that does not end a block.
const sixteenZeros = 15

// readAC reads the rest of a block that is not progressive. Most of the time goes here.
func (p *part) readAC(r *bitReader, b block) {
	data, at, table := r.data, r.at, p.ac
	for k := uint(1); k < 64; k++ {
		bits := window(data, at)
		c := table.find(bits)
		at += uint(c.total)
		if c.size == 0 && c.run != sixteenZeros {
			break
		}
		k += uint(c.run)
		*b.at(min(k, 63)) = c.number(bits)
	}
	r.at = at
}
