package spec_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func answerRow(datatype tensor.Datatype, shape tensor.Shape, value string) ([]byte, error) {
	options := spec.HTTPOptions{Paths: map[string]string{"x": "x"}}
	return options.AnswerRow(tensor.Info{Name: "x", Datatype: datatype, Shape: shape}, []byte(`{"x": `+value+`}`))
}

func TestAnswerRow(t *testing.T) {
	for value, want := range map[string]tensor.Tensor{
		`9007199254740993`:       tensor.New("", tensor.Shape{1}, []int64{1<<53 + 1}),
		`"18446744073709551615"`: tensor.New("", tensor.Shape{1}, []uint64{math.MaxUint64}),
		`[-3.0, 1e2, true]`:      tensor.New("", tensor.Shape{1, 3}, []int8{-3, 100, 1}),
		`[true, 0]`:              tensor.New("", tensor.Shape{1, 2}, []bool{true, false}),
		`0.1`:                    tensor.New("", tensor.Shape{1, 1}, []float64{0.1}),
		`[[1, 2], [3, "4.5"]]`:   tensor.New("", tensor.Shape{1, 2, 2}, []float32{1, 2, 3, 4.5}),
		`[1, 2, 3, 4]`:           tensor.FromFloat64s("", tensor.FP16, tensor.Shape{1, 2, 2}, []float64{1, 2, 3, 4}),
		`["\u00e9", 7, {"a":1}]`: tensor.NewBytes("", tensor.Shape{1, 3}, []string{"é", "7", `{"a":1}`}),
		`null`:                   {Datatype: tensor.FP32, Shape: tensor.Shape{1}},
	} {
		got, err := answerRow(want.Datatype, want.Shape.WithRows(-1), value)
		require.NoError(t, err, value)
		require.Equal(t, want.Data, got, value)
	}
}

func TestAnswerRowNeverGuesses(t *testing.T) {
	for _, c := range []struct {
		datatype    tensor.Datatype
		shape       tensor.Shape
		value, want string
	}{
		{tensor.Int64, tensor.Shape{-1}, `1.5`, "a number that INT64 cannot hold"},
		{tensor.Int64, tensor.Shape{-1}, `9007199254740993.0`, "INT64 cannot hold"},
		{tensor.Int64, tensor.Shape{-1}, `9223372036854775808`, "INT64 cannot hold"},
		{tensor.Uint8, tensor.Shape{-1}, `-1`, "UINT8 cannot hold"},
		{tensor.Bool, tensor.Shape{-1}, `2`, "BOOL cannot hold"},
		{tensor.FP16, tensor.Shape{-1}, `70000`, "FP16 cannot hold"},
		{tensor.FP32, tensor.Shape{-1}, `1e39`, "FP32 cannot hold"},
		{tensor.FP32, tensor.Shape{-1}, `"1,5"`, "text that FP32 cannot hold"},
		{tensor.FP32, tensor.Shape{-1}, `[1, 2]`, "a list that FP32 cannot hold"},
		{tensor.FP32, tensor.Shape{-1, 2}, `1`, "a number where a list of 2 belongs"},
		{tensor.FP32, tensor.Shape{-1, 2}, `[]`, "a list of 0 where a list of 2 belongs"},
		{tensor.FP32, tensor.Shape{-1, 2}, `[1, null]`, "a null that FP32 cannot hold"},
		{tensor.FP32, tensor.Shape{-1, 2, 1}, `[[1, 2]]`, "a list of 1 where a list of 2 belongs"},
	} {
		_, err := answerRow(c.datatype, c.shape, c.value)
		require.ErrorContains(t, err, c.want, c.value)
	}
}
