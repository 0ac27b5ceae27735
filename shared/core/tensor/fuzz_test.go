package tensor_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Whatever is read must be safe to take apart, and must be written back as the same tensors.
func FuzzCutBinary(f *testing.F) {
	f.Add(tensor.AppendBinary(nil, []tensor.Tensor{
		tensor.New("x", tensor.Shape{2, 1}, []float32{1, 2}), tensor.NewBytes("text", tensor.Shape{2}, []string{"a", ""}),
	}))
	for _, shape := range []tensor.Shape{{1 << 40}, {-1, -1}, {1 << 32, 1 << 32}, {1 << 40, 0}, make(tensor.Shape, 255)} {
		f.Add(tensor.AppendBinary(nil, []tensor.Tensor{{Datatype: tensor.Bytes, Shape: shape}}))
	}
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, body []byte) {
		var tensors []tensor.Tensor
		var err error
		if infertest.Proportionate(t, len(body), func() { tensors, _, err = tensor.CutBinary(body) }); err != nil {
			return
		}
		written := tensor.AppendBinary(nil, tensors)
		require.LessOrEqual(t, len(written), tensor.BinarySize(tensors))
		again, rest, err := tensor.CutBinary(written)
		require.NoError(t, err)
		require.Empty(t, rest)
		require.Equal(t, tensors, again)
		for _, one := range tensors {
			if len(one.Data) > 0 {
				require.Equal(t, one.Data, bytes.Join(one.RowData(), nil))
			}
		}
	})
}
