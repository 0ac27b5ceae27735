package onnx

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
)

// loadSequences loads the file as a model without state, whose signature has the control inputs and the state too.
func loadSequences(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	v := r.Version
	config, err := modeldir.ReadONNXSequence(v)
	if err != nil {
		return nil, err
	}
	inner := *v
	inner.Sequence, inner.Instances = nil, r.Instances()
	inner.Inputs, inner.Outputs = slices.Concat(v.Inputs, config.Inputs()), slices.Clone(v.Outputs)
	first := make([]tensor.Tensor, len(config.States))
	for i, state := range config.States {
		first[i], err = state.First(filepath.Join(r.Dir, filepath.FromSlash(state.File)))
		if err != nil {
			return nil, fmt.Errorf("reading the initial state: %w", err)
		}
		if _, listed := tensor.FindInfo(inner.Outputs, state.Output); !listed {
			inner.Outputs = append(inner.Outputs, tensor.Info{Name: state.Output, Datatype: state.Input.Datatype, AnyRank: true})
		}
	}
	r.Version = &inner
	runners, err := Runtime{}.Load(ctx, r)
	for i, runner := range runners {
		runners[i] = &sequencer{Runner: runner, version: v, config: config, first: first, states: map[uint64][]tensor.Tensor{}}
	}
	return runners, err
}

// sequencer does for one instance what Triton's sequence batcher does: it adds control inputs, and carries each sequence's state.
type sequencer struct {
	infer.Runner
	version *spec.Version
	config  *modeldir.ONNXSequence
	// first is the state that sequences begin with. They share it, since no run changes its inputs.
	first []tensor.Tensor

	mu     sync.Mutex // guards states
	states map[uint64][]tensor.Tensor
}

var _ infer.Forgetter = (*sequencer)(nil)

func (s *sequencer) Forget(handle uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.states, handle)
}

// Run takes one job. If it fails, the state stays as it was before the run.
func (s *sequencer) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	place, err := batch.Jobs[0].Sequence()
	if err != nil {
		return nil, err
	}
	controls, err := s.controls(batch.Inputs, place)
	if err != nil {
		return nil, err
	}
	held := batch.State
	s.mu.Lock()
	state, open := s.states[held.Handle]
	s.mu.Unlock()
	if held.New {
		state = s.first
	} else if !open {
		return nil, place.Lost(s.version.Model)
	}
	batch.Inputs, batch.State = slices.Concat(batch.Inputs, controls, state), infer.State{}
	outputs, err := s.Runner.Run(ctx, batch)
	if err == nil {
		state, err = s.nextState(outputs)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.states[held.Handle] = state
	s.mu.Unlock()
	return slices.DeleteFunc(outputs, func(t tensor.Tensor) bool {
		_, served := tensor.FindInfo(s.version.Outputs, t.Name)
		return !served
	}), nil
}

// controls makes the control inputs that go with a request's own. Its error is the caller's mistake.
func (s *sequencer) controls(inputs []tensor.Tensor, place infer.Sequence) (controls []tensor.Tensor, err error) {
	for _, input := range inputs {
		if s.config.Rows && input.Rows() != 1 {
			return nil, infer.Errorf(infer.InvalidInput, "model %q takes one row in each request of a sequence, but %q has %d", s.version.Model, input.Name, input.Rows())
		}
	}
	for _, control := range s.config.Controls {
		var t tensor.Tensor
		switch info, kind := control.Input, control.Kind; {
		case kind == modeldir.ControlID:
			t, err = correlationID(info, place.ID)
		case kind == modeldir.ControlReady, kind == modeldir.ControlStart && place.Start, kind == modeldir.ControlEnd && place.End:
			t = tensor.FromFloat64s(info.Name, info.Datatype, info.Shape, control.FalseTrue[1:])
		default:
			t = tensor.FromFloat64s(info.Name, info.Datatype, info.Shape, control.FalseTrue[:1])
		}
		if err != nil {
			return nil, err
		}
		controls = append(controls, t)
	}
	return controls, nil
}

func correlationID(info tensor.Info, id string) (tensor.Tensor, error) {
	if info.Datatype == tensor.Bytes {
		return tensor.NewBytes(info.Name, info.Shape, []string{id}), nil
	}
	most := uint64(math.MaxUint64) >> (64 - 8*info.Datatype.Size())
	if info.Datatype == tensor.Int32 || info.Datatype == tensor.Int64 {
		most /= 2
	}
	number, err := strconv.ParseUint(id, 10, 64)
	if err != nil || number == 0 || number > most {
		return tensor.Tensor{}, infer.Errorf(infer.InvalidInput, "the parameter sequence_id must be a number from 1 to %d for this model", most)
	}
	data := binary.LittleEndian.AppendUint64(nil, number)[:info.Datatype.Size()]
	return tensor.Tensor{Name: info.Name, Datatype: info.Datatype, Shape: info.Shape, Data: data}, nil
}

// nextState picks the state from a run's outputs. One that the next run could not take is this run's failure.
func (s *sequencer) nextState(outputs []tensor.Tensor) ([]tensor.Tensor, error) {
	next := make([]tensor.Tensor, len(s.config.States))
	for i, state := range s.config.States {
		output, ok := tensor.Find(outputs, state.Output)
		if !ok {
			return nil, infer.Errorf(infer.ModelFailed, "model %q gave no output %q, which is its state", s.version.Model, state.Output)
		}
		next[i] = output.Renamed(state.Input.Name)
		if err := state.Input.Check(next[i]); err != nil {
			return nil, infer.Errorf(infer.ModelFailed, "model %q: output %q cannot be the next state: %v", s.version.Model, state.Output, err)
		}
	}
	if size := tensor.DataSize(next); size > modeldir.MaxStateBytes {
		return nil, infer.Errorf(infer.TooLarge, "model %q: the sequence's state has grown to %d bytes; the limit is %d", s.version.Model, size, modeldir.MaxStateBytes)
	}
	return next, nil
}
