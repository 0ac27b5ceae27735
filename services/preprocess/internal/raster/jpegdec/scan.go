package jpegdec

import (
	"context"
	"image"
)

// scan is one pass over the image. Only a progressive frame has more than one.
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
		ok = count == len(d.components) && s.first == 0 && s.last == 63 && end[2] == 0
	case s.first == 0:
		ok = s.last == 0
	default:
		ok = count == 1 && s.first <= s.last && s.last <= 63
	}
	if !ok || shift > largestShift || s.refines && before != shift+1 {
		return s, false
	}
	// The entries must be in the order of the frame's.
	entries := body[1 : len(body)-trailer]
	for i := range d.components {
		if c := &d.components[i]; len(entries) > 0 && entries[0] == c.id {
			if !d.addPart(&s, c, entries[1]) {
				return s, false
			}
			entries = entries[entry:]
		}
	}
	return s, len(entries) == 0
}

// addPart checks that the scan has its tables, and goes on where earlier scans stopped.
// No bit can so be sent twice, which bounds the number of scans.
func (d *decoder) addPart(s *scan, c *component, tables byte) bool {
	dc, ac := nibbles(tables)
	if dc >= len(d.dc) || ac >= len(d.ac) || d.steps[c.stepsID] == nil {
		return false
	}
	p := part{component: c, dc: d.dc[dc], ac: d.ac[ac], perUnit: c.sampling}
	if p.dc == nil && s.first == 0 && !s.refines || p.ac == nil && s.last > 0 {
		return false
	}
	expected := 0
	if s.refines {
		expected = int(s.shift) + 2
	}
	for k := s.first; k <= s.last; k++ {
		if c.lowestBit[k] != expected {
			return false
		}
		c.lowestBit[k] = int(s.shift) + 1
	}
	s.parts = append(s.parts, p)
	return true
}

func (d *decoder) readScan(ctx context.Context, s *scan) bool {
	units := d.units
	if len(s.parts) == 1 {
		units, s.parts[0].perUnit = s.parts[0].blocks, image.Pt(1, 1)
	}
	d.rest = d.bits.load(d.rest)
	sinceRestart, restarts := 0, 0
	for y := range units.Y {
		if ctx.Err() != nil {
			return false
		}
		for x := range units.X {
			if sinceRestart == d.interval && d.interval > 0 {
				if !d.restart(s, restarts) {
					return false
				}
				sinceRestart, restarts = 0, restarts+1
			}
			if !d.readUnit(s, x, y) {
				return false
			}
			sinceRestart++
		}
		if !d.progressive {
			d.flushRow(y)
		}
	}
	return true
}

// restart reads a restart marker, after which the coding begins anew.
func (d *decoder) restart(s *scan, index int) bool {
	if d.marker() != firstRestart+byte(index%8) {
		return false
	}
	d.rest, s.emptyBlocks = d.bits.load(d.rest), 0
	for i := range s.parts {
		s.parts[i].previousDC = 0
	}
	return true
}

func (d *decoder) readUnit(s *scan, unitX, unitY int) bool {
	for i := range s.parts {
		p := &s.parts[i]
		for down := range p.perUnit.Y {
			for across := range p.perUnit.X {
				var ok bool
				if x := unitX*p.perUnit.X + across; d.progressive {
					ok = s.advance(&d.bits, p, x, unitY*p.perUnit.Y+down)
				} else {
					b := p.block(x, down)
					ok = p.readDC(&d.bits, b, 0) && p.readAC(&d.bits, b)
				}
				if !ok || d.bits.at > d.bits.end {
					return false
				}
			}
		}
	}
	return true
}

func (p *part) readDC(r *bitReader, b block, shift uint) bool {
	bits := window(r.data, r.at)
	c := p.dc.find(bits)
	r.at += uint(c.total)
	p.previousDC += c.number(bits)
	*b.at(0) = p.previousDC << shift
	return c.length != 0 && c.run == 0
}

// sixteenZeros is the run of the one code of size 0 that does not end a block.
const sixteenZeros = 15

// readAC reads the rest of a block that is not progressive. Most of the time goes here.
func (p *part) readAC(r *bitReader, b block) bool {
	data, at, table := r.data, r.at, p.ac
	k := uint(1)
	for ; k < 64; k++ {
		bits := window(data, at)
		c := table.find(bits)
		at += uint(c.total)
		if c.size == 0 && c.run != sixteenZeros {
			r.at = at
			return c.length != 0 && c.run == 0
		}
		k += uint(c.run)
		*b.at(k) = c.number(bits)
	}
	r.at = at
	return k == 64
}
