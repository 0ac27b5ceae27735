package graph_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func optional(info tensor.Info) tensor.Info {
	info.Optional = true
	return info
}

func TestSkippedStepsMakeOutputsOptional(t *testing.T) {
	x, y := fp32("x", -1, 4), fp32("y", -1, 4)
	m := mesh{}
	m.add("strict", takes(x, y))
	m.add("lenient", takes(optional(x), y))
	m.add("moody", takes(x, optional(y)))
	for name, step := range map[string]spec.Step{"branching": when(call("a", "strict", "x=x"), "x[0] > 0"), "plain": call("a", "moody", "x=x")} {
		inner := ensemble("a.y", step)
		inner.Outputs[0] = optional(y)
		m.add(name, inner)
	}
	steps := []spec.Step{
		call("always", "strict", "x=x"), when(call("maybe", "strict", "x=x"), "x[0] > 0"),
		call("moody", "moody", "x=x"), call("branching", "branching", "x=x"), call("plain", "plain", "x=x"),
	}
	for _, c := range []struct {
		step spec.Step
		want bool
	}{
		{call("z", "strict", "x=always.y"), false},
		{when(call("z", "strict", "x=x"), "parameters.on"), true},
		{call("z", "strict", "x=maybe.y"), true},
		{call("z", "lenient", "x=maybe.y"), false},
		{call("z", "strict", "x=extra"), true},
		{call("z", "lenient", "x=extra"), false},
		{when(call("z", "lenient"), "extra[0] > 0"), true},
		{call("z", "strict", "x=moody.y"), false},
		{call("z", "strict", "x=branching.y"), true},
		{call("z", "strict", "x=plain.y"), false},
		{combine("z", spec.CombineVote, "maybe.y", "always.y"), false},
		{combine("z", spec.CombineMean, "maybe.y", "extra"), true},
		{combine("z", spec.CombineFirst, "extra"), true},
		{combine("z", spec.CombineMean, "extra"), false},
		{when(combine("z", spec.CombineMean, "x"), "x[0] > 0"), true},
	} {
		from := "z.y"
		if c.step.Combine != "" {
			from = "z.output"
		}
		v := ensemble(from, append([]spec.Step{c.step}, steps...)...)
		v.Inputs = append(v.Inputs, optional(fp32("extra", -1, 4)))
		g, err := graph.Compile(v, m.lookup)
		require.NoError(t, err, c.step)
		require.Equal(t, c.want, g.Outputs[0].Info.Optional, c.step)
	}

	v := ensemble("maybe.y", steps...)
	v.Outputs[0] = y
	_, err := graph.Compile(v, m.lookup)
	require.ErrorContains(t, err, "may be absent; give the output optional: true")
}

func TestFixedRows(t *testing.T) {
	m := newMesh()
	m.add("one", takes(fp32("x", 1, 4), fp32("y", 1, 4)))
	m.add("three", takes(fp32("x", 3, 4), fp32("y", 3, 4)))
	m.add("anchored", &spec.Version{Inputs: []tensor.Info{fp32("anchors", 3, 4), fp32("x", -1, 4)}})
	check := func(step spec.Step) error {
		_, err := graph.Compile(ensemble("x", step, call("one", "one", "x=x"), call("three", "three", "x=x"),
			when(call("some", "any", "x=x"), "x[0] > 0")), m.lookup)
		return err
	}
	require.NoError(t, check(when(call("z", "one", "x=x"), "x[0] > 0")))
	require.NoError(t, check(when(call("z", "three", "x=x"), "max(one.y) > x[0]")))
	require.NoError(t, check(when(call("z", "three", "x=x"), "parameters.on")))
	require.NoError(t, check(when(call("z", "anchored", "x=x", "anchors=three.y"), "x[0] > 0")))
	require.ErrorContains(t, check(when(call("z", "any", "x=x"), "one.y[0] > three.y[0]")), "dimension 0 must agree")
	require.ErrorContains(t, check(when(call("z", "three", "x=x"), "x[0] > 0")), "only some of the rows")
	require.ErrorContains(t, check(call("z", "three", "x=some.y")), "only some of the rows")
}

