package python_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const echo = `
class Model:
    def predict(self, inputs):
        assert all(x.flags.writeable and x.flags.aligned for x in inputs.values())
        return inputs
`

// everyDatatype has an optional output named for each datatype.
func everyDatatype() (infos []tensor.Info) {
	for d := tensor.Bool; d.Valid(); d++ {
		infos = append(infos, tensor.Info{Name: d.String(), Datatype: d, Shape: tensor.Shape{-1}, Optional: true})
	}
	return infos
}

func TestTensorsSurviveTheRoundTrip(t *testing.T) {
	t.Parallel()
	infos := everyDatatype()
	for i := range infos {
		infos[i].AnyRank = true
	}
	f := newFixture(t, echo, infos...).load(t)
	require.False(t, f.TakesProgress())
	var sent, received [][]tensor.Tensor
	random := rand.New(rand.NewPCG(1, 2))
	for _, shape := range []tensor.Shape{{}, {0}, {3}, {2, 0, 4}, {2, 3, 5}, {400, 1000}, {1}} {
		values, texts := make([]float64, shape.Elements()), make([]string, shape.Elements())
		for i := range values {
			values[i], texts[i] = float64(random.IntN(2)), []string{"", "a\x00", "\xff\xfe"}[random.IntN(3)]
		}
		var inputs []tensor.Tensor
		for _, info := range infos {
			if info.Datatype == tensor.Bytes {
				inputs = append(inputs, tensor.NewBytes(info.Name, shape, texts))
			} else {
				inputs = append(inputs, tensor.FromFloat64s(info.Name, info.Datatype, shape, values))
			}
		}
		outputs, err := f.Run(t.Context(), infer.Batch{Inputs: inputs})
		require.NoError(t, err)
		sent, received = append(sent, inputs), append(received, outputs)
	}
	for i := range sent {
		require.Equal(t, tensor.AppendBinary(nil, sent[i]), tensor.AppendBinary(nil, received[i]))
	}
}

const evaluator = `
import numpy as np

class Torchlike:
    """Has the methods through which a torch tensor is read."""
    dtype = "torch.float32"
    def detach(self): return self
    def cpu(self): return self
    def numpy(self): return np.array([1.5], np.float32)

class Model:
    def predict(self, inputs):
        return eval(inputs["code"].item())
`

func TestSafeCasts(t *testing.T) {
	t.Parallel()
	f := newFixture(t, evaluator, everyDatatype()...).load(t)
	one, two := tensor.Shape{1}, tensor.Shape{2}
	for result, want := range map[string]tensor.Tensor{
		`dict(FP32=np.array([0.1, -np.inf]))`:      tensor.New("FP32", two, []float32{0.1, float32(math.Inf(-1))}),
		`dict(FP32=[1, 2], INT8=None)`:             tensor.New("FP32", two, []float32{1, 2}),
		`dict(FP32=0.5)`:                           tensor.New("FP32", one, []float32{0.5}),
		`dict(FP32=np.array([1, 2], ">f4"))`:       tensor.New("FP32", two, []float32{1, 2}),
		`dict(FP32=np.array([1, 2.5], object))`:    tensor.New("FP32", two, []float32{1, 2.5}),
		`dict(FP32=[Torchlike()])`:                 tensor.New("FP32", tensor.Shape{1, 1}, []float32{1.5}),
		`dict(INT64=np.arange(4).reshape(2, 2).T)`: tensor.New("INT64", tensor.Shape{2, 2}, []int64{0, 2, 1, 3}),
		`dict(INT32=np.arange(4).reshape(2, 2).T)`: tensor.New("INT32", tensor.Shape{2, 2}, []int32{0, 2, 1, 3}),
		`dict(INT8=np.array([-128, 127]))`:         tensor.New("INT8", two, []int8{-128, 127}),
		`dict(UINT64=[1, 2**64 - 1])`:              tensor.New("UINT64", two, []uint64{1, math.MaxUint64}),
		`dict(INT32=[])`:                           tensor.New("INT32", tensor.Shape{0}, []int32{}),
		`dict(BOOL=[0, 1])`:                        tensor.New("BOOL", two, []bool{false, true}),
		`dict(BF16=[1.00390625, 1.01171875])`:      tensor.FromFloat64s("BF16", tensor.BF16, two, []float64{1, 1.015625}),
		`dict(BYTES="é")`:                          tensor.NewBytes("BYTES", one, []string{"é"}),
		`dict(BYTES=np.array(["a", "bc"]))`:        tensor.NewBytes("BYTES", two, []string{"a", "bc"}),
		`dict(BYTES=[b"a\0", bytearray(b"b\0")])`:  tensor.NewBytes("BYTES", two, []string{"a\x00", "b\x00"}),
	} {
		outputs, err := f.Run(t.Context(), code(result))
		require.NoError(t, err, result)
		require.Equal(t, []tensor.Tensor{want}, outputs, result)
	}
	outputs, err := f.Run(t.Context(), code(`dict(FP64=1, BOOL=True)`))
	require.NoError(t, err)
	require.Equal(t, []string{"BOOL", "FP64"}, []string{outputs[0].Name, outputs[1].Name})
}

func TestBadOutputsFailTheModel(t *testing.T) {
	t.Parallel()
	infos := everyDatatype()
	infos[len(infos)-1].Optional = false
	f := newFixture(t, evaluator, infos...).load(t)
	for result, want := range map[string]string{
		`None`:                     "must return a dict",
		`{}`:                       `did not return the output "BF16"`,
		`dict(z=1)`:                `unknown output "z"`,
		`dict(INT64=[1.0])`:        `output "INT64" cannot be INT64: it is float64`,
		`dict(INT64=np.ones(2))`:   "it is float64",
		`dict(UINT8=[0, 256])`:     "256 is outside the range 0 to 255",
		`dict(UINT64=[-1])`:        "-1 is outside the range",
		`dict(BOOL=[2])`:           "2 is outside the range 0 to 1",
		`dict(FP16=[1e6])`:         "1000000.0 is out of range",
		`dict(BF16=[3.4e38])`:      "3.4e+38 is out of range",
		`dict(FP32=["1"])`:         "it holds text",
		`dict(FP32=[1, None])`:     "not all numbers",
		`dict(FP32=[1j])`:          "it holds complex128",
		`dict(FP32=[[1], [1, 2]])`: `output "FP32" cannot be FP32`,
		`dict(BYTES=[1])`:          "it holds int, where bytes or str is needed",
		`dict(UINT8=np.broadcast_to(np.uint8(0), [1 << 31]))`: "the limit is 1073741824",
	} {
		f.fails(t, code(result), infer.ModelFailed, want)
	}
}

func BenchmarkNoOp(b *testing.B) {
	for name, shape := range map[string]tensor.Shape{"row": {1, 4}, "image": {1, 3, 224, 224}} {
		b.Run(name, func(b *testing.B) {
			const source = "class Model:\n  def predict(self, inputs): return inputs"
			f := newFixture(b, source, tensor.Info{Name: "x", Datatype: tensor.FP32, Shape: shape}).load(b)
			batch := infer.Batch{Inputs: []tensor.Tensor{tensor.New("x", shape, make([]float32, shape.Elements()))}, Timeout: time.Minute}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := f.Run(b.Context(), batch); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
