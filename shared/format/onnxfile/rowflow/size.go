package rowflow

import (
	"math"
	"slices"
)

// maxSymbols bounds a product. A longer one becomes one new symbol.
const maxSymbols = 32

// symbol is a number that is unknown, but does not depend on the rows or on how many
// there are. Symbols are told apart by address, which a type of no size would not give.
type symbol struct{ _ byte }

// size is a dimension or an element, as the product factor × symbols × (number of rows)^rows.
type size struct {
	factor  int64
	symbols []*symbol
	rows    int
	// opaque means that the symbols may be negative or fractions. Otherwise they are sizes.
	opaque bool
	// outer places the rows inside a dimension that holds more than them: [L, rows] flattened to
	// one dimension has outer L, and [rows, L] has outer 1, for which nil stands.
	outer *size
}

func number(n int64) size { return size{factor: n} }
func rowCount() size      { return size{factor: 1, rows: 1} }
func unknown() size       { return size{factor: 1, symbols: []*symbol{{}}} }
func opaque() size        { return size{factor: 1, symbols: []*symbol{{}}, opaque: true} }

// declared is a dimension of a signature, where -1 is any size.
func declared(dim int64) size {
	if dim < 0 {
		return unknown()
	}
	return number(dim)
}

func (s size) known() bool     { return len(s.symbols) == 0 && s.rows == 0 }
func (s size) is(n int64) bool { return s.known() && s.factor == n }
func (s size) hasRows() bool   { return s.rows > 0 }
func (s size) natural() bool   { return !s.opaque && s.factor >= 0 }

func (s size) before() size {
	if s.outer == nil {
		return number(1)
	}
	return *s.outer
}

func (s size) withOuter(outer size) size {
	s.outer = &outer
	if outer.is(1) {
		s.outer = nil
	}
	return s
}

func (s size) times(t size) size {
	if s.is(0) || t.is(0) {
		return number(0)
	}
	p := size{factor: s.factor * t.factor, symbols: slices.Concat(s.symbols, t.symbols), rows: s.rows + t.rows, opaque: s.opaque || t.opaque}
	require(p.rows <= 2, countsRows)
	if len(p.symbols) > maxSymbols || math.Abs(float64(s.factor)*float64(t.factor)) > math.MaxInt64/2 {
		return size{factor: 1, symbols: []*symbol{{}}, rows: p.rows, opaque: !s.natural() || !t.natural()}
	}
	return p
}

func product(sizes []size) size {
	p := number(1)
	for _, s := range sizes {
		p = p.times(s)
	}
	return p
}

// over divides, and reports whether that is exact whatever the symbols stand for.
func (s size) over(t size) (size, bool) {
	if t.factor == 0 || s.factor%t.factor != 0 || s.rows < t.rows {
		return size{}, false
	}
	rest := slices.Clone(s.symbols)
	for _, divisor := range t.symbols {
		i := slices.Index(rest, divisor)
		if i < 0 {
			return size{}, false
		}
		rest = slices.Delete(rest, i, i+1)
	}
	return size{factor: s.factor / t.factor, symbols: rest, rows: s.rows - t.rows, opaque: s.opaque && len(rest) > 0}, true
}

func (s size) equals(t size) bool {
	quotient, exact := s.over(t)
	return exact && quotient.is(1) || s.is(0) && t.is(0)
}

func (s size) plus(t size) size {
	switch {
	case s.is(0):
		return t
	case t.is(0):
		return s
	case s.known() && t.known() && math.Abs(float64(s.factor)+float64(t.factor)) < math.MaxInt64/2:
		return number(s.factor + t.factor)
	}
	require(!s.hasRows() && !t.hasRows(), countsRows)
	if s.natural() && t.natural() {
		return unknown()
	}
	return opaque()
}

// dimension is the size of a dimension that an operator makes from the element s.
func (s size) dimension() size {
	if s.natural() {
		return s
	}
	require(!s.hasRows(), countsRows)
	return unknown()
}

// agreed is the size of two dimensions that must be equal for the run to succeed.
func agreed(a, b size) size {
	require(a.rows == b.rows && a.before().equals(b.before()), mixes)
	if len(b.symbols) < len(a.symbols) {
		return b
	}
	return a
}

// broadcast is the size of two dimensions that must be equal unless one is 1.
func broadcast(a, b size) size {
	switch {
	case a.is(1):
		return b
	case b.is(1):
		return a
	case a.hasRows() || b.hasRows() || a.known() || b.known():
		return agreed(a, b)
	}
	// The result is one of the two, and a multiple of both. Keeping that lets a later Reshape divide by them.
	if _, exact := a.over(b); exact {
		return a
	}
	if _, exact := b.over(a); exact {
		return b
	}
	return a.times(unknown())
}

func broadcastShapes(a, b []size) []size {
	ones := func(n int) []size { return slices.Repeat([]size{number(1)}, max(n, 0)) }
	a, b = slices.Concat(ones(len(b)-len(a)), a), slices.Concat(ones(len(a)-len(b)), b)
	for i := range a {
		a[i] = broadcast(a[i], b[i])
	}
	return a
}
