package graph

const (
	// maxOperations bounds the work of one condition on all the rows of a request.
	maxOperations = 32_000_000
	// bytesPerOperation is how much text counts as one number does.
	bytesPerOperation = 16
	// sortCost stands for the logarithm of a list's length.
	sortCost = 16
)

// cost foretells the work of an expression from the sizes of its variables, since a run cannot be
// interrupted. It also bounds the size of the result. Floats, unlike integers, do not wrap around.
type cost struct {
	fixed float64
	// variables has an index for each use.
	variables []int
	products  []*[2]cost
}

// times returns a part of c that counts once for each unit of factor.
func (c *cost) times(factor cost) *cost {
	product := &[2]cost{factor}
	c.products = append(c.products, product)
	return &product[1]
}

func (c *cost) of(sizes []float64) float64 {
	total := c.fixed
	for _, index := range c.variables {
		total += sizes[index]
	}
	for _, product := range c.products {
		total += product[0].of(sizes) * product[1].of(sizes)
	}
	return total
}
