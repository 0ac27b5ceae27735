// Package rowflow proves from an ONNX graph that each row of its outputs depends
// on the same row of its inputs alone, so that requests may be merged and split.
//
// It runs the graph on descriptions of tensors in place of tensors. A description
// (value) has a symbolic shape, in which the number of rows is a symbol of its own. Each is one of:
//
//   - shared: no dimension has that symbol, and the content is the same whichever rows are in the batch;
//   - by row: one dimension has it, and each row's part is what that row would get alone;
//   - mixed: anything else, with the operator that is to blame.
//
// Exporters compute shapes inside the graph, so the elements of small shared tensors are symbolic too. Where
// those hold the number of rows, they may be used as a shape but not as data.
//
// Every doubt counts as mixing: an operator without a rule, or a size that cannot be worked out.
// The proof covers merged runs that succeed, since one that fails is run again in halves.
package rowflow

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"runtime"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// maxDepth bounds the nesting of subgraphs and functions. The limit on what
// onnxfile reads bounds the work, since every visit of a node reads it anew.
const maxDepth = 64

// Check returns nil if the given outputs of the ONNX file at path keep the rows of the given
// inputs apart. Otherwise it says why they may not, naming the operator. It reads no weights.
func Check(path string, inputs, outputs []tensor.Info) error {
	var verdict error
	err := onnxfile.Inspect(path, func(file onnxfile.File) error {
		verdict = check(file, inputs, outputs)
		// Requests that leave out an input with a default are merged too, and then share that weight.
		for name := range file.Graph().Initializers() {
			if i := slices.IndexFunc(inputs, func(info tensor.Info) bool { return info.Name == name }); i >= 0 && verdict == nil {
				verdict = check(file, slices.Delete(slices.Clone(inputs), i, i+1), outputs)
			}
		}
		return nil
	})
	return cmp.Or(err, verdict)
}

func check(file onnxfile.File, inputs, outputs []tensor.Info) error {
	s := &scope{values: map[string]value{}, functions: file.Functions(), opset: file.Opset()}
	graph := file.Graph()
	s.addWeights(graph)
	for _, info := range inputs {
		if info.AnyRank || !info.HasRows() {
			return fmt.Errorf("input %q has no dynamic dimension 0 in a known shape", info.Name)
		}
		shape := []size{rowCount()}
		for _, dim := range info.Shape[1:] {
			// Nothing makes callers give one size to dimensions with one name, so each has its own symbol.
			shape = append(shape, declared(int64(dim)))
		}
		s.values[info.Name] = value{shape: shape}
	}
	s.run(graph.Nodes())
	for _, info := range outputs {
		output := s.lookup(info.Name)
		if err := cmp.Or(output.mixed, output.checkOutput(info.Name)); err != nil {
			return err
		}
	}
	return nil
}

func (v value) checkOutput(name string) error {
	if why := v.notData(); why != "" {
		return fmt.Errorf("output %q is %s", name, why)
	}
	// Where an unknown factor stands beside the rows, every run shows whether it is 1.
	if v.rowAxis() != 0 || v.shape[0].factor != 1 || v.shape[0].outer != nil {
		return fmt.Errorf("dimension 0 of output %q is not the rows of the inputs", name)
	}
	return nil
}

// scope holds the values of one graph, or of one call of a function.
type scope struct {
	values map[string]value
	// parent is the graph around a subgraph, whose values it may read.
	parent    *scope
	functions map[onnxfile.Operator]onnxfile.Function
	// arguments are the attributes of the call, inside a function.
	arguments    map[string]onnxfile.Attribute
	opset, depth int
}

func (s *scope) addWeights(graph onnxfile.Graph) {
	for name, weights := range graph.Initializers() {
		s.values[name] = constant(weights)
	}
}

func (s *scope) lookup(name string) value {
	for ; s != nil; s = s.parent {
		if v, ok := s.values[name]; ok {
			return v
		}
	}
	return value{mixed: fmt.Errorf("%q is a sparse weight, or is read before it is computed", name)}
}

func (s *scope) run(nodes iter.Seq[onnxfile.Node]) {
	for node := range nodes {
		c := s.newCall(node)
		outputs, err := c.apply()
		for i, name := range node.Outputs {
			switch {
			case err != nil:
				s.values[name] = value{mixed: err}
			case i < len(outputs):
				s.values[name] = outputs[i]
			default:
				s.values[name] = value{mixed: c.blame(fmt.Sprintf("has an output %d that may depend on the whole batch", i))}
			}
		}
	}
}

func (s *scope) newCall(node onnxfile.Node) *call {
	c := &call{Node: node, scope: s, examined: make([]bool, len(node.Inputs))}
	for _, name := range node.Inputs {
		input := value{absent: true}
		if name != "" {
			input = s.lookup(name)
		}
		c.inputs = append(c.inputs, input)
	}
	for name, attribute := range maps.Clone(node.Attributes) {
		reference := attribute.Reference()
		if argument, given := s.arguments[reference]; given {
			c.Attributes[name] = argument
		} else if reference != "" {
			delete(c.Attributes, name)
		}
	}
	return c
}

// apply runs the node's rule, and then makes the checks that all rules share.
func (c *call) apply() (outputs []value, err error) {
	for _, input := range c.inputs {
		if input.mixed != nil {
			return nil, input.mixed
		}
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case refusal:
			err = c.blame(string(cause))
		case inherited:
			err = cause.err
		case runtime.Error:
			// Rules index shapes as the operator's specification allows, and a file need not follow it.
			err = c.blame("has inputs that do not suit it")
		default:
			panic(cause)
		}
	}()
	outputs = c.rule()(c)
	for i := range c.inputs {
		if !c.examined[i] && c.has(i) {
			c.shared(i)
		}
	}
	for i, output := range outputs {
		outputs[i] = output.completed()
		if output.mixed != nil {
			continue
		}
		rows := 0
		for _, dim := range output.shape {
			rows += dim.rows
		}
		// A rule need not look out for the loss of the rows' dimension, by a sum over it or a slice of it.
		require(rows == 1 || rows == 0 && !c.readsRows, mixes)
		require(len(output.shape) <= tensor.MaxRank, "gives too many dimensions")
	}
	return outputs, nil
}

func (c *call) rule() rule {
	require(c.scope.depth < maxDepth, "is nested too deeply")
	known := ruleFor(c.Operator)
	if _, local := c.scope.functions[c.Operator]; local {
		require(known == nil, "is both built in and defined by the file")
		return callFunction
	}
	require(known != nil, "is not known to keep rows apart")
	return known
}

func (c *call) blame(what string) error {
	who := "operator " + c.Operator.Name
	if c.Operator.Domain != "" {
		who = "operator " + c.Operator.Domain + "." + c.Operator.Name
	}
	if c.Name != "" {
		who += fmt.Sprintf(" (node %q)", c.Name)
	}
	return errors.New(who + " " + what)
}
