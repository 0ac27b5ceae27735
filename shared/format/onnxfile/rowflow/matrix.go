package rowflow

import (
	"maps"
	"slices"
	"strings"
)

// matMul is the rule for a matrix product of input 0 and another.
func matMul(second int) rule {
	return func(c *call) []value {
		require(c.int("transBatchA", 0) == 0 && c.int("transBatchB", 0) == 0, unfollowed)
		a, b := operand(c, 0, "transA"), operand(c, second, "transB")
		for i := 1; i < len(c.inputs); i++ {
			// A quantised product may have a scale or a zero point for each row of its first matrix.
			if i != second && c.has(i) && (i < second || i == second+1 && second == 1) {
				_, forAll := c.shared(i).scalar()
				require(forAll, mixes)
			}
		}
		return shaped(multiply(a, b))
	}
}

// operand is the shape of a matrix, after the transposition that an attribute may ask for.
func operand(c *call, i int, transposed string) []size {
	shape := slices.Clone(c.data(i).shape)
	if len(shape) > 1 && c.int(transposed, 0) != 0 {
		slices.Reverse(shape[len(shape)-2:])
	}
	return shape
}

func multiply(a, b []size) []size {
	// A vector has no dimension to keep, and no stack of matrices before that.
	stackA, stackB := max(len(a)-2, 0), max(len(b)-2, 0)
	apart(a[len(a)-1], b[stackB])
	return slices.Concat(broadcastShapes(a[:stackA], b[:stackB]), a[stackA:len(a)-1], b[stackB+1:])
}

// gemm is the rule for a matrix product of input 0 and a second, plus a bias.
func gemm(second, bias int) rule {
	return func(c *call) []value {
		shape := multiply(operand(c, 0, "transA"), operand(c, second, "transB"))
		if c.has(bias) {
			shape = broadcastShapes(shape, c.data(bias).shape)
		}
		return shaped(shape)
	}
}

func matMulNBits(c *call) []value {
	return shaped(multiply(c.data(0).shape, []size{unknown(), declared(c.int("N", -1))}))
}

func distances(c *call) []value { return shaped(c.batched(0).shape[:1], c.shared(1).shape[:1]) }

func einsum(c *call) []value {
	const ellipsis = "..."
	left, right, explicit := strings.Cut(strings.ReplaceAll(c.text("equation", ""), " ", ""), "->")
	require(explicit, unfollowed)
	dims := map[byte]size{}
	var stack []size
	for i, term := range strings.Split(left, ",") {
		shape := c.data(i).shape
		if ahead, behind, found := strings.Cut(term, ellipsis); found {
			end := len(shape) - len(behind)
			stack = broadcastShapes(stack, shape[len(ahead):end])
			term, shape = ahead+behind, slices.Concat(shape[:len(ahead)], shape[end:])
		}
		require(len(term) == len(shape), unfollowed)
		for axis, dim := range shape {
			if other, seen := dims[term[axis]]; seen {
				dim = broadcast(other, dim)
			}
			dims[term[axis]] = dim
		}
	}
	var shape []size
	for _, letter := range []byte(strings.Replace(right, ellipsis, ".", 1)) {
		if letter == '.' {
			shape, stack = append(shape, stack...), nil
			continue
		}
		dim, found := dims[letter]
		require(found, unfollowed)
		shape = append(shape, dim)
		delete(dims, letter)
	}
	// What is left is summed over.
	apart(slices.AppendSeq(stack, maps.Values(dims))...)
	return shaped(shape)
}
