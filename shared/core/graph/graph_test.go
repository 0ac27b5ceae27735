package graph_test

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func info(name string, datatype tensor.Datatype, shape ...int) tensor.Info {
	return tensor.Info{Name: name, Datatype: datatype, Shape: shape}
}

func fp32(name string, shape ...int) tensor.Info { return info(name, tensor.FP32, shape...) }

// call is a step whose inputs are written as name=source.
func call(name, model string, inputs ...string) spec.Step {
	step := spec.Step{Name: name, Model: model, Inputs: map[string]string{}}
	for _, input := range inputs {
		name, source, _ := strings.Cut(input, "=")
		step.Inputs[name] = source
	}
	return step
}

func combine(name string, kind spec.Combine, of ...string) spec.Step {
	return spec.Step{Name: name, Combine: kind, Of: of}
}

// ensemble takes x, and gives y from the source.
func ensemble(from string, steps ...spec.Step) *spec.Version {
	return &spec.Version{
		Model: "e", Number: 1, Inputs: []tensor.Info{fp32("x", -1, 4)}, Outputs: []tensor.Info{{Name: "y"}},
		Ensemble: &spec.Ensemble{Steps: steps, From: map[string]string{"y": from}},
	}
}

type mesh map[string]*spec.Model

func (m mesh) lookup(name string) (*spec.Model, bool) {
	model, ok := m[name]
	return model, ok
}

// add gives a model its next version, with an equal share of the traffic.
func (m mesh) add(name string, v *spec.Version) {
	if m[name] == nil {
		m[name] = &spec.Model{Name: name, Traffic: map[int]int{}}
	}
	v.Model, v.Number = name, len(m[name].Versions)+1
	m[name].Versions = append(m[name].Versions, v)
	m[name].Traffic[v.Number] = 1
}

func takes(input tensor.Info, outputs ...tensor.Info) *spec.Version {
	return &spec.Version{Inputs: []tensor.Info{input}, Outputs: outputs}
}

func newMesh() mesh {
	m := mesh{}
	x := fp32("x", -1, 4)
	m.add("forest", takes(x, fp32("scores", -1, 3), info("label", tensor.Int64, -1), fp32("loss"), fp32("loose", -1, -1)))
	m.add("wide", takes(fp32("x", -1, 8), fp32("scores", -1, 3)))
	m.add("any", takes(tensor.Info{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, AnyRank: true},
		tensor.Info{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, AnyRank: true}))
	m.add("split", takes(x, fp32("scores", -1, 4), fp32("old", -1), fp32("typed", -1), fp32("ranked", -1)))
	m.add("split", takes(x, fp32("scores", -1, 5), info("typed", tensor.FP64, -1), fp32("ranked", -1, 1)))
	return m
}

func TestLink(t *testing.T) {
	v := ensemble("both.output",
		combine("both", spec.CombineMean, "b.out/0.logits", "a.p", "a.q"),
		call("a", "m", "x=x"),
		call("b", "m", "z=a.p", "y=a.shadowed"),
		call("unused", "m"))
	v.Inputs = append(v.Inputs, fp32("a.shadowed", -1))
	g, err := graph.Link(v)
	require.NoError(t, err)

	steps := v.Ensemble.Steps
	from := func(name string, step int, tensor string) graph.Input {
		return graph.Input{Name: name, Source: graph.Source{Step: step, Tensor: tensor}}
	}
	require.Equal(t, &graph.Graph{
		Nodes: []graph.Node{
			{Step: steps[1], Sources: []graph.Input{from("x", -1, "x")}, Feeds: []int{1, 2}, Outputs: []string{"p", "q"}},
			{Step: steps[2], Sources: []graph.Input{from("y", -1, "a.shadowed"), from("z", 0, "p")},
				Needs: []int{0}, Feeds: []int{2}, Outputs: []string{"out/0.logits"}},
			{Step: steps[0], Sources: []graph.Input{from("", 1, "out/0.logits"), from("", 0, "p"), from("", 0, "q")},
				Needs: []int{1, 0}, Outputs: []string{"output"}},
			{Step: steps[3]},
		},
		Outputs: []graph.Output{{Info: v.Outputs[0], Source: graph.Source{Step: 2, Tensor: "output"}}},
	}, g)
}

