package modeldir

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

const onnxEntry = "model.onnx"

func isONNX(name string) bool { return strings.EqualFold(path.Ext(name), ".onnx") }

// ONNX is the Reader of ONNX files. It is here, and not with its runtime, because config.pbtxt cannot be read without it.
type ONNX struct{}

// Traits implements Reader.
func (ONNX) Traits() Traits {
	return Traits{
		Name: spec.RuntimeONNX, Services: []spec.Service{spec.ServiceModel, spec.ServicePreprocess},
		Entry: onnxEntry, Extensions: []string{".onnx"}, Reshapes: true, Keys: []string{onnxKey},
	}
}

// Recognize takes ONNX files that are several, or in a subfolder, for data if another runtime has a clue.
func (ONNX) Recognize(b *Builder) Clue {
	switch found := b.onnxCandidates(); {
	case len(found) == 0:
		return Clue{}
	case len(found) > 1 || strings.Contains(found[0], "/"):
		return Clue{found[0], Weak}
	default:
		return Clue{found[0], Strong}
	}
}

// onnxCandidates lists the files that could be the entry; exactly one settles it.
func (b *Builder) onnxCandidates() []string {
	if b.Entry != "" { // config.pbtxt has chosen
		return []string{b.Entry}
	}
	found := slices.DeleteFunc(b.Dir.Names(), func(name string) bool { return !isONNX(name) })
	prefer := func(wanted func(name string) bool) {
		if slices.ContainsFunc(found, wanted) {
			found = slices.DeleteFunc(found, func(name string) bool { return !wanted(name) })
		}
	}
	prefer(func(name string) bool { return b.Dir.byName[name].own })
	prefer(func(name string) bool { return !strings.Contains(name, "/") })
	// A source that is an ONNX file was asked for by name, so a local model.onnx does not outrank it.
	prefer(func(name string) bool { return b.Dir.byName[name].hub != nil || path.Base(name) == onnxEntry })
	if !slices.ContainsFunc(found, func(name string) bool { return b.Dir.byName[name].hub == nil }) {
		prefer(func(name string) bool { return path.Base(name) == onnxEntry })
	}
	return found
}

// Describe reads the signature from the file, and narrows it to what model.yaml declares.
func (ONNX) Describe(_ context.Context, b *Builder) error {
	if err := b.setONNXOptions(); err != nil {
		return err
	}
	model, err := b.readONNX()
	if err != nil {
		return err
	}
	inputs := model.InputsWith(func(name string) bool { return slices.Contains(tensor.NameList(b.Inputs), name) })
	b.Inputs, err = b.narrowInputs(b.onnxSequence.forCallers(inputs))
	if err != nil {
		return err
	}
	b.Outputs, err = b.narrowOutputs(model.Outputs)
	if err != nil || b.Sequence != nil {
		return err
	}
	// The probe has to make up inputs, which it cannot do without their shapes.
	if len(b.Inputs) > 0 && !slices.ContainsFunc(b.Inputs, func(info tensor.Info) bool { return info.AnyRank }) &&
		!slices.ContainsFunc(slices.Concat(b.Inputs, b.Outputs), func(info tensor.Info) bool { return !info.HasRows() }) {
		b.Batch = &spec.Batch{MaxRows: defaultMaxRows, Probe: true}
	}
	return b.leaveInstancesToCPUs()
}

// leaveInstancesToCPUs changes the default of `instances` for a large model on the CPU. A small one is
// quickest with all requests in one batch, and an ordered one answers them one batch after another.
func (b *Builder) leaveInstancesToCPUs() error {
	if b.config.GPU != nil || b.guessGPU || b.Ordered {
		return nil
	}
	size, err := b.modelSize()
	if size >= spec.LargeWeights {
		b.Instances = 0
	}
	return err
}

// modelSize adds up an ONNX model's files.
func (b *Builder) modelSize() (size byteSize, err error) {
	for _, name := range b.modelFiles {
		info, err := b.Dir.Stat(name)
		if err != nil {
			return 0, err
		}
		size += byteSize(info.Size())
	}
	return size, nil
}

