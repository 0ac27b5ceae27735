package batch_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	poison = 13
	hidden = 3
)

func encoderVersion() *spec.Version {
	return &spec.Version{
		Model: "encoder",
		Inputs: []tensor.Info{
			{Name: "ids", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}},
			{Name: "words", Datatype: tensor.Bytes, Shape: tensor.Shape{-1, -1, -1}},
			{Name: "bias", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, Optional: true},
		},
		Outputs: []tensor.Info{
			floats("pooled", -1, -1), floats("states", -1, -1, -1), floats("attention", -1, 1, -1, -1),
			{Name: "tokens", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, AnyRank: true},
		},
	}
}

// encoder is shaped like a text model: id 0 is padding, and its outputs follow the
// length in no, one or two dimensions. Its hidden size is a likely length.
func encoder(_ context.Context, b infer.Batch) ([]tensor.Tensor, error) {
	ids, rows, length := tensor.Values[int64](b.Inputs[0]), b.Inputs[0].Shape[0], b.Inputs[0].Shape[1]
	if slices.Contains(ids, poison) {
		return nil, infer.Errorf(infer.InvalidInput, "poison")
	}
	var pooled, states, attention []float32
	for row := range rows {
		own := ids[row*length:][:length]
		sum := float32(len(b.Parameters))
		if bias, ok := tensor.Find(b.Inputs, "bias"); ok {
			sum += tensor.Values[float32](bias)[row]
		}
		for _, id := range own {
			sum += float32(id)
			states = append(states, float32(id), sum, -sum)
			for _, other := range own {
				attention = append(attention, float32(100*id+other))
			}
		}
		pooled = append(pooled, sum, 2*sum, 3*sum)
	}
	return []tensor.Tensor{
		tensor.New("pooled", tensor.Shape{rows, hidden}, pooled),
		tensor.New("states", tensor.Shape{rows, length, hidden}, states),
		tensor.New("attention", tensor.Shape{rows, 1, length, length}, attention),
		b.Inputs[1].Renamed("tokens"),
	}, nil
}

func drawCall(t *rapid.T) *call {
	rows := rapid.SampledFrom([]int{1, 1, 1, 2, 3, 9}).Draw(t, "rows")
	length := rapid.SampledFrom([]int{0, 1, 2, hidden, 4, 30}).Draw(t, "length")
	width := rapid.SampledFrom([]int{2, 2, 2, 1}).Draw(t, "width")
	first := rapid.IntRange(poison+1, 99).Draw(t, "first")
	ids, words := make([]int64, rows*length), make([]string, rows*length*width)
	for i := range ids {
		ids[i] = int64(first + i)
	}
	for i := range words {
		words[i] = strings.Repeat(string(rune(first+i)), i%3)
	}
	if len(ids) > 0 && rapid.IntRange(0, 7).Draw(t, "poisoned") == 7 {
		ids[rapid.IntRange(0, len(ids)-1).Draw(t, "where")] = poison
	}
	c := newCall(tensor.New("ids", tensor.Shape{rows, length}, ids), tensor.NewBytes("words", tensor.Shape{rows, length, width}, words))
	if rapid.IntRange(0, 4).Draw(t, "biased") == 4 {
		c.Inputs = append(c.Inputs, tensor.New("bias", tensor.Shape{rows}, slices.Repeat([]float32{float32(first)}, rows)))
	}
	c.Parameters = rapid.SampledFrom([]infer.Parameters{"", "", "", `{"k":1}`}).Draw(t, "parameters")
	c.Outputs = rapid.SampledFrom([][]string{nil, {"pooled"}, {"tokens", "attention"}}).Draw(t, "outputs")
	return c
}

func requireSameAsAlone(t *rapid.T, c *call) {
	want, err := encoder(t.Context(), infer.Batch{Inputs: c.Inputs, Parameters: c.Parameters})
	if err != nil {
		c.failure(t, infer.InvalidInput)
		return
	}
	want = slices.DeleteFunc(want, func(output tensor.Tensor) bool {
		return c.Outputs != nil && !slices.Contains(c.Outputs, output.Name)
	})
	got := c.outputs(t)
	require.Len(t, got, len(want))
	for i := range want {
		require.Equal(t, want[i].Name, got[i].Name)
		require.Equal(t, want[i].Shape, got[i].Shape, want[i].Name)
		require.Equal(t, string(want[i].Data), string(got[i].Data), want[i].Name)
	}
}

func TestEveryJobGetsWhatItWouldAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		merge := &spec.Batch{MaxRows: rapid.SampledFrom([]int{8, 16, 4, 2, 1}).Draw(t, "max rows")}
		if rapid.IntRange(0, 3).Draw(t, "pad") < 3 {
			merge.Pad = map[string]float64{"ids": 0, "words": 0}
			merge.Trim = map[string][]int{"pooled": {}, "states": {1}, "attention": {2, 3}, "tokens": {1}}
		}
		r := newRig(encoderVersion(), merge, encoder)
		for range 3 {
			calls := rapid.SliceOfN(rapid.Custom(drawCall), 0, 20).Draw(t, "calls")
			r.handle(t, calls...)
			for _, c := range calls {
				requireSameAsAlone(t, c)
			}
		}
		for _, b := range r.batches {
			require.LessOrEqual(t, b.Inputs[0].Rows(), merge.MaxRows)
			for _, input := range b.Inputs {
				require.NoError(t, input.Validate())
			}
		}
	})
}
