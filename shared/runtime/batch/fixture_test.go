package batch_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

var quiet = slog.New(slog.DiscardHandler)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// runner is a model written as a function.
type runner func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error)

func (r runner) Run(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) { return r(ctx, b) }
func (runner) Close() error                                                      { return nil }

// echo returns its first input as "y".
func echo(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
	return []tensor.Tensor{b.Inputs[0].Renamed("y")}, nil
}

// failOn is echo, but for batches that hold value.
func failOn(value float32, err error) runner {
	return func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		if slices.Contains(tensor.Values[float32](b.Inputs[0]), value) {
			return nil, err
		}
		return echo(ctx, b)
	}
}

func floats(name string, shape ...int) tensor.Info {
	return tensor.Info{Name: name, Datatype: tensor.FP32, Shape: shape}
}

// version describes a model from "x" to "y", both of the given shape.
func version(shape ...int) *spec.Version {
	return &spec.Version{Model: "m", Number: 1, Inputs: []tensor.Info{floats("x", shape...)}, Outputs: []tensor.Info{floats("y", shape...)}}
}

// rig is a Handler that remembers the batches that its model was given.
type rig struct {
	*batch.Handler
	batches []infer.Batch
}

func newRig(v *spec.Version, merge *spec.Batch, model runner) *rig {
	r := &rig{}
	r.Handler = batch.New(v, merge, runner(func(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		r.batches = append(r.batches, b)
		return model(ctx, b)
	}), quiet)
	return r
}

// handle runs calls and checks that each was ended exactly once.
func (r *rig) handle(t require.TestingT, calls ...*call) {
	var jobs []*infer.Job
	for _, c := range calls {
		jobs = append(jobs, &c.Job)
	}
	r.Handle(jobs)
	for deferred := r.TakeDeferred(); len(deferred) > 0; {
		n := 1
		if deferred[0].Lane == infer.Live {
			n = len(deferred)
		}
		r.Handle(deferred[:n])
		deferred = deferred[n:]
	}
	for _, c := range calls {
		require.Len(t, c.replies, 1)
		require.True(t, c.replies[0].Final)
	}
}

// seen lists the values of the first input of each batch.
func (r *rig) seen() [][]float32 {
	var values [][]float32
	for _, b := range r.batches {
		values = append(values, tensor.Values[float32](b.Inputs[0]))
	}
	return values
}

// call is a job with the replies that it got.
type call struct {
	infer.Job
	replies []infer.Reply
}

func newCall(inputs ...tensor.Tensor) *call {
	c := &call{}
	c.Inputs, c.Context = inputs, context.Background()
	c.Emit = func(reply infer.Reply) { c.replies = append(c.replies, reply) }
	return c
}

// column is a call with one row for each value.
func column(values ...float32) *call {
	return newCall(tensor.New("x", tensor.Shape{len(values)}, values))
}

// row is a call with one row that holds values.
func row(values ...float32) *call {
	return newCall(tensor.New("x", tensor.Shape{1, len(values)}, values))
}

func (c *call) outputs(t require.TestingT) []tensor.Tensor {
	require.Nil(t, c.replies[0].Err)
	return c.replies[0].Outputs
}

func (c *call) failure(t require.TestingT, code infer.Code) string {
	require.NotNil(t, c.replies[0].Err)
	require.Equal(t, code, c.replies[0].Err.Code, c.replies[0].Err.Message)
	require.Empty(t, c.replies[0].Outputs)
	return c.replies[0].Err.Message
}

func requireEchoed(t require.TestingT, calls ...*call) {
	for _, c := range calls {
		require.Equal(t, []tensor.Tensor{c.Inputs[0].Renamed("y")}, c.outputs(t))
	}
}