func TestLinkOrdersAnyGraph(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steps := []spec.Step{call("s0", "m", "x=x")}
		for i := range rapid.IntRange(0, 20).Draw(t, "steps") {
			step := call(fmt.Sprint("s", i+1), "m")
			for j, need := range rapid.SliceOfN(rapid.IntRange(0, i), 0, 4).Draw(t, "needs") {
				step.Inputs[fmt.Sprint("in", j)] = fmt.Sprintf("s%d.y", need)
			}
			steps = append(steps, step)
		}
		g, err := graph.Link(ensemble("s0.y", rapid.Permutation(steps).Draw(t, "order")...))
		require.NoError(t, err)
		require.Len(t, g.Nodes, len(steps))
		// Counting down as the ensemble service does must start each step exactly once, in time.
		answered := make([]int, len(steps))
		for i, node := range g.Nodes {
			require.Len(t, node.Needs, answered[i])
			for _, input := range node.Sources {
				if input.Source.Step != graph.EnsembleInput {
					require.Equal(t, node.Inputs[input.Name], g.Nodes[input.Source.Step].Name+".y")
					require.Contains(t, node.Needs, input.Source.Step)
				}
			}
			for _, next := range node.Feeds {
				require.Greater(t, next, i)
				answered[next]++
			}
		}
	})
}

func TestDerivedOutputs(t *testing.T) {
	pinned := call("pinned", "split", "x=x")
	pinned.Version = 1
	steps := []spec.Step{
		call("f", "forest", "x=x"), call("s", "split", "x=x"), call("a", "any", "x=f.scores"), pinned,
		call("again", "forest", "x=a.y"), combine("c", spec.CombineBest, "a.y", "f.loose", "f.scores"),
	}
	for from, want := range map[string]tensor.Info{
		"x":             fp32("y", -1, 4),
		"f.label":       info("y", tensor.Int64, -1),
		"f.loss":        {Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{}},
		"c.output":      fp32("y", -1, 3),
		"s.scores":      fp32("y", -1, -1),
		"pinned.scores": fp32("y", -1, 4),
		"s.ranked":      {Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{-1}, AnyRank: true},
	} {
		m, v := newMesh(), ensemble(from, steps...)
		g, err := graph.Compile(v, m.lookup)
		require.NoError(t, err, from)
		require.Equal(t, want, g.Outputs[0].Info, from)
		require.Equal(t, newMesh(), m, "Compile changes no model")
		require.Equal(t, ensemble(from, steps...), v)
	}
}

