// Package onnxfile reads what jetinfer needs to know about an ONNX file without
// ONNX Runtime and without loading its weights.
package onnxfile

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const lfsPointer = "version https://git-lfs"

// firstWithDefaults is the first version of the format in which a weight that is listed as an input can be replaced.
const firstWithDefaults = 4

// Model is the outside of an ONNX file.
type Model struct {
	Inputs, Outputs []tensor.Info
	// Defaults are the inputs that have a weight of their name, which a run may replace. They are not among Inputs,
	// since some exporters list every weight so.
	Defaults []tensor.Info
	// ExternalFiles hold weights. They are sorted, relative to the file's folder
	// and inside it, with forward slashes.
	ExternalFiles []string
	// ZipMaps has the outputs that the file gives as one map from class to score
	// for each row, and that Outputs presents as FP32 [-1, classes]. For each it
	// lists the columns of the classes in ascending order of their labels.
	ZipMaps map[string][]int
	// NeedsLocale means that ONNX Runtime would ask the host for a locale. See CopyWithoutLocales.
	NeedsLocale bool
}

// InputsWith returns the Inputs, and after them those of the Defaults that are wanted.
func (m Model) InputsWith(wanted func(name string) bool) []tensor.Info {
	return append(slices.Clip(m.Inputs), slices.DeleteFunc(slices.Clone(m.Defaults), func(info tensor.Info) bool { return !wanted(info.Name) })...)
}

// Read describes the ONNX file at path. It refuses a model with an input or
// output that the inference protocol cannot carry. Errors name the file.
func Read(path string) (model Model, err error) {
	err = Inspect(path, func(file File) (err error) {
		model, err = readModel(file.message)
		return err
	})
	if err != nil {
		return Model{}, err
	}
	return model, nil
}

// Inspect opens the ONNX file at path for as long as look runs. Parts of the file are read when look
// asks for them. Damaged parts appear empty, and the damage is then returned in place of look's result.
func Inspect(path string, look func(File) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	root := openMessage(file, stat.Size())
	if string(root.source.peek(0, min(stat.Size(), int64(len(lfsPointer))))) == lfsPointer {
		return fmt.Errorf("%s: this is a Git LFS pointer, not the model; fetch the file with `git lfs pull`", path)
	}
	err = look(File{root})
	if err = cmp.Or(root.source.err, err); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func readModel(root field) (Model, error) {
	graph, found := root.find(modelGraph)
	if !found || root.get(modelIRVersion).varint == 0 {
		return Model{}, fmt.Errorf("not an ONNX file: its %d bytes hold no model", root.end)
	}
	model := Model{NeedsLocale: holdsNormalizer(root, inModel)}
	var err error
	model.ExternalFiles, err = externalFiles(root)
	if err != nil {
		return Model{}, err
	}
	model.Inputs, model.Defaults, err = readInputs(graph)
	if err != nil {
		return Model{}, err
	}
	if root.get(modelIRVersion).varint < firstWithDefaults {
		model.Defaults = nil
	}
	model.Outputs, model.ZipMaps, err = readOutputs(graph)
	if err != nil {
		return Model{}, err
	}
	return model, nil
}
