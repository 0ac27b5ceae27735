package onnxfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The operator that checks indices, and its one attribute, which holds an IndexCheck as JSON. It takes the indices and
// the shape of what they index. It fails if one is out of range, and otherwise gives a scalar 0 of the indices' type.
const (
	IndexCheckDomain   = "jetinfer.indices"
	IndexCheckOperator = "CheckIndices"
	IndexCheckSettings = "settings"
)

// firstWithBroadcasting is the first version of the standard domain in which Add takes a scalar without an attribute.
const firstWithBroadcasting = 7

// IndexCheck says how a node uses its indices.
type IndexCheck struct {
	// Operator and Node name the node, for errors.
	Operator, Node string
	// Axis is the dimension that is indexed, from the end if it is negative.
	Axis int64
	// Tuples means that the indices' last dimension runs over the dimensions from Axis on.
	Tuples bool
	// Unsigned means that a negative index does not count from the end.
	Unsigned bool
}

// lookup is one pair of an operator's inputs: indices, and the data that they index.
type lookup struct {
	indices, data int
	// axis names the attribute that has IndexCheck.Axis, if one does.
	axis             string
	tuples, unsigned bool
}

var lookups = map[Operator][]lookup{
	{Name: "Gather"}:          {{indices: 1, axis: "axis"}},
	{Name: "GatherElements"}:  {{indices: 1, axis: "axis"}},
	{Name: "GatherND"}:        {{indices: 1, axis: "batch_dims", tuples: true}},
	{Name: "Scatter"}:         {{indices: 1, axis: "axis"}},
	{Name: "ScatterElements"}: {{indices: 1, axis: "axis"}},
	{Name: "ScatterND"}:       {{indices: 1, tuples: true}},

	{Domain: "com.microsoft", Name: "GatherBlockQuantized"}: {{indices: 1, axis: "gather_axis"}},
	{Domain: "com.microsoft", Name: "EmbedLayerNormalization"}: {
		{indices: 0, data: 2, unsigned: true}, {indices: 1, data: 4, unsigned: true}, {indices: 8, data: 3, unsigned: true},
	},
}

// rearranging are the operators whose output has the same set of values as their first input.
var rearranging = []string{"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}

// HasUncheckedIndices reports whether CopyWithIndexChecks would add a check.
func HasUncheckedIndices(path string) (found bool, err error) {
	err = Inspect(path, func(file File) error {
		var c indexChecker
		c.rewrite(file.message, inModel, 0)
		found = c.added > 0
		return nil
	})
	return found, err
}

// CopyWithIndexChecks writes a copy of an ONNX file in which indices pass an IndexCheckOperator before they are used.
//
// ONNX Runtime's kernels for the CPU refuse an index that is out of range. Those for CUDA give zeros, clamp it, or read
// outside the tensor. A check inside the graph also sees the indices that the model computes, such as positions.
func CopyWithIndexChecks(from, to string) error {
	return Inspect(from, func(file File) error {
		var c indexChecker
		content := c.rewrite(file.message, inModel, 0)
		out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(content.writeTo(out, file.message.source.file), out.Close())
	})
}

// pieces are the content of a message. Weights stay in their file until they are written.
type pieces []piece

// piece is some new bytes, followed by a part of the original file.
type piece struct {
	bytes      []byte
	start, end int64
}

// keep adds a part of the original file.
func (p pieces) keep(start, end int64) pieces {
	if last := len(p) - 1; last >= 0 && p[last].end == start {
		p[last].end = end
		return p
	}
	return append(p, piece{start: start, end: end})
}

// nest adds a field that holds a message.
func (p pieces) nest(number protowire.Number, message pieces) pieces {
	var size int64
	for _, each := range message {
		size += int64(len(each.bytes)) + each.end - each.start
	}
	header := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(size))
	return append(append(p, piece{bytes: header}), message...)
}

func (p pieces) writeTo(out io.Writer, original io.ReaderAt) error {
	for _, each := range p {
		if _, err := out.Write(each.bytes); err != nil {
			return err
		}
		if _, err := io.CopyN(out, io.NewSectionReader(original, each.start, each.end-each.start), each.end-each.start); err != nil {
			return err
		}
	}
	return nil
}

// indexChecker adds checks to one file.
type indexChecker struct{ added int }

// origins is what one graph or function says about where its values come from.
type origins struct {
	constants map[string]Constant
	// shapes are the outputs of Shape, and sources has for a value an earlier one that it only rearranges.
	shapes  map[string]bool
	sources map[string]string
}

// rewrite returns a message with checks before the nodes in it. opset is that of the model or function around it.
func (c *indexChecker) rewrite(message field, at place, opset int) (out pieces) {
	imports := map[place]protowire.Number{inModel: modelOpset, inFunction: functionOpset}[at]
	if imports != 0 {
		opset = standardOpset(message, imports)
	}
	known := origins{constants: map[string]Constant{}, shapes: map[string]bool{}, sources: map[string]string{}}
	if at == inGraph {
		graph := Graph{message}
		inputs := graph.Inputs()
		for name, constant := range graph.Initializers() {
			if !slices.Contains(inputs, name) { // A run may replace the others.
				known.constants[name] = constant
			}
		}
	}
	start, before := message.start, c.added
	for f := range message.fields() {
		switch next := inner[at][f.number]; {
		case next == nowhere:
			out = out.keep(start, f.end)
		case next == inNode && opset >= firstWithBroadcasting && lookups[readOperator(f, nodeDomain, nodeOpType, nodeOverload)] != nil:
			out = append(out, piece{bytes: c.guard(f, known)})
		default:
			out = out.nest(f.number, c.rewrite(f, next, opset))
			if next == inNode {
				known.note(f)
			}
		}
		start = f.end
	}
	if imports != 0 && c.added > before {
		domain := appendNumber(appendBytes(nil, opsetDomain, []byte(IndexCheckDomain)), opsetVersion, 1)
		out = append(out, piece{bytes: appendBytes(nil, imports, domain)})
	}
	return out
}