func TestErrors(t *testing.T) {
	f, s := call("f", "forest", "x=x"), call("s", "split", "x=x")
	weighted := func(kind spec.Combine, weights ...float64) spec.Step {
		return spec.Step{Name: "c", Combine: kind, Of: []string{"f.scores", "f.loose"}, Weights: weights}
	}
	many := make([]spec.Step, 256)
	for i := range many {
		many[i] = call(fmt.Sprint("s", i), "forest", "x=x")
	}
	for _, c := range []struct {
		path, message string
		steps         []spec.Step
	}{
		{"b.inputs.x", "cycle: a -> b -> a", []spec.Step{call("a", "any", "x=b.y"), call("b", "any", "x=a.y")}},
		{"a.inputs.x", "cycle: a -> a", []spec.Step{call("a", "any", "x=a.y")}},
		{"a.inputs.x", `unknown step "F"; did you mean "f"?`, []spec.Step{call("a", "any", "x=F.scores")}},
		{"a.inputs.x", `no input "X" (a step's output is written step.output); did you mean "x"?`, []spec.Step{call("a", "any", "x=X")}},
		{"a.inputs.x", "names a step but none of its outputs", []spec.Step{call("a", "any", "x=f")}},
		{"a.inputs.x", `has no output "score"; did you mean "scores"?`, []spec.Step{call("a", "any", "x=f.score")}},
		{"a.inputs.x", `a combine has only "c.output"`, []spec.Step{weighted("mean"), call("a", "any", "x=c.scores")}},
		{"a.inputs.X", `has no input "X"; did you mean "x"?`, []spec.Step{call("a", "any", "X=x")}},
		{"a.inputs", `needs input "x" (FP32 [-1, 4])`, []spec.Step{call("a", "forest")}},
		{"a.inputs.x", `takes FP32 [-1, 8], but the ensemble's input "x" is FP32 [-1, 4]`, []spec.Step{call("a", "wide", "x=x")}},
		{"a.inputs.x", `takes FP32 of any shape, but "f.label" (model "forest" version 1) is INT64 [-1]`, []spec.Step{call("a", "any", "x=f.label")}},
		{"a.inputs.x", `"s.scores" (model "split" version 2) is FP32 [-1, 5]`, []spec.Step{s, call("a", "forest", "x=s.scores")}},
		{"a.inputs.x", `(model "split" version 2) has no output "old"`, []spec.Step{s, call("a", "any", "x=s.old")}},
		{"a.model", `unknown model "absent"`, []spec.Step{call("a", "absent")}},
		{"a.version", "has no version 3; it has 1, 2", []spec.Step{{Name: "a", Model: "split", Version: 3}}},
		{"a", "either model or combine", []spec.Step{{Name: "a"}}},
		{"a", "either model or combine", []spec.Step{{Name: "a", Model: "any", Combine: "mean"}}},
		{"a.of", "of belongs to a combine", []spec.Step{{Name: "a", Model: "any", Of: []string{"x"}}}},
		{"f", "another step has the same name", []spec.Step{f}},
		{"c.combine", `did you mean "mean"?`, []spec.Step{weighted("maen")}},
		{"c.of", "needs its members", []spec.Step{combine("c", "mean")}},
		{"c.of.1", "must have the same datatype and shape", []spec.Step{combine("c", "mean", "x", "f.scores")}},
		{"c.of.2", "must have the same datatype and shape", []spec.Step{combine("c", "mean", "f.loose", "x", "f.scores")}},
		{"c.of.0", "needs floating-point members", []spec.Step{combine("c", "mean", "f.label")}},
		{"c.of.0", "at least one dimension", []spec.Step{combine("c", "best", "f.loss")}},
		{"c.of.0", "datatype depends on the version", []spec.Step{s, combine("c", "mean", "s.typed")}},
		{"c.weights", "1 weight for 2 members", []spec.Step{weighted("mean", 1)}},
		{"c.weights.1", "must be 0 or more", []spec.Step{weighted("mean", 2, -1)}},
		{"c.weights", "add up to 0", []spec.Step{weighted("mean", 0, 0)}},
		{"c.weights", "add up to +Inf", []spec.Step{weighted("mean", math.MaxFloat64, math.MaxFloat64)}},
		{"c.weights", "belong to combine: mean", []spec.Step{weighted("best", 1, 1)}},
		{"c.of.0", "vote picks rows", []spec.Step{combine("c", "vote", "f.loss")}},
		{"c.of.0", "needs floating-point members", []spec.Step{combine("c", "best", "f.label")}},
		{"c.of.1", "must have the same datatype", []spec.Step{s, combine("c", "first", "f.label", "s.ranked")}},
		{"c.quorum", "quorum is 2; it must be from 1 to 1", []spec.Step{{Name: "c", Combine: "mean", Of: []string{"x"}, Quorum: 2}}},
		{"c.wait", "wait needs a quorum", []spec.Step{{Name: "c", Combine: "mean", Of: []string{"x"}, Wait: 1}}},
		{"c.timeout", "belongs to a model's step", []spec.Step{{Name: "c", Combine: "mean", Of: []string{"x"}, Timeout: 1}}},
		{"c.retries", "belong to a model's step", []spec.Step{{Name: "c", Combine: "mean", Of: []string{"x"}, Retries: 1}}},
		{"a.quorum", "belongs to a combine", []spec.Step{{Name: "a", Model: "any", Quorum: 1}}},
		{"a.wait", "belongs to a combine", []spec.Step{{Name: "a", Model: "any", Wait: 1}}},
		{"a.retries", "retries is 11; it must be from 0 to 10", []spec.Step{{Name: "a", Model: "any", Retries: 11}}},
		{"s255", "has 257 steps; the limit is 256", many},
	} {
		_, err := graph.Compile(ensemble("x", append([]spec.Step{f}, c.steps...)...), newMesh().lookup)
		var field *spec.FieldError
		require.ErrorAs(t, err, &field, c.message)
		require.Contains(t, field.Message, c.message)
		require.Equal(t, "steps."+c.path, strings.Join(field.Path, "."), c.message)
		require.True(t, strings.HasPrefix(field.Message, fmt.Sprintf("step %q: ", field.Path[1])), field.Message)
	}

	_, err := graph.Link(ensemble("x", call("a.b", "any")))
	require.ErrorContains(t, err, `step "a.b": a step's name must not be empty or contain a dot`)
	_, err = graph.Link(&spec.Version{})
	require.ErrorContains(t, err, "needs at least one step")
}

