package onnxfile

import (
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// File is the inside of an ONNX file. It, and all that comes from it, is valid only during Inspect.
type File struct{ message field }

// Graph is the model's graph, or one in an attribute.
type Graph struct{ message field }

// Operator identifies an operator or a local function. The standard domain is "".
type Operator struct{ Domain, Name, Overload string }

// Node is one use of an operator. An input or output that is left out is "".
type Node struct {
	Name            string
	Operator        Operator
	Inputs, Outputs []string
	Attributes      map[string]Attribute
}

// Function is an operator that the file defines by other nodes.
type Function struct {
	Inputs, Outputs []string
	Defaults        map[string]Attribute
	// Opset is the version of the standard domain that its nodes follow, or 0 if it has none.
	Opset int
	Nodes iter.Seq[Node]
}

// Graph returns the model's graph.
func (f File) Graph() Graph { return Graph{f.message.get(modelGraph)} }

// Opset returns the version of the standard domain that the model's graph follows.
func (f File) Opset() int { return standardOpset(f.message, modelOpset) }

// Functions returns the file's local functions.
func (f File) Functions() map[Operator]Function {
	functions := map[Operator]Function{}
	for function := range f.message.all(modelFunction) {
		functions[readOperator(function, functionDomain, functionName, functionOverload)] = Function{
			Inputs:   function.texts(functionInput),
			Outputs:  function.texts(functionOutput),
			Defaults: readAttributes(function, functionDefault),
			Opset:    standardOpset(function, functionOpset),
			Nodes:    readNodes(function, functionNode),
		}
	}
	return functions
}

// Nodes yields the graph's nodes in the order of the file.
func (g Graph) Nodes() iter.Seq[Node] { return readNodes(g.message, graphNode) }

// Inputs returns the names of the graph's inputs.
func (g Graph) Inputs() []string { return g.names(graphInput) }

// Outputs returns the names of the graph's outputs.
func (g Graph) Outputs() []string { return g.names(graphOutput) }

func (g Graph) names(number protowire.Number) (names []string) {
	for value := range g.message.all(number) {
		names = append(names, value.get(valueName).text())
	}
	return names
}

// Initializers yields the graph's dense weights by name.
func (g Graph) Initializers() iter.Seq2[string, Constant] {
	return func(yield func(string, Constant) bool) {
		for message := range g.message.all(graphInitializer) {
			if !yield(message.get(tensorName).text(), readConstant(message)) {
				return
			}
		}
	}
}

// DimensionNames returns, for each input and output with a shape, the name of each dimension, or "" where it has none.
func (g Graph) DimensionNames() (inputs, outputs map[string][]string) {
	return g.dimensionNames(graphInput), g.dimensionNames(graphOutput)
}

func (g Graph) dimensionNames(number protowire.Number) map[string][]string {
	all := map[string][]string{}
	for value := range g.message.all(number) {
		kind := value.get(valueType)
		if optional, ok := kind.find(typeOptional); ok {
			kind = optional.get(elementType)
		}
		name := value.get(valueName).text()
		var names []string
		for dimension := range kind.get(typeTensor).get(tensorTypeShape).all(shapeDimension) {
			names = append(names, dimension.get(dimensionName).text())
		}
		all[name] = names
	}
	return all
}

func readNodes(parent field, number protowire.Number) iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for message := range parent.all(number) {
			node := Node{
				Name:       message.get(nodeName).text(),
				Operator:   readOperator(message, nodeDomain, nodeOpType, nodeOverload),
				Inputs:     message.texts(nodeInput),
				Outputs:    message.texts(nodeOutput),
				Attributes: readAttributes(message, nodeAttribute),
			}
			if !yield(node) {
				return
			}
		}
	}
}

func readOperator(message field, domain, name, overload protowire.Number) Operator {
	return Operator{Domain: readDomain(message.get(domain)), Name: message.get(name).text(), Overload: message.get(overload).text()}
}

func readDomain(domain field) string {
	if domain.is("ai.onnx") {
		return ""
	}
	return domain.text()
}

func standardOpset(message field, number protowire.Number) int {
	for opset := range message.all(number) {
		if readDomain(opset.get(opsetDomain)) == "" {
			return int(opset.get(opsetVersion).varint)
		}
	}
	return 0
}

func (f field) texts(number protowire.Number) (texts []string) {
	for child := range f.all(number) {
		texts = append(texts, child.text())
	}
	return texts
}