func (o origins) note(node field) {
	operator := readOperator(node, nodeDomain, nodeOpType, nodeOverload)
	switch {
	case operator.Domain != "":
	case operator.Name == "Constant":
		o.constants[node.get(nodeOutput).text()], _ = Attribute{node.get(nodeAttribute)}.Constant()
	case operator.Name == "Shape":
		o.shapes[node.get(nodeOutput).text()] = true
	case slices.Contains(rearranging, operator.Name):
		o.sources[node.get(nodeOutput).text()] = o.source(node.get(nodeInput).text())
	}
}

func (o origins) source(value string) string {
	if source, found := o.sources[value]; found {
		return source
	}
	return value
}

// guard returns the fields that take the place of a node which has lookups: their checks, and then the node.
func (c *indexChecker) guard(node field, known origins) (out []byte) {
	operator, inputs := readOperator(node, nodeDomain, nodeOpType, nodeOverload), node.texts(nodeInput)
	attributes := readAttributes(node, nodeAttribute)
	for _, l := range lookups[operator] {
		if max(l.indices, l.data) >= len(inputs) || inputs[l.indices] == "" || inputs[l.data] == "" || known.shapes[inputs[l.data]] {
			continue // Shapes are in the CPU's memory, where ONNX Runtime looks them up with its own checks.
		}
		check := IndexCheck{Operator: operator.Name, Node: node.get(nodeName).text(), Tuples: l.tuples, Unsigned: l.unsigned}
		if axis, found := attributes[l.axis]; found && axis.Reference() != "" {
			continue // Each caller of the function has its own.
		} else if found {
			check.Axis = axis.Int()
		}
		out, inputs[l.indices] = c.appendCheck(out, node.number, check, inputs[l.indices], inputs[l.data], known)
	}
	var changed []byte
	for _, input := range inputs {
		changed = appendBytes(changed, nodeInput, []byte(input))
	}
	start := node.start
	for f := range node.fields() {
		if f.number != nodeInput {
			changed = append(changed, field{source: f.source, start: start, end: f.end}.text()...)
		}
		start = f.end
	}
	return appendBytes(out, node.number, changed)
}

// appendCheck adds the nodes that check indices, each as a field with a number, and returns the value to use in their place.
func (c *indexChecker) appendCheck(out []byte, number protowire.Number, check IndexCheck, indices, data string, known origins) ([]byte, string) {
	constant, isConstant := known.constants[indices]
	if isConstant && len(constant.Ints) == 1 && (constant.Ints[0] == 0 || constant.Ints[0] == -1) {
		return out, indices // Whatever is not empty has a first and a last element.
	}
	add := func(domain, operator string, attribute []byte, inputs ...string) (output string) {
		c.added++
		output = fmt.Sprintf("%s.%d", IndexCheckDomain, c.added)
		node := appendBytes(appendBytes(nil, nodeDomain, []byte(domain)), nodeOpType, []byte(operator))
		for _, input := range inputs {
			node = appendBytes(node, nodeInput, []byte(input))
		}
		if attribute != nil {
			node = appendBytes(node, nodeAttribute, attribute)
		}
		out = appendBytes(out, number, appendBytes(node, nodeOutput, []byte(output)))
		return output
	}
	checked := indices
	if !check.Tuples {
		checked = known.source(indices) // It may be far smaller, or an input, which the CPU has already.
	}
	settings, _ := json.Marshal(check) // Strings, numbers and booleans always encode.
	var shape string
	if weights := known.constants[data]; len(weights.Dims) > 0 {
		shape = add("", "Constant", listAttribute(weights.Dims)) // Shape does not take every type of weight.
	} else {
		shape = add("", "Shape", nil, data)
	}
	zero := add(IndexCheckDomain, IndexCheckOperator, textAttribute(IndexCheckSettings, settings), checked, shape)
	if isConstant && check.Operator == "Gather" {
		// Optimizers need a constant to stay one, and Gather does no harm if it runs before its check.
		return out, indices
	}
	// Adding the 0 makes the node wait for its check. Reshape tells shape inference that it is a scalar, which fusions depend on.
	scalar := add("", "Reshape", nil, zero, add("", "Constant", listAttribute(nil)))
	sum := add("", "Add", nil, indices, scalar)
	return out, sum
}

// listAttribute is the attribute of a Constant that is a list of INT64.
func listAttribute(list []int64) []byte {
	value := appendNumber(appendNumber(nil, tensorDims, uint64(len(list))), tensorDataType, uint64(ElementType(tensor.Int64)))
	for _, each := range list {
		value = appendNumber(value, tensorInt64Data, uint64(each))
	}
	return appendNumber(appendBytes(appendBytes(nil, attributeName, []byte("value")), attributeTensor, value), attributeType, attributeIsTensor)
}

func textAttribute(name string, text []byte) []byte {
	return appendNumber(appendBytes(appendBytes(nil, attributeName, []byte(name)), attributeString, text), attributeType, attributeIsString)
}
