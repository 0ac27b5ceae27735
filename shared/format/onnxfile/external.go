package onnxfile

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// locations collects the files that tensors name, wherever in a model they stand.
type locations map[string]bool

func externalFiles(model field) ([]string, error) {
	found := locations{}
	for f := range model.fields() {
		switch f.number {
		case modelGraph:
			found.addGraph(f)
		case modelFunction:
			for node := range f.all(functionNode) {
				found.addNode(node)
			}
		}
	}
	files := slices.Sorted(maps.Keys(found))
	for _, file := range files {
		if !fs.ValidPath(file) || file == "." || strings.ContainsAny(file, "\\\x00") {
			return nil, fmt.Errorf("its weights are in %q, which is not a file inside the model's folder; "+
				`save it with onnx.save(model, path, save_as_external_data=True, location="weights.bin")`, file)
		}
	}
	return files, nil
}

func (l locations) addGraph(graph field) {
	for f := range graph.fields() {
		switch f.number {
		case graphNode:
			l.addNode(f)
		case graphInitializer:
			l.addTensor(f)
		case graphSparseInitializer:
			l.addSparse(f)
		}
	}
}

func (l locations) addNode(node field) {
	for attribute := range node.all(nodeAttribute) {
		for f := range attribute.fields() {
			switch f.number {
			case attributeTensor, attributeTensors:
				l.addTensor(f)
			case attributeSparseTensor, attributeSparseTensors:
				l.addSparse(f)
			case attributeGraph, attributeGraphs:
				l.addGraph(f)
			}
		}
	}
}

func (l locations) addSparse(sparse field) {
	l.addTensor(sparse.get(sparseValues))
	l.addTensor(sparse.get(sparseIndices))
}

func (l locations) addTensor(tensor field) {
	if tensor.get(tensorDataLocation).varint != locationExternal {
		return
	}
	for entry := range tensor.all(tensorExternalData) {
		if entry.get(entryKey).is("location") {
			l[path.Clean(entry.get(entryValue).text())] = true
		}
	}
}
