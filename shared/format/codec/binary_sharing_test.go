package codec

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestOnlyLargeAlignedInputsShareTheBody(t *testing.T) {
	v := &spec.Version{Model: "m", Inputs: []tensor.Info{{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1}}}}
	memory := make([]byte, 2*MaxCopied)
	for _, c := range []struct {
		body   []byte
		shared bool
	}{{memory, true}, {memory[:MaxCopied], false}, {memory[1 : MaxCopied+5], false}} {
		call, err := DecodeBinary(v, "0", c.body)
		require.NoError(t, err)
		require.Equal(t, c.shared, &call.Inputs[0].Data[0] == &c.body[0])
	}
}

func TestAnAnswerInPiecesKeepsItsOrder(t *testing.T) {
	var outputs []tensor.Tensor
	var data []byte
	for i, size := range []int{3, MaxCopied + 1, 5} {
		outputs = append(outputs, tensor.New(string(rune('a'+i)), tensor.Shape{size}, bytes.Repeat([]byte{byte(i)}, size)))
		data = append(data, outputs[i].Data...)
	}
	answer, err := EncodeAnswerApart(nil, Call{Form: V2, BinaryOutputs: true}, "m", 1, outputs)
	require.NoError(t, err)
	require.Same(t, &outputs[1].Data[0], &answer.Rest[0][0])
	require.Equal(t, answer.JSONSize+len(data), answer.Size())
	require.Equal(t, data, answer.Joined().Body[answer.JSONSize:])
}
