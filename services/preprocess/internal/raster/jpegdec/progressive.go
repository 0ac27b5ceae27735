package jpegdec

import "math/bits"

// advance adds to a block of a progressive frame what this scan has for it.
func (s *scan) advance(r *bitReader, p *part, x, y int) {
	b := p.block(x, y)
	switch {
	case s.first == 0 && s.refines:
		*b.at(0) |= int16(r.read(1)) << s.shift
	case s.first == 0:
		p.readDC(r, b, s.shift)
	case s.refines:
		s.refineAC(r, p.ac, b, &p.nonzero[y*p.blocks.X+x])
	default:
		s.beginAC(r, p.ac, b, &p.nonzero[y*p.blocks.X+x])
	}
}

// beginAC reads the high bits of coefficients.
func (s *scan) beginAC(r *bitReader, table *huffman, b block, nonzero *uint64) {
	if s.emptyBlocks > 0 {
		s.emptyBlocks--
		return
	}
	for k := s.first; k <= s.last; k++ {
		next := window(r.data, r.at)
		c := table.find(next)
		r.at += uint(c.total)
		if c.size == 0 && c.run != sixteenZeros {
			s.emptyBlocks = readEmptyBlocks(r, c) - 1
			return
		}
		k += uint(c.run)
		if c.size != 0 {
			*b.at(min(k, 63)) = c.number(next) << (s.shift % 16)
			*nonzero |= 1 << min(k, 63)
		}
	}
}

// refineAC reads one more bit of coefficients. Codes place those that are no longer 0, and
// their runs count only zeros. Each other coefficient that a run passes has one plain bit.
func (s *scan) refineAC(r *bitReader, table *huffman, b block, nonzero *uint64) {
	// ahead has a bit for each coefficient that has not been passed.
	ahead := ^uint64(0) >> (63 - s.last) &^ (1<<s.first - 1)
	for s.emptyBlocks == 0 && ahead != 0 {
		next := window(r.data, r.at)
		c := table.find(next)
		if c.size > 1 { // Only damage gives that, and libjpeg reads one bit all the same.
			c.size, c.total = 1, c.length+1
		}
		r.at += uint(c.total)
		if c.size == 0 && c.run != sixteenZeros {
			s.emptyBlocks = readEmptyBlocks(r, c)
			break
		}
		zeros := ahead &^ *nonzero
		for range c.run {
			zeros &= zeros - 1
		}
		if zeros == 0 { // Only damage gives a run past the end, and libjpeg puts the coefficient there.
			s.correct(r, b, ahead&*nonzero)
			if k := min(s.last+1, 63); c.size != 0 {
				*b.at(k), *nonzero = c.number(next)<<(s.shift%16), *nonzero|1<<k
			}
			return
		}
		k := uint(bits.TrailingZeros64(zeros))
		passed := ahead & (zeros ^ (zeros - 1))
		s.correct(r, b, passed&*nonzero)
		*b.at(k) = c.number(next) << (s.shift % 16)
		*nonzero |= uint64(c.size) << (k % 64)
		ahead &^= passed
	}
	if s.emptyBlocks > 0 {
		s.emptyBlocks--
		s.correct(r, b, ahead&*nonzero)
	}
}

// correct adds a bit to the magnitude of each coefficient in a set.
func (s *scan) correct(r *bitReader, b block, set uint64) {
	data, at, shift := r.data, r.at, s.shift%16
	for ; set != 0; set &= set - 1 {
		coefficient := b.at(uint(bits.TrailingZeros64(set)))
		sign := *coefficient>>15 | 1
		*coefficient += sign * int16(data[at/8]<<(at%8)>>7) << shift
		at++
	}
	r.at = at
}

// readEmptyBlocks returns how many blocks a code of size 0 ends, the current one included.
func readEmptyBlocks(r *bitReader, c code) int { return 1<<c.run + int(r.read(uint(c.run))) }