func TestCombinesOfAnyDatatype(t *testing.T) {
	for _, kind := range []spec.Combine{spec.CombineVote, spec.CombineFirst} {
		g, err := graph.Compile(ensemble("c.output", call("f", "forest", "x=x"), combine("c", kind, "f.label", "f.label")), newMesh().lookup)
		require.NoError(t, err)
		require.Equal(t, info("y", tensor.Int64, -1), g.Outputs[0].Info)
	}
}

func traitMesh() mesh {
	m := mesh{}
	m.add("plain", &spec.Version{})
	m.add("ordered", &spec.Version{})
	m.add("ordered", &spec.Version{Ordered: true})
	m.add("tokens", &spec.Version{Streaming: true})
	m.add("chat", &spec.Version{Sequence: &spec.Sequence{}})
	m.add("mixed", &spec.Version{})
	m.add("mixed", &spec.Version{Sequence: &spec.Sequence{}})
	return m
}

func TestTraits(t *testing.T) {
	for model, want := range map[string][3]bool{"plain": {}, "ordered": {0: true}, "tokens": {1: true}, "chat": {2: true}} {
		g, err := graph.Compile(ensemble("x", call("a", model), spec.Step{Name: "b", Model: "mixed", Version: 1, Retries: 10}), traitMesh().lookup)
		require.NoError(t, err)
		require.Equal(t, want, [3]bool{g.Ordered, g.Streaming, g.Sequence}, model)
	}
	for want, steps := range map[string][]spec.Step{
		`streams, and so does step "a"`:                    {call("a", "tokens"), call("b", "tokens")},
		"but version 2 has sequences; give the step a ver": {call("a", "mixed")},
		"streams, so a call cannot be repeated":            {{Name: "a", Model: "tokens", Retries: 1}},
		"has sequences, so a call cannot be repeated":      {{Name: "a", Model: "chat", Retries: 1, Timeout: time.Second}},
		"streams, so the step takes no timeout":            {{Name: "a", Model: "tokens", Timeout: time.Second}},
	} {
		_, err := graph.Compile(ensemble("x", steps...), traitMesh().lookup)
		require.ErrorContains(t, err, want)
	}
}

func TestAStepChoosesWhetherAGeneratorStreams(t *testing.T) {
	m := traitMesh()
	piece := tensor.Info{Name: "n", Datatype: tensor.Int64, Shape: tensor.Shape{-1}}
	gathered := tensor.Info{Name: "n", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}}
	m.add("generator", &spec.Version{Outputs: []tensor.Info{gathered}, Yields: []tensor.Info{piece}})
	for stream, want := range map[bool]tensor.Info{false: gathered, true: piece} {
		v := ensemble("x", spec.Step{Name: "a", Model: "generator", Stream: stream}, spec.Step{Name: "b", Model: "generator", Retries: 1})
		v.Outputs, v.Ensemble.From = []tensor.Info{{Name: "n"}}, map[string]string{"n": "a.n"}
		g, err := graph.Compile(v, m.lookup)
		require.NoError(t, err)
		require.Equal(t, stream, g.Streaming)
		require.Equal(t, want, g.Outputs[0].Info)
	}
	for want, step := range map[string]spec.Step{
		"it is no generator; remove stream": {Name: "a", Model: "plain", Stream: true},
		"remove retries":                    {Name: "a", Model: "generator", Stream: true, Retries: 1},
	} {
		_, err := graph.Compile(ensemble("x", step), m.lookup)
		require.ErrorContains(t, err, want)
	}
}

func TestStoredEnsembleKeepsItsTraits(t *testing.T) {
	m := traitMesh()
	for stored, promise := range map[string]*spec.Version{"plain": {}, "tokens": {Streaming: true}, "chat": {Sequence: &spec.Sequence{}}} {
		for _, model := range []string{"plain", "tokens", "chat"} {
			v := ensemble("x", call("a", model), call("b", "ordered"))
			v.Streaming, v.Sequence = promise.Streaming, promise.Sequence
			require.Equal(t, model == stored, promise.SameSignature(m[model].Latest()))
			if err := graph.Recheck(v, m.lookup); model == stored {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, "but its steps would make it one that")
			}
		}
	}
}