func TestVersionsWithoutTrafficAreNotChecked(t *testing.T) {
	m := newMesh()
	m["split"].Traffic[2] = 0
	_, err := graph.Compile(ensemble("s.old", call("s", "split", "x=x")), m.lookup)
	require.NoError(t, err)
}

func TestOptionalInputs(t *testing.T) {
	m := newMesh()
	m.add("lenient", takes(tensor.Info{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 4}, Optional: true}))
	v := ensemble("x", call("mapped", "lenient", "x=x"), call("unmapped", "lenient"))
	v.Inputs[0].Optional = true
	g, err := graph.Compile(v, m.lookup)
	require.NoError(t, err)
	require.True(t, g.Outputs[0].Info.Optional)

	v.Ensemble.Steps[0].Model, v.Ensemble.From["y"] = "forest", "mapped.scores"
	g, err = graph.Compile(v, m.lookup)
	require.NoError(t, err)
	require.True(t, g.Outputs[0].Info.Optional)
}

func TestStoredEnsembleKeepsItsPromise(t *testing.T) {
	giving := func(output tensor.Info) mesh {
		m := mesh{}
		m.add("m", takes(fp32("x", -1, 4), output))
		return m
	}
	for promised, changes := range map[string][]tensor.Info{
		"FP32 [-1, 3]": {fp32("y", -1, 3), fp32("y", -1, 5), info("y", tensor.FP64, -1, 3)},
		"FP32 []":      {fp32("y"), fp32("y", -1)},
	} {
		v := ensemble("a.y", call("a", "m", "x=x"))
		g, err := graph.Compile(v, giving(changes[0]).lookup)
		require.NoError(t, err)
		v.Outputs[0] = g.Outputs[0].Info
		text, err := json.Marshal(v)
		require.NoError(t, err)
		stored := &spec.Version{}
		require.NoError(t, json.Unmarshal(text, stored))

		_, err = graph.Compile(stored, giving(changes[0]).lookup)
		require.NoError(t, err)
		for _, changed := range changes[1:] {
			_, err = graph.Compile(stored, giving(changed).lookup)
			require.ErrorContains(t, err, `output "y": the ensemble promises `+promised+`, but "a.y" (model "m" version 1) is`)
		}
		changes[0].Optional = true
		_, err = graph.Compile(stored, giving(changes[0]).lookup)
		require.ErrorContains(t, err, "promises it in every answer")
	}
}

func TestNesting(t *testing.T) {
	// Each level calls the one below 200 times, so walking every path would never end.
	around := func(inner string) *spec.Version {
		v := ensemble("x")
		for i := range 200 {
			v.Ensemble.Steps = append(v.Ensemble.Steps, call(fmt.Sprint("s", i), inner, "x=x"))
		}
		return v
	}
	m := newMesh()
	m.add("n1", around("forest"))
	for level := 2; level <= 8; level++ {
		m.add(fmt.Sprint("n", level), around(fmt.Sprint("n", level-1)))
	}
	_, err := graph.Compile(m["n8"].Latest(), m.lookup)
	require.NoError(t, err)
	_, err = graph.Compile(ensemble("x", call("shallow", "n7", "x=x"), call("deep", "n8", "x=x")), m.lookup)
	require.EqualError(t, err, `step "deep": ensembles nest more than 8 deep: e -> n8 -> n7 -> n6 -> n5 -> n4 -> n3 -> n2 -> n1`)

	changed := around("n3")
	changed.Model = "n1"
	_, err = graph.Compile(changed, m.lookup)
	require.EqualError(t, err, `step "s0": ensemble "n1" contains itself: n1 -> n3 -> n2 -> n1`)
}