func (b *Builder) readONNX() (onnxfile.Model, error) {
	found := b.onnxCandidates()
	if len(found) == 0 {
		return onnxfile.Model{}, failf(at("runtime"), "is onnx, but the folder has no %s and no source gives one", onnxEntry)
	}
	if len(found) > 1 {
		return onnxfile.Model{}, fmt.Errorf("any of %s could be the model; keep only one, or name it %s", strings.Join(found, ", "), onnxEntry)
	}
	b.Entry = found[0]
	entry := b.Dir.byName[b.Entry]
	fail := func(err error) (onnxfile.Model, error) {
		if entry.hub != nil {
			err = &spec.FieldError{Path: at("source"), Message: fmt.Sprintf("source: %v", err)}
		}
		return onnxfile.Model{}, err
	}
	local, err := b.Dir.LocalPath(b.Entry)
	if err != nil {
		return fail(err)
	}
	model, err := onnxfile.Read(local)
	if err != nil {
		return fail(err)
	}
	b.modelFiles = []string{b.Entry}
	for _, weights := range model.ExternalFiles {
		if name := path.Join(path.Dir(b.Entry), weights); b.Dir.Has(name) {
			b.modelFiles = append(b.modelFiles, name)
			continue
		}
		fix := "copy it there"
		if entry.hub != nil {
			fix = "add it to source or include"
		}
		return fail(fmt.Errorf("%v keeps weights in %q, which is not beside it; %s", entry, weights, fix))
	}
	return model, nil
}

// narrowInputs keeps all of the file's inputs, in its order, since the model needs them.
func (b *Builder) narrowInputs(actual []tensor.Info) ([]tensor.Info, error) {
	inputs := b.rowByRow(actual)
	for i, declared := range b.Inputs {
		info, err := b.narrow(at("inputs", strconv.Itoa(i)), declared, b.Reshapes.Inputs[declared.Name], inputs)
		if err != nil {
			return nil, err
		}
		inputs[slices.Index(tensor.NameList(inputs), info.Name)] = info
	}
	return b.rowByRow(inputs), nil
}

// narrowOutputs keeps only the declared outputs, if there are any.
func (b *Builder) narrowOutputs(actual []tensor.Info) ([]tensor.Info, error) {
	actual = b.rowByRow(actual)
	if len(b.Outputs) == 0 {
		return actual, nil
	}
	var outputs []tensor.Info
	for i, declared := range b.Outputs {
		info, err := b.narrow(at("outputs", strconv.Itoa(i)), declared, b.Reshapes.Outputs[declared.Name], actual)
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, info)
	}
	return b.rowByRow(outputs), nil
}

// rowByRow opens a dimension 0 that is fixed at 1, if max_rows: 1 or a sequence ensures that the model never sees another.
func (b *Builder) rowByRow(infos []tensor.Info) []tensor.Info {
	batch, sequence := b.config.Batch, b.onnxSequence
	if oneRow := batch != nil && batch.MaxRows != nil && *batch.MaxRows == 1 || sequence != nil && sequence.Rows; !oneRow {
		return infos
	}
	infos = slices.Clone(infos)
	for i, info := range infos {
		if len(info.Shape) > 0 && info.Shape[0] == 1 {
			infos[i].Shape = info.Shape.WithRows(-1)
		}
	}
	return infos
}

// narrow lays a declared tensor over the file's tensor of that name. reshape may be nil.
func (b *Builder) narrow(key []string, declared tensor.Info, reshape tensor.Shape, actual []tensor.Info) (tensor.Info, error) {
	info, ok := tensor.FindInfo(actual, declared.Name)
	switch {
	case !ok:
		return info, failf(below(key, "name"), "is %q, which is not among the %s of %s; %s",
			declared.Name, key[0], b.Entry, suggest.Hint(declared.Name, tensor.NameList(actual)))
	case declared.Datatype != 0 && declared.Datatype != info.Datatype:
		return info, failf(below(key, "datatype"), "is %v, but in %s %q is %v", declared.Datatype, b.Entry, info.Name, info.Datatype)
	case declared.Optional && !info.Optional:
		return info, failf(below(key, "optional"), "is true, but in %s %q is not optional", b.Entry, info.Name)
	}
	if reshape != nil && !info.AnyRank && !reshape.Within(info.Shape) {
		return info, failf(below(key, "reshape"), "is %v, but in %s %q has shape %v", reshape, b.Entry, info.Name, info.Shape)
	}
	if declared.Shape != nil {
		if reshape == nil && !info.AnyRank && !declared.Shape.Within(info.Shape) {
			fix := "a declared shape may only give sizes to the file's -1"
			if declared.HasRows() && len(info.Shape) > 0 && declared.Shape.WithRows(1).Within(info.Shape) {
				fix = "set batch: {max_rows: 1} to have the model fed row by row"
			}
			return info, failf(below(key, "shape"), "is %v, but in %s %q has shape %v; %s", declared.Shape, b.Entry, info.Name, info.Shape, fix)
		}
		info.Shape, info.AnyRank = declared.Shape, false
	}
	if opened := b.rowByRow([]tensor.Info{info})[0]; reshape != nil && !slices.Equal(opened.Shape, info.Shape) {
		return info, failf(below(key, "shape"), "must start with -1, and so must its reshape, for the model to be fed row by row")
	}
	info.ContentType = declared.ContentType
	return info, checkContentType(key, info)
}
