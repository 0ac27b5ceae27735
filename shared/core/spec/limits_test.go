package spec_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func TestRequestsAreHeldToTheLimits(t *testing.T) {
	data := make([]byte, 1<<24+1)
	flags := func(name string, shape ...int) tensor.Tensor {
		return tensor.Tensor{Name: name, Datatype: tensor.Bool, Shape: shape, Data: data[:tensor.Shape(shape).Elements()]}
	}
	inputs := func(tensors ...tensor.Tensor) infer.Request { return infer.Request{Inputs: tensors} }
	parameter := func(value string) infer.Request {
		return infer.Request{Parameters: infer.Parameters(`{"a":` + value + `}`)}
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for i, c := range []struct {
		batch   *spec.Batch
		request infer.Request
		want    string
	}{
		{&spec.Batch{}, inputs(flags("a", 1<<24, 1)), ""},
		{&spec.Batch{}, inputs(flags("a", 1<<24+1, 1)), "16777217 rows; the limit is 16777216"},
		{nil, inputs(flags("a", 1<<24+1, 1)), ""},
		{nil, inputs(flags("a", 1<<16, 0)), ""},
		{nil, inputs(flags("a", 1<<16+1, 0)), "65537 rows that hold no data; the limit is 65536"},
		{nil, inputs(flags("a", 1<<20, 0), flags("b", 1<<20, 1)), ""},
		{nil, inputs(flags("a", 1<<20, 0), flags("b", 1, 1)), "rows that hold no data"},
		{nil, inputs(flags("a", 0, 1<<24)), ""},
		{nil, inputs(flags("a", 0, 1<<24+1)), "multiply to at most 16777216"},
		{nil, inputs(tensor.Tensor{Name: "a", Datatype: tensor.Bool, Shape: tensor.Shape{1, 2}, Data: []byte{1, 2}}), "element 1 is the byte 2"},
		{nil, parameter(nested(100)), ""},
		{nil, parameter(nested(101)), "nested more than 100 deep"},
		{nil, parameter(`"\"` + nested(101) + strings.Repeat("1", 4301) + `"`), ""},
		{nil, parameter(strings.Repeat("1", 4300)), ""},
		{nil, parameter(strings.Repeat("1", 4301)), "more than 4300 digits"},
		{nil, parameter(`"` + strings.Repeat("a", infer.MaxParametersSize) + `"`), "the limit is 65536"},
		{nil, parameter("\"\xff\""), "one JSON object"},
		{nil, parameter("1}"), "one JSON object"},
		{nil, infer.Request{Parameters: "[]"}, "one JSON object"},
	} {
		v := &spec.Version{Batch: c.batch}
		for _, name := range []string{"a", "b"} {
			v.Inputs = append(v.Inputs, tensor.Info{Name: name, Datatype: tensor.Bool, Shape: tensor.Shape{-1, -1}, Optional: true})
		}
		if err := v.CheckRequest(&c.request); c.want == "" {
			require.NoError(t, err, "case %d", i)
		} else {
			require.ErrorContains(t, err, c.want, "case %d", i)
			require.True(t, infer.AsError(err).Code.BadRequest())
		}
	}
}
