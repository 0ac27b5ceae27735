package onnxfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func readInputs(graph field) (inputs, defaults []tensor.Info, err error) {
	weights := map[string]bool{}
	for f := range graph.fields() {
		switch f.number {
		case graphInitializer:
			weights[f.get(tensorName).text()] = true
		case graphSparseInitializer:
			weights[f.get(sparseValues).get(tensorName).text()] = true
		}
	}
	seen := map[string]bool{}
	for value := range graph.all(graphInput) {
		name := value.get(valueName).text()
		if seen[name] {
			continue
		}
		seen[name] = true
		switch info, err := describe(name, value.get(valueType)); {
		case weights[name] && err == nil:
			info.Optional = true
			defaults = append(defaults, info)
		case weights[name]: // No caller could replace it.
		case err != nil:
			return nil, nil, fmt.Errorf("input %q %w", name, err)
		default:
			inputs = append(inputs, info)
		}
	}
	return inputs, defaults, nil
}

func readOutputs(graph field) (outputs []tensor.Info, zipMaps map[string][]int, err error) {
	zipped := zipMapValues(graph)
	seen := map[string]bool{}
	for value := range graph.all(graphOutput) {
		name := value.get(valueName).text()
		if seen[name] {
			continue
		}
		seen[name] = true
		if columns := zipped[name]; len(columns) > 0 {
			if zipMaps == nil {
				zipMaps = map[string][]int{}
			}
			zipMaps[name] = columns
			outputs = append(outputs, tensor.Info{Name: name, Datatype: tensor.FP32, Shape: tensor.Shape{-1, len(columns)}})
			continue
		}
		info, err := describe(name, value.get(valueType))
		if err != nil {
			return nil, nil, fmt.Errorf("output %q %w", name, err)
		}
		outputs = append(outputs, info)
	}
	if len(outputs) == 0 {
		return nil, nil, errors.New("the model has no outputs")
	}
	return outputs, zipMaps, nil
}

// describe reads a TypeProto. Its errors continue a sentence that names the value.
func describe(name string, kind field) (tensor.Info, error) {
	info := tensor.Info{Name: name}
	if optional, ok := kind.find(typeOptional); ok {
		info.Optional, kind = true, optional.get(elementType)
	}
	tensorType, ok := kind.find(typeTensor)
	if !ok {
		return info, notATensor(kind)
	}
	element := int(tensorType.get(elementType).varint)
	info.Datatype, ok = Datatype(element)
	if !ok {
		return info, fmt.Errorf("has ONNX element type %d, which the inference protocol lacks (as it does complex numbers, "+
			"8-bit floats and types under a byte); export the model with FP32 or a whole-byte integer there", element)
	}
	shape, ok := tensorType.find(tensorTypeShape)
	if !ok {
		info.AnyRank, info.Shape = true, tensor.Shape{-1}
		return info, nil
	}
	info.Shape = tensor.Shape{}
	for dimension := range shape.all(shapeDimension) {
		if len(info.Shape) == tensor.MaxRank {
			return info, fmt.Errorf("has more than the limit of %d dimensions", tensor.MaxRank)
		}
		size := -1
		if value, fixed := dimension.find(dimensionValue); fixed {
			size = max(int(value.varint), -1)
		}
		info.Shape = append(info.Shape, size)
	}
	return info, nil
}

func notATensor(kind field) error {
	for f := range kind.fields() {
		switch f.number {
		case typeSequence:
			if _, ofMaps := f.get(elementType).find(typeMap); ofMaps {
				return errors.New("is a sequence of maps with no list of distinct classes; " +
					`export it as a tensor (in skl2onnx, with options={"zipmap": False})`)
			}
			return errors.New("is a sequence, and only tensors can be served; export its members as separate tensors, " +
				"or stack them into one (for a scikit-learn classifier with several targets, export one model for each)")
		case typeMap:
			return errors.New("is a map, and only tensors can be served; " +
				"export the model with tensors in its place (in scikit-learn, leave out the DictVectorizer)")
		case typeSparse:
			return errors.New("is a sparse tensor; export the model with a dense one")
		}
	}
	return errors.New("has no tensor type; export the model with a type for every input and output")
}

// zipMapValues finds the values that ZipMap nodes make, in the form of Model.ZipMaps.
func zipMapValues(graph field) map[string][]int {
	values := map[string][]int{}
	for node := range graph.all(graphNode) { // nodes come after those they read from
		switch op := node.get(nodeOpType); {
		case op.is("ZipMap"):
			values[node.get(nodeOutput).text()] = classColumns(node)
		case len(values) > 0 && op.is("Identity"):
			values[node.get(nodeOutput).text()] = values[node.get(nodeInput).text()]
		}
	}
	return values
}

func classColumns(zipMap field) []int {
	var numbers []int64
	var names []string
	for attribute := range zipMap.all(nodeAttribute) {
		for f := range attribute.fields() {
			switch f.number {
			case attributeInts:
				numbers = f.appendInts(numbers)
			case attributeStrings:
				names = append(names, f.text())
			}
		}
	}
	if len(names) > 0 {
		return ascending(names)
	}
	return ascending(numbers)
}

// ascending returns the indexes of labels from the lowest label to the highest, or nil if two are equal.
func ascending[T cmp.Ordered](labels []T) []int {
	order := make([]int, len(labels))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(labels[a], labels[b]) })
	for i := 1; i < len(order); i++ {
		if labels[order[i]] == labels[order[i-1]] {
			return nil
		}
	}
	return order
}
