package combine_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/combine"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func pairs(values ...float32) tensor.Partial {
	return tensor.Partial{Tensor: tensor.New(spec.CombineOutput, tensor.Shape{len(values) / 2, 2}, values)}
}

func labels(values ...string) tensor.Partial {
	return tensor.Partial{Tensor: tensor.NewBytes(spec.CombineOutput, tensor.Shape{len(values)}, values)}
}

func only(p tensor.Partial, has ...bool) tensor.Partial {
	p.Has = has
	return p
}

func members(answers ...tensor.Partial) []combine.Member {
	list := make([]combine.Member, len(answers))
	for i, answer := range answers {
		list[i] = combine.Member{Index: i, Partial: answer}
	}
	return list
}

func TestApply(t *testing.T) {
	nan := float32(math.NaN())
	for name, test := range map[string]struct {
		combine spec.Combine
		weights []float64
		members []combine.Member
		want    tensor.Partial
	}{
		"mean":            {"mean", nil, members(pairs(1, 2), pairs(3, 6)), pairs(2, 4)},
		"weighted mean":   {"mean", []float64{3, 1}, members(pairs(0, 4), pairs(4, 8)), pairs(1, 5)},
		"weight of zero":  {"mean", []float64{0, 1}, members(pairs(nan, 4), pairs(4, 8)), pairs(4, 8)},
		"mean per row":    {"mean", nil, members(pairs(1, 1, 2, 2), only(pairs(4, 4), false, true)), pairs(1, 1, 3, 3)},
		"best per row":    {"best", nil, members(pairs(.9, .1, .5, .5), pairs(.6, .4, .2, .8)), pairs(.9, .1, .2, .8)},
		"best on a tie":   {"best", nil, members(pairs(.7, .3), pairs(.3, .7)), pairs(.7, .3)},
		"best avoids NaN": {"best", nil, members(pairs(nan, 1), pairs(.5, .5)), pairs(.5, .5)},
		"no rows":         {"best", nil, members(pairs(), pairs()), pairs()},
		"vote on scores":  {"vote", nil, members(pairs(1, 0), pairs(.4, .6), pairs(.3, .7)), pairs(.4, .6)},
		"vote on labels":  {"vote", nil, members(labels("a", "x"), labels("bb", "y"), labels("bb", "z")), labels("bb", "x")},
		"first per row":   {"first", nil, members(only(labels("b"), false, true), labels("x", "y")), labels("x", "b")},
		"a row nobody has": {
			"first", nil, members(only(labels("a"), true, false, false), only(labels("c"), false, false, true)),
			only(labels("a", "c"), true, false, true),
		},
	} {
		got, err := combine.Apply(spec.Step{Combine: test.combine, Weights: test.weights}, test.members)
		require.NoError(t, err, name)
		require.Equal(t, test.want, got, name)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	step := spec.Step{Combine: "mean", Of: []string{"a.y", "b.y"}, Weights: []float64{0, 1}}
	_, err := combine.Apply(step, members(pairs(1, 2), pairs(1, 2, 3, 4)))
	require.ErrorContains(t, err, "a.y is FP32 [1, 2] and b.y is FP32 [2, 2]")
	_, err = combine.Apply(step, members(pairs(1, 2)))
	require.ErrorContains(t, err, "only members of weight 0 answered")
}
