// Package onnxtest writes small ONNX files for tests. Its numbers are the fields of onnx.proto.
package onnxtest

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// Graph is a graph that is being built. A copy of it can be built further without changing the original.
type Graph struct {
	// Opset is the version of the standard operators.
	Opset int
	// prefix and made give each value a name that no graph around this one has.
	prefix                   string
	made                     int
	nodes                    []string
	weights, inputs, outputs string
	functions                string
}

// With holds a node's attributes: each an int, a []int, a string, a []string, a tensor, a *Graph or a Reference.
type With map[string]any

// Reference is, inside a function, the value of the caller's attribute of this name.
type Reference string

// New returns an empty graph.
func New() *Graph { return &Graph{Opset: 18, prefix: "v"} }

// Inner returns an empty graph for an attribute of one of g's nodes, or for a function.
func (g *Graph) Inner() *Graph { return &Graph{Opset: g.Opset, prefix: g.name() + "_"} }

func (g *Graph) name() string {
	g.made++
	return fmt.Sprint(g.prefix, g.made)
}

// Input adds an input and returns its name. A dimension is a size or a name, and with none the shape is left open.
func (g *Graph) Input(name string, datatype tensor.Datatype, dims ...any) string {
	g.inputs += nested(11, describe(name, datatype, dims))
	return name
}

// Default is Input for one that has a value where a run gives it none.
func (g *Graph) Default(name string, value tensor.Tensor, dims ...any) string {
	g.weights += nested(5, nested(8, name), constant(value))
	return g.Input(name, value.Datatype, dims...)
}

// Output serves a value under a name. Its dimensions are as for Input.
func (g *Graph) Output(name, value string, datatype tensor.Datatype, dims ...any) *Graph {
	g.nodes = append(slices.Clip(g.nodes), nested(1, value)+nested(2, name)+nested(4, "Identity"))
	g.outputs += nested(12, describe(name, datatype, dims))
	return g
}

// Op adds a node with one output, and returns that. An operator of another domain is written "domain:Name".
// Each argument is a value's name, the node's With, or a constant: a tensor, or an int or []int of INT64.
func (g *Graph) Op(operator string, arguments ...any) string {
	return g.Ops(1, operator, arguments...)[0]
}

// Ops is Op for any number of outputs.
func (g *Graph) Ops(count int, operator string, arguments ...any) (outputs []string) {
	node := nested(4, operator)
	if domain, name, found := strings.Cut(operator, ":"); found {
		node = nested(4, name) + nested(7, domain)
	}
	for _, argument := range arguments {
		switch argument := argument.(type) {
		case string:
			node += nested(1, argument)
		case With:
			for _, name := range slices.Sorted(maps.Keys(argument)) {
				node += nested(5, nested(1, name), attribute(argument[name]))
			}
		default:
			name := g.name()
			g.weights += nested(5, nested(8, name), constant(argument))
			node += nested(1, name)
		}
	}
	for range count {
		name := g.name()
		outputs, node = append(outputs, name), node+nested(2, name)
	}
	g.nodes = append(slices.Clip(g.nodes), node)
	return outputs
}

// Function defines the operator "local:" + name by the nodes of body, which go from "in" to "out".
func (g *Graph) Function(name string, body *Graph) {
	function := nested(1, name) + nested(10, "local") + nested(4, "in") + nested(5, "out") + opsets(9, body.Opset)
	g.functions += nested(25, function+repeated(7, body.nodes))
}

func repeated(field protowire.Number, values []string) string {
	var all strings.Builder
	for _, value := range values {
		all.WriteString(nested(field, value))
	}
	return all.String()
}

// File returns the content of a model with the graph.
func (g *Graph) File() string {
	return integer(1, 10) + opsets(8, g.Opset) + nested(7, g.encode()) + g.functions
}

// Save writes the model as model.onnx in dir, and returns its path.
func (g *Graph) Save(t testing.TB, dir string) string {
	path := filepath.Join(dir, "model.onnx")
	require.NoError(t, os.WriteFile(path, []byte(g.File()), 0o644))
	return path
}

func (g *Graph) encode() string {
	return nested(2, g.prefix) + g.weights + g.inputs + g.outputs + repeated(1, g.nodes)
}

// Weights returns an FP32 tensor whose values all differ from their neighbours.
func Weights(shape ...int) tensor.Tensor {
	values := make([]float32, tensor.Shape(shape).Elements())
	for i := range values {
		values[i] = float32(i*5%7)/4 - 0.625
	}
	return tensor.New("", shape, values)
}

func opsets(number protowire.Number, standard int) string {
	return nested(number, integer(2, standard)) + nested(number, nested(1, "ai.onnx.ml"), integer(2, 3)) +
		nested(number, nested(1, "com.microsoft"), integer(2, 1)) + nested(number, nested(1, "local"), integer(2, 1))
}

func describe(name string, datatype tensor.Datatype, dims []any) string {
	kind, shape := integer(1, onnxfile.ElementType(datatype)), ""
	for _, dim := range dims {
		if size, fixed := dim.(int); fixed {
			shape += nested(1, integer(1, size))
		} else {
			shape += nested(1, nested(2, fmt.Sprint(dim)))
		}
	}
	if len(dims) > 0 {
		kind += nested(2, shape)
	}
	return nested(1, name) + nested(2, nested(1, kind))
}

func constant(value any) string {
	switch value := value.(type) {
	case int:
		return integer(2, 7) + integer(7, value)
	case []int:
		return integer(1, len(value)) + integer(2, 7) + integer(7, value...)
	case tensor.Tensor:
		return integer(1, value.Shape...) + integer(2, onnxfile.ElementType(value.Datatype)) + nested(9, string(value.Data))
	}
	panic(fmt.Sprintf("%T cannot be a constant", value))
}

func attribute(value any) string {
	const kind = 20
	switch value := value.(type) {
	case int:
		return integer(3, value) + integer(kind, 2)
	case string:
		return nested(4, value) + integer(kind, 3)
	case *Graph:
		return nested(6, value.encode()) + integer(kind, 5)
	case []int:
		return integer(8, value...) + integer(kind, 7)
	case []string:
		return repeated(9, value) + integer(kind, 8)
	case Reference:
		return nested(21, string(value)) + integer(kind, 2)
	}
	return nested(5, constant(value)) + integer(kind, 4)
}

func nested(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func integer(number protowire.Number, values ...int) string {
	var field []byte
	for _, value := range values {
		field = protowire.AppendVarint(protowire.AppendTag(field, number, protowire.VarintType), uint64(value))
	}
	return string(field)
}
