package batch_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
)

func streaming() *spec.Version {
	v := version(-1)
	v.Streaming, v.Outputs = true, append(v.Outputs, floats("z", -1))
	return v
}

func single(name string, value float32) tensor.Tensor {
	return tensor.New(name, tensor.Shape{1}, []float32{value})
}

// spell yields each value of its input, and then ends with end. A negative value lacks an output.
func spell(end error) runner {
	return func(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
		for _, value := range tensor.Values[float32](b.Inputs[0]) {
			outputs := []tensor.Tensor{single("z", value), single("y", value)}
			if value < 0 {
				outputs = outputs[:1]
			}
			if err := b.Yield(outputs); err != nil {
				return nil, err
			}
		}
		return nil, end
	}
}

func TestAStreamEmitsEachResponseAndThenEnds(t *testing.T) {
	none, all, picked := column(), column(1), column(2, 3)
	picked.Outputs, picked.State = []string{"z"}, infer.State{Handle: 7}
	r := newRig(streaming(), nil, spell(nil))
	r.Handle([]*infer.Job{&none.Job, &all.Job, &picked.Job})
	end := infer.Reply{Final: true}
	require.Equal(t, []infer.Reply{end}, none.replies)
	require.Equal(t, []infer.Reply{{Outputs: []tensor.Tensor{single("y", 1), single("z", 1)}}, end}, all.replies)
	require.Equal(t, []infer.Reply{{Outputs: []tensor.Tensor{single("z", 2)}}, {Outputs: []tensor.Tensor{single("z", 3)}}, end}, picked.replies)
	require.Equal(t, picked.State, r.batches[2].State)
}

func TestAFailedStreamRunsOnce(t *testing.T) {
	left := infer.Errorf(infer.Cancelled, "the caller left")
	for code, c := range map[infer.Code]*call{infer.ModelCrashed: column(1), infer.ModelFailed: column(1, -1, 2), infer.Cancelled: column(1, 2)} {
		ctx, cancel := context.WithCancelCause(t.Context())
		record := c.Emit
		c.Context, c.Emit = ctx, func(reply infer.Reply) {
			if record(reply); code == infer.Cancelled {
				cancel(left)
			}
		}
		r := newRig(streaming(), nil, spell(infer.Errorf(infer.ModelCrashed, "it died")))
		r.Handle([]*infer.Job{&c.Job})
		cancel(nil)
		require.Len(t, r.batches, 1)
		require.Len(t, c.replies, 2)
		require.False(t, c.replies[0].Final)
		require.True(t, c.replies[1].Final)
		require.Equal(t, code, c.replies[1].Err.Code)
	}
}

func TestSequenceRequestsRunWholeAndOnce(t *testing.T) {
	v := version(-1)
	v.Sequence = &spec.Sequence{}
	r := newRig(v, &spec.Batch{MaxRows: 2}, failOn(9, infer.Errorf(infer.ModelCrashed, "it died")))
	small, deadly, large := column(1), column(9), column(2, 3, 4)
	small.State, deadly.State, large.State = infer.State{Handle: 1, New: true}, infer.State{Handle: 2}, infer.State{Handle: 1}
	r.handle(t, small, deadly, large)
	requireEchoed(t, small, large)
	deadly.failure(t, infer.ModelCrashed)
	require.Equal(t, [][]float32{{1}, {9}, {2, 3, 4}}, r.seen())
	for i, c := range []*call{small, deadly, large} {
		require.Equal(t, c.State, r.batches[i].State)
	}
}

type forgetful struct {
	runner
	forgotten []uint64
}

func (f *forgetful) Forget(handle uint64) { f.forgotten = append(f.forgotten, handle) }

func TestForgetReachesARunnerThatKeepsState(t *testing.T) {
	model := &forgetful{runner: echo}
	batch.New(version(-1), nil, model, quiet).Forget(7)
	require.Equal(t, []uint64{7}, model.forgotten)
	require.NotPanics(t, func() { batch.New(version(-1), nil, runner(echo), quiet).Forget(7) })
}
