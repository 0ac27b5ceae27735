package rowflow

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

func unary(c *call) []value { return shaped(c.data(0).shape) }

func elementwise(c *call) []value {
	require(!c.sets("broadcast"), "broadcasts by the rules before opset 7")
	var shape []size
	for i := range c.inputs {
		if c.has(i) {
			shape = broadcastShapes(shape, c.data(i).shape)
		}
	}
	return shaped(shape)
}

func quantizedBinary(c *call) []value {
	return shaped(broadcastShapes(c.data(0).shape, c.data(3).shape))
}

// arithmetic is elementwise for the operators that exporters compute shapes and indexes with.
func arithmetic(c *call) []value {
	require(!c.sets("broadcast"), "broadcasts by the rules before opset 7")
	if index, ok := indexArithmetic(c); ok {
		return one(index)
	}
	a, b := c.tracked(0), c.tracked(1)
	return one(derived(broadcastShapes(a.shape, b.shape), func(index []int) size {
		return compute(c.Operator.Name, a.at(index), b.at(index), a.whole && b.whole)
	}, a, b))
}

func compute(op string, a, b size, whole bool) size {
	quotient, exact := a.over(b)
	rounds := whole && a.known() && b.known() && a.factor >= 0 && b.factor > 0
	negative := func(s size) bool { return s.known() && s.factor < 0 }
	switch {
	case op == "Add":
		return a.plus(b)
	case op == "Sub":
		return a.plus(b.times(number(-1)))
	case op == "Mul":
		return a.times(b)
	case op == "Div" && exact:
		return quotient
	case op == "Div" && rounds && !a.is(1): // ONNX Runtime rewrites 1 / b × c as c / b, even for integers.
		return number(a.factor / b.factor)
	case op == "Mod" && rounds:
		return number(a.factor % b.factor)
	case op == "Equal" && a.equals(b) && !a.opaque:
		return number(1)
	case op == "Equal" && (a.known() && b.known() || a.natural() && negative(b) || b.natural() && negative(a)):
		return number(0)
	}
	require(!a.hasRows() && !b.hasRows(), countsRows)
	return opaque()
}

func where(c *call) []value {
	condition, a, b := c.data(0), c.tracked(1), c.tracked(2)
	shape := broadcastShapes(broadcastShapes(a.shape, b.shape), condition.shape)
	return one(derived(shape, func(index []int) size {
		switch choice := condition.at(index); {
		case choice.is(0):
			return b.at(index)
		case choice.known():
			return a.at(index)
		}
		return either(a.at(index), b.at(index))
	}, condition, a, b))
}

// either is an element that may be a or b, by a choice that the rows have no part in.
func either(a, b size) size {
	if a.equals(b) {
		return a
	}
	require(!a.hasRows() && !b.hasRows(), countsRows)
	return opaque()
}

func cast(c *call) []value {
	to, _ := onnxfile.Datatype(int(c.int("to", 0)))
	if !slices.Contains([]tensor.Datatype{tensor.Int32, tensor.Int64, tensor.FP32, tensor.FP64, tensor.Bool}, to) {
		return unary(c)
	}
	v := c.moved(0)
	if !to.IsInteger() {
		v = c.tracked(0)
		v.below = nil
	}
	v.whole, v.elements = !to.IsFloat(), slices.Clone(v.elements)
	for i, element := range v.elements {
		if !survives(element, to) {
			require(!element.hasRows(), countsRows)
			v.elements[i] = opaque()
		}
	}
	return one(v)
}

// survives reports whether an element keeps its value in another datatype.
func survives(element size, to tensor.Datatype) bool {
	const exact = 1 << 24 // FP32 holds every integer up to here.
	if to == tensor.Bool {
		return element.is(0) || element.is(1)
	}
	return !element.opaque && (to == tensor.Int64 || element.factor <= exact && element.factor >= -exact)
}

func castLike(c *call) []value {
	c.raw(1) // Only its type is used.
	return unary(c)
}

func dropout(c *call) []value {
	require(!c.has(2) || c.sizes(2)[0].is(0), "is in training mode")
	return append(unary(c), unary(c)...)
}

func quantize(c *call) []value {
	x, scale := c.data(0), c.shared(1)
	if _, forAll := scale.scalar(); !forAll && x.rowAxis() >= 0 {
		require(len(scale.shape) == 1, mixes)
		apart(x.shape[x.axis(c.int("axis", 1))])
	}
	return shaped(x.shape)
}

func dynamicQuantize(c *call) []value {
	x := c.data(0)
	require(x.rowAxis() < 0 && c.Operator.Domain == "", "takes one scale from all the rows of a batch")
	return []value{{shape: x.shape}, {}, {}}
}
