package modeldir

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir/internal/triton"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// MaxStateBytes bounds all that one sequence of an ONNX model carries from a request to the next.
const MaxStateBytes = 1 << 30

// The kinds of ONNXControl.
const (
	ControlStart = triton.Start
	ControlEnd   = triton.End
	ControlReady = triton.Ready
	ControlID    = triton.CorrID
)

// ONNXSequence has the inputs of an ONNX file that sequence_batching provides, and callers do not.
// Its JSON form is stored data, in a version's With.
type ONNXSequence struct {
	// Rows means that every tensor has a dimension 0 for the batch, in which a request has one row.
	Rows     bool          `json:"rows,omitempty"`
	Controls []ONNXControl `json:"controls,omitempty"`
	States   []ONNXState   `json:"states,omitempty"`
}

// ONNXControl is an input with one element, which tells a request's place in its sequence.
type ONNXControl struct {
	Input tensor.Info `json:"input"`
	Kind  string      `json:"kind"`
	// FalseTrue has two values, except for ControlID.
	FalseTrue []float64 `json:"false_true,omitempty"`
}

// ONNXState is an input that gets what Output was in the sequence's last run.
type ONNXState struct {
	// Input is as the file has it.
	Input  tensor.Info `json:"input"`
	Output string      `json:"output"`
	// Initial is the shape in a sequence's first run, and File has those values. Without one they are zeros or empty strings.
	Initial tensor.Shape `json:"initial"`
	File    string       `json:"file,omitempty"`
}

// storedONNX is the With of an ONNX version.
type storedONNX struct {
	ONNXOptions
	Sequence *ONNXSequence `json:"sequence,omitempty"`
}

// ReadONNXSequence is for an ONNX version that has sequences.
func ReadONNXSequence(v *spec.Version) (*ONNXSequence, error) {
	var stored storedONNX
	if err := json.Unmarshal(v.With, &stored); err != nil || stored.Sequence == nil {
		return nil, fmt.Errorf("%v has sequences, but its control inputs and state cannot be read; push it again", v)
	}
	return stored.Sequence, nil
}

// Inputs lists those that it provides. A nil one has none.
func (s *ONNXSequence) Inputs() (inputs []tensor.Info) {
	if s == nil {
		return nil
	}
	for _, control := range s.Controls {
		inputs = append(inputs, control.Input)
	}
	for _, state := range s.States {
		inputs = append(inputs, state.Input)
	}
	return inputs
}

// forCallers leaves the inputs that it does not provide.
func (s *ONNXSequence) forCallers(inputs []tensor.Info) []tensor.Info {
	provided := tensor.NameList(s.Inputs())
	return slices.DeleteFunc(slices.Clone(inputs), func(info tensor.Info) bool { return slices.Contains(provided, info.Name) })
}

// First returns the state of a sequence's first run. file is where File is on this machine, if there is one.
func (s ONNXState) First(file string) (t tensor.Tensor, err error) {
	t = tensor.Tensor{Name: s.Input.Name, Datatype: s.Input.Datatype, Shape: s.Initial}
	if s.File == "" {
		t.Data = make([]byte, s.leastBytes())
	} else if t.Data, err = os.ReadFile(file); err != nil {
		return t, err
	}
	return t, t.Validate()
}

// leastBytes is the size of the first state, if all strings in it are empty.
func (s ONNXState) leastBytes() int {
	if s.Input.Datatype == tensor.Bytes {
		return s.Initial.Elements() * len(tensor.AppendElement(nil, ""))
	}
	return s.Initial.Elements() * s.Input.Datatype.Size()
}

