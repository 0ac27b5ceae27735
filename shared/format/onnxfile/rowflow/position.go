package rowflow

import "slices"

// position describes indexes by which each row picks from itself, as in PyTorch's x[arange(rows), i].
// That is exported as a Gather at row × stride + offset in the flattened x, or as a GatherND at pairs (row, i).
type position struct {
	stride size
	// offset is what has been added, if anything.
	offset *value
	// leads marks the pairs: along the last dimension, the position comes first and plain data follows.
	leads bool
}

func (p *position) bare() bool { return p != nil && p.offset == nil && !p.leads }

func rangeNode(c *call) []value {
	start, limit, step := c.sizes(0)[0], c.sizes(1)[0], c.sizes(2)[0]
	if !start.is(0) || !step.is(1) || !limit.natural() {
		require(!start.hasRows() && !limit.hasRows() && !step.hasRows(), countsRows)
		return shaped([]size{unknown()})
	}
	v := value{shape: []size{limit.withOuter(number(1))}, whole: c.inputs[0].whole}
	if limit.hasRows() {
		require(limit.equals(rowCount()), countsRows)
		v.position = &position{stride: number(1)}
		return one(v)
	}
	v.below, v.elements = &limit, build(v.shape, func(index []int) size { return number(int64(index[0])) })
	return one(v)
}

// indexArithmetic follows the steps to row × stride + offset.
func indexArithmetic(c *call) (value, bool) {
	for i := range 2 {
		v, other := c.inputs[i], c.inputs[1-i]
		operand, isScalar := other.scalar()
		switch op := c.Operator.Name; {
		case op == "Add" && isScalar && operand.is(0) && v.below != nil && v.elements == nil:
		case op == "Mul" && isScalar && v.position.bare():
			v.position = &position{stride: v.position.stride.times(operand)}
		case op == "Add" && other.below != nil && v.position.bare():
			v.position = &position{stride: v.position.stride, offset: &other}
		default:
			continue
		}
		v.shape = broadcastShapes(c.moved(i).shape, c.data(1-i).shape)
		return v, true
	}
	return value{}, false
}

// maximum lets positions through, since PyTorch finds the common shape of several indexes as the shape of their Max.
// The result has a stride that matches no dimension, so its shape is all that can be used.
func maximum(c *call) []value {
	if !slices.ContainsFunc(c.inputs, func(v value) bool { return v.position != nil }) {
		return elementwise(c)
	}
	v := value{position: &position{stride: opaque()}}
	for i := range c.inputs {
		v.shape = broadcastShapes(v.shape, c.moved(i).shape)
	}
	return one(v)
}

// staysInRow reports whether the indexes, used along dim, pick from their own row.
func (p *position) staysInRow(dim size) bool {
	if p.leads || dim.outer != nil || !dim.equals(rowCount().times(p.stride)) {
		return false
	}
	// A shared offset that is too large takes the last row out of range, which fails the run.
	if p.offset == nil || p.offset.rowAxis() < 0 {
		return true
	}
	_, fits := p.stride.over(*p.offset.below)
	return fits
}
