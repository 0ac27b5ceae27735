package graph

import (
	"errors"
	"fmt"
	"slices"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Condition is a step's compiled `when`. It is safe for concurrent use.
type Condition struct {
	// Sources are the distinct tensors that it reads.
	Sources []Source

	text      string
	program   *vm.Program
	variables []variable
	cost      cost
	// tensors gives the variable of each of Sources. The other variables are parameters.
	tensors []int
}

// Match judges each of the rows. tensors has one entry for each of Sources, which is a scalar or has that many rows.
// Errors quote the condition but do not name the step. They are InvalidInput, except that
// a condition that fails on nothing but steps' outputs is ModelFailed.
func (c *Condition) Match(tensors []tensor.Tensor, rows int, parameters infer.Parameters) ([]bool, error) {
	env, sizes := make(map[string]any, len(c.variables)), make([]float64, len(c.variables))
	if err := c.readParameters(parameters, env, sizes); err != nil {
		return nil, err
	}
	readers, judged := make([]rowReader, len(tensors)), min(rows, 1)
	for i, t := range tensors {
		if len(t.Shape) > 0 {
			judged = rows
			if t.Rows() != rows {
				return nil, infer.Errorf(c.blame(), "when `%s` judges %s, but %q has %d", c.text, count(rows, "row"), t.Name, t.Rows())
			}
		}
		readers[i] = newRowReader(t)
	}
	if !c.affordable(readers, rows, judged, sizes) {
		return nil, infer.Errorf(infer.InvalidInput, "when `%s` would take more than %d operations on %s; send fewer rows or smaller values",
			c.text, maxOperations, count(rows, "row"))
	}

	var machine vm.VM
	matches := make([]bool, rows)
	for row := range judged {
		for i := range readers {
			if row == 0 || len(tensors[i].Shape) > 0 {
				env[c.variables[c.tensors[i]].key] = readers[i].value(row)
			}
		}
		result, err := machine.Run(c.program, env)
		if err != nil {
			return nil, c.failure(err, row, env)
		}
		match, ok := result.(bool)
		if !ok {
			return nil, c.failure(fmt.Errorf("the result must be true or false, not %T", result), row, env)
		}
		matches[row] = match
	}
	for row := judged; row < rows; row++ {
		matches[row] = matches[0]
	}
	return matches, nil
}

func (c *Condition) readsParameters() bool { return len(c.variables) > len(c.tensors) }

func (c *Condition) readParameters(parameters infer.Parameters, env map[string]any, sizes []float64) error {
	if parameters == "" || !c.readsParameters() {
		return nil
	}
	values, err := parameters.Map()
	if err != nil {
		return err
	}
	for i, v := range c.variables {
		if v.scope == scopeParameters {
			env[v.key], sizes[i] = parameterValue(values[v.name])
		}
	}
	return nil
}

// affordable adds up the work before any is done, and before any row is copied.
func (c *Condition) affordable(readers []rowReader, rows, judged int, sizes []float64) bool {
	work := float64(rows)
	for row := 0; row < judged && work <= maxOperations; row++ {
		for i := range readers {
			if row == 0 || len(readers[i].tensor.Shape) > 0 {
				sizes[c.tensors[i]] = readers[i].size(row)
			}
		}
		work += c.cost.of(sizes)
	}
	return work <= maxOperations
}

func (c *Condition) blame() infer.Code {
	if c.readsParameters() || slices.ContainsFunc(c.Sources, func(s Source) bool { return s.Step == EnsembleInput }) {
		return infer.InvalidInput
	}
	return infer.ModelFailed
}

func (c *Condition) failure(err error, row int, env map[string]any) error {
	message := err.Error()
	if fault, ok := errors.AsType[*file.Error](err); ok {
		message = fault.Message
	}
	for _, v := range c.variables {
		if v.scope == scopeParameters && env[v.key] == nil {
			message += fmt.Sprintf("; parameter %q is not set", v.name)
		}
	}
	return infer.Errorf(c.blame(), "when `%s` fails on row %d: %s", c.text, row, message).Shortened()
}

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
