package rowflow

import (
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

const (
	mixes      = "mixes the rows of dimension 0"
	countsRows = "computes with the number of rows"
	unfollowed = "has axes or sizes that cannot be worked out from the graph"
)

// rule describes a node's outputs. Those that it leaves out are mixed.
type rule func(*call) []value

// refusal continues a sentence that names a node. Rules panic with it, and call.apply recovers.
type refusal string

// inherited is the panic of a rule whose subgraph has mixed the rows.
type inherited struct{ err error }

func require(holds bool, otherwise string) {
	if !holds {
		panic(refusal(otherwise))
	}
}

// call is a node with its inputs. A rule says what each input may be by the method that it
// reads it with. An input that the rule does not read must be shared.
type call struct {
	onnxfile.Node
	scope    *scope
	inputs   []value
	examined []bool
	// readsRows means that the outputs are computed from rows, and so must still have them.
	readsRows bool
}

func (c *call) has(i int) bool { return i < len(c.inputs) && !c.inputs[i].absent }

// raw reads an input of any kind, and leaves every check to the rule.
func (c *call) raw(i int) value {
	require(c.has(i), "lacks an input")
	c.examined[i] = true
	return c.inputs[i]
}

// moved reads an input whose elements the operator only rearranges, keeping all that is known of them.
func (c *call) moved(i int) value {
	v := c.raw(i)
	c.readsRows = c.readsRows || v.rowAxis() >= 0
	if v.filler != nil || v.position != nil && v.position.leads {
		return c.data(i)
	}
	return v
}

// tracked reads an input whose elements may hold the number of rows, for a rule that follows them with derived.
func (c *call) tracked(i int) value {
	if v := c.raw(i); v.countsRows() {
		return v
	}
	return c.data(i)
}

// data reads an input that is shared or by row.
func (c *call) data(i int) value {
	v := c.raw(i)
	require(v.notData() == "", "computes with "+v.notData())
	c.readsRows = c.readsRows || v.rowAxis() >= 0
	return v
}

// batched reads an input whose dimension 0 the operator treats as a batch.
func (c *call) batched(i int) value {
	v := c.data(i)
	apart(v.shape[1:]...)
	return v
}

// shared reads an input that must be the same for every batch, such as weights.
func (c *call) shared(i int) value {
	v := c.data(i)
	apart(v.shape...)
	return v
}

// sizes reads the elements of a small input.
func (c *call) sizes(i int) []size {
	v := c.raw(i)
	require(v.rowAxis() < 0, "takes a shape from the values in the rows")
	require(v.elements != nil, unfollowed)
	return v.elements
}

// setting reads a list that older opsets have as an attribute and newer ones as input i. It is nil if there is neither.
func (c *call) setting(name string, i int) (sizes []size) {
	if c.has(i) {
		return c.sizes(i)
	}
	for _, n := range c.ints(name) {
		sizes = append(sizes, number(n))
	}
	return sizes
}

// axes is setting for a list of axes among rank dimensions.
func (c *call) axes(i, rank int) (axes []int) {
	for _, axis := range c.setting("axes", i) {
		require(axis.known(), unfollowed)
		axes = append(axes, within(axis.factor, rank))
	}
	return axes
}

// axesOrAll is axes, where none means all.
func (c *call) axesOrAll(i, rank int) []int {
	axes := c.axes(i, rank)
	if len(axes) == 0 {
		for axis := range rank {
			axes = append(axes, axis)
		}
	}
	return axes
}

func (c *call) sets(name string) bool {
	_, ok := c.Attributes[name]
	return ok
}

func (c *call) int(name string, otherwise int64) int64 {
	if !c.sets(name) {
		return otherwise
	}
	return c.Attributes[name].Int()
}

func (c *call) ints(name string) []int64 {
	if !c.sets(name) {
		return nil
	}
	return c.Attributes[name].Ints()
}

func (c *call) text(name, otherwise string) string {
	if !c.sets(name) {
		return otherwise
	}
	return c.Attributes[name].Text()
}
