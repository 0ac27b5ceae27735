package triton

import (
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The kinds of Control.
const (
	Start  = "START"
	End    = "END"
	Ready  = "READY"
	CorrID = "CORRID"
)

// Control is an input that tells the model about a request's place in its sequence.
type Control struct {
	Line       int
	Name, Kind string
	Datatype   tensor.Datatype
	// FalseTrue has two values, except for CorrID.
	FalseTrue []float64
}

// State is an output that the next request of a sequence gets as an input.
type State struct {
	Line          int
	Input, Output string
	Datatype      tensor.Datatype
	// Dims may have -1, and Initial has those of a sequence's first request.
	Dims, Initial tensor.Shape
	// File has the first request's values. It is empty for zeros.
	File string
}

// isStateful reports whether sequence_batching does more than route requests.
func (r *reader) isStateful(batching *field) bool {
	return slices.ContainsFunc(slices.Concat(r.all(batching, "control_input"), r.all(batching, "state")), func(f *field) bool { return !f.isDefault() })
}

func (r *reader) controls(batching *field) (controls []Control) {
	kinds := enums["control_kind"]
	for _, input := range r.all(batching, "control_input") {
		f := r.one(input, "control")
		c := Control{Line: input.line, Name: r.text(input, "name"), Kind: strings.TrimPrefix(kinds[r.enum(f, "kind", kinds...)], "CONTROL_SEQUENCE_")}
		switch {
		case c.Name == "" || f == nil:
			r.fail(input, "a control_input needs a name and a control")
		case c.Kind != CorrID:
			c.Datatype, c.FalseTrue = r.falseTrue(f)
		default:
			c.Datatype = r.datatype(f)
			if !slices.Contains([]tensor.Datatype{tensor.Uint64, tensor.Int64, tensor.Uint32, tensor.Int32, tensor.Bytes}, c.Datatype) {
				r.fail(f, "CONTROL_SEQUENCE_CORRID needs a data_type of TYPE_UINT64, TYPE_INT64, TYPE_UINT32, TYPE_INT32 or TYPE_STRING")
			}
		}
		controls = append(controls, c)
	}
	return controls
}

func (r *reader) falseTrue(control *field) (datatype tensor.Datatype, values []float64) {
	ints, floats, flags := r.all(control, "int32_false_true"), r.all(control, "fp32_false_true"), r.all(control, "bool_false_true")
	for _, f := range ints {
		datatype, values = tensor.Int32, append(values, float64(r.number(f, -1<<31, 1<<31-1)))
	}
	for _, f := range floats {
		value, _ := r.value(f, "float").(float64)
		datatype, values = tensor.FP32, append(values, value)
	}
	for _, f := range flags {
		value := 0.0
		if on, _ := r.value(f, "flag").(bool); on {
			value = 1
		}
		datatype, values = tensor.Bool, append(values, value)
	}
	if len(values) != 2 || max(len(ints), len(floats), len(flags)) != 2 {
		r.fail(control, "a control needs two values in one of int32_false_true, fp32_false_true and bool_false_true")
	}
	return datatype, values
}

func (r *reader) states(batching *field) (states []State) {
	for _, f := range r.all(batching, "state") {
		s := State{Line: f.line, Input: r.text(f, "input_name"), Output: r.text(f, "output_name"), Datatype: r.datatype(f), Dims: r.shape(f, "dims")}
		if s.Input == "" || s.Output == "" || s.Datatype == 0 {
			r.fail(f, "a state needs an input_name, an output_name and a data_type")
		}
		for _, dim := range s.Dims {
			s.Initial = append(s.Initial, max(dim, -dim)) // Triton starts an open dimension at 1.
		}
		if initial := r.one(f, "initial_state"); initial != nil {
			r.initialState(initial, &s)
		}
		states = append(states, s)
	}
	return states
}

func (r *reader) initialState(f *field, s *State) {
	r.text(f, "name") // only a label
	s.Initial, s.File = r.shape(f, "dims"), r.text(f, "data_file")
	switch datatype := r.datatype(f); {
	case r.flag(f, "zero_data") == (s.File != ""):
		r.fail(f, "an initial_state needs either zero_data: true or a data_file")
	case datatype != s.Datatype:
		r.fail(f, "an initial_state needs the data_type of its state, which is %v", s.Datatype)
	case slices.Contains(s.Initial, -1) || !s.Dims.Fits(s.Initial):
		r.fail(f, "initial_state has dims %v; they must fit the state's %v, and have no -1", s.Initial, s.Dims)
	}
}