// onnxSequence checks the control inputs and the state against the model's file. It is nil for a model without them.
func (t *tritonModel) onnxSequence(b *Builder, model onnxfile.Model) (*ONNXSequence, error) {
	if t.Sequences == nil {
		return nil, nil
	}
	s, inputs := &ONNXSequence{Rows: t.MaxBatchSize > 0}, slices.Concat(model.Inputs, model.Defaults)
	for _, given := range t.Sequences.Controls {
		info, err := t.providedInput(s, given.Name, given.Datatype, inputs)
		rank := len(info.Shape)
		if info.AnyRank {
			rank = len(withRows(tensor.Shape{1}, s.Rows))
		}
		shape := slices.Repeat(tensor.Shape{1}, rank)
		if err == nil && !info.AnyRank && !info.Shape.Fits(shape) {
			err = fmt.Errorf("gets one element, but in the ONNX file it has shape %v", info.Shape)
		}
		if err != nil {
			return nil, t.at(given.Line).errorf("control_input %q %v", given.Name, err)
		}
		s.Controls = append(s.Controls, ONNXControl{tensor.Info{Name: info.Name, Datatype: info.Datatype, Shape: shape}, given.Kind, given.FalseTrue})
	}
	for _, given := range t.Sequences.States {
		info, err := t.providedInput(s, given.Input, given.Datatype, inputs)
		state := ONNXState{Input: info, Output: given.Output, Initial: given.Initial}
		if s.Rows {
			state.Initial = append(tensor.Shape{1}, given.Initial...)
		}
		if err == nil {
			err = state.check(model.Outputs)
		}
		if err == nil && given.File != "" {
			err = state.setFile(b.Dir, given.File)
		}
		if err != nil {
			return nil, t.at(given.Line).errorf("state %q %v", given.Input, err)
		}
		s.States = append(s.States, state)
	}
	return s, nil
}

// providedInput finds an input of the file that s is about to provide. Its error continues the input's name.
func (t *tritonModel) providedInput(s *ONNXSequence, name string, datatype tensor.Datatype, inputs []tensor.Info) (tensor.Info, error) {
	info, ok := tensor.FindInfo(inputs, name)
	switch {
	case !ok:
		return info, fmt.Errorf("is not among the inputs of the ONNX file; %s", suggest.Hint(name, tensor.NameList(inputs)))
	case info.Datatype != datatype:
		return info, fmt.Errorf("is %v, but in the ONNX file it is %v", datatype, info.Datatype)
	case slices.Contains(tensor.NameList(s.Inputs()), name) || slices.ContainsFunc(t.Inputs, func(given triton.Tensor) bool { return given.Name == name }):
		return info, fmt.Errorf("is also listed elsewhere; only one input, control_input or state may have the name %q", name)
	}
	return info, nil
}

// check compares a state with the file. Its error continues the state's name.
func (s ONNXState) check(outputs []tensor.Info) error {
	switch output, ok := tensor.FindInfo(outputs, s.Output); {
	case !ok:
		return fmt.Errorf("has output_name %q, which is not among the outputs of the ONNX file; %s", s.Output, suggest.Hint(s.Output, tensor.NameList(outputs)))
	case output.Datatype != s.Input.Datatype:
		return fmt.Errorf("is %v, but in the ONNX file its output %q is %v", s.Input.Datatype, s.Output, output.Datatype)
	case !s.Input.AnyRank && !s.Input.Shape.Fits(s.Initial):
		return fmt.Errorf("starts with shape %v, but in the ONNX file it has %v", s.Initial, s.Input.Shape)
	case s.Initial.Validate() != nil || s.leastBytes() > MaxStateBytes:
		return fmt.Errorf("starts with shape %v, which is too large; the limit is %d bytes", s.Initial, MaxStateBytes)
	}
	return nil
}

// setFile takes an initial_state's data_file. Its error continues the state's name.
func (s *ONNXState) setFile(dir *FileSet, name string) error {
	s.File = spec.FileName(path.Join("initial_state", name), dir)
	if !dir.Has(s.File) {
		return fmt.Errorf("starts from %s, which is not a file in the model's folder", s.File)
	}
	if info, err := dir.Stat(s.File); err == nil && info.Size() > MaxStateBytes {
		return fmt.Errorf("starts from %s, which has %d bytes; the limit is %d", s.File, info.Size(), MaxStateBytes)
	}
	if _, err := s.First(dir.byName[s.File].local); err != nil {
		return fmt.Errorf("cannot start from %s, which must have just the raw values: %w", s.File, err)
	}
	return nil
}
