package graph_test

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func when(step spec.Step, condition string) spec.Step {
	step.When = condition
	return step
}

// samples have two rows, but for the scalar.
func samples() []tensor.Tensor {
	return []tensor.Tensor{
		tensor.New("p", tensor.Shape{2, 3}, []float32{0, 1, 0, 0.25, 0.25, 0.5}),
		tensor.New("id", tensor.Shape{2}, []int64{1<<53 + 1, 1 << 53}),
		tensor.New("huge", tensor.Shape{2}, []uint64{math.MaxUint64, 1<<53 + 1}),
		tensor.New("cube", tensor.Shape{2, 2, 2}, []int8{1, 2, 3, 4, -5, 6, 7, 8}),
		tensor.New("flags", tensor.Shape{2, 2}, []bool{true, true, true, false}),
		tensor.New("limit", tensor.Shape{}, []float64{0.75}),
		tensor.New("odd", tensor.Shape{2, 2}, []float64{math.NaN(), 1, 2, math.NaN()}),
		tensor.New("empty", tensor.Shape{2, 0}, []float32{}),
		tensor.New("input:0", tensor.Shape{2}, []bool{false, true}),
		tensor.FromFloat64s("a.b", tensor.FP16, tensor.Shape{2}, []float64{0.5, 2}),
		tensor.NewBytes("lang", tensor.Shape{2}, []string{"en", "déjà"}),
		tensor.NewBytes("words", tensor.Shape{2, 2}, []string{"a", "b", "c", "d"}),
	}
}

// conditional has the tensors as its inputs, and as the outputs of its steps "small" and "pre-filter".
func conditional(condition string, tensors []tensor.Tensor) (*spec.Version, mesh) {
	v := ensemble("x", when(call("large", "forest", "x=x"), condition), call("small", "echo"), call("pre-filter", "echo"))
	for _, t := range tensors {
		declared := info(t.Name, t.Datatype, t.Shape...)
		if len(t.Shape) > 0 {
			declared.Shape = t.Shape.WithRows(-1)
		}
		v.Inputs = append(v.Inputs, declared)
	}
	m := newMesh()
	m.add("echo", &spec.Version{Outputs: v.Inputs})
	return v, m
}

func matcher(t testing.TB, condition string, tensors ...tensor.Tensor) func(int, infer.Parameters) ([]bool, error) {
	t.Helper()
	v, m := conditional(condition, tensors)
	g, err := graph.Compile(v, m.lookup)
	require.NoError(t, err, condition)
	return bind(g, tensors)
}

func bind(g *graph.Graph, tensors []tensor.Tensor) func(int, infer.Parameters) ([]bool, error) {
	var c *graph.Condition
	for _, node := range g.Nodes {
		if node.Condition != nil {
			c = node.Condition
		}
	}
	given := make([]tensor.Tensor, len(c.Sources))
	for i, source := range c.Sources {
		var ok bool
		if given[i], ok = tensor.Find(tensors, source.Tensor); !ok {
			given[i] = tensor.New("x", tensor.Shape{2, 4}, make([]float32, 8))
		}
	}
	return func(rows int, parameters infer.Parameters) ([]bool, error) { return c.Match(given, rows, parameters) }
}

func TestMatch(t *testing.T) {
	const parameters = `{"allowed":["de","en"],"id":9007199254740993,"mode":"fast","options":{"n":2},"top-k":1}`
	first, second, both := []bool{true, false}, []bool{false, true}, []bool{true, true}
	for condition, want := range map[string][]bool{
		`max(small.p) < 0.9`:                           second,
		`max(p) < parameters.threshold ?? 0.9`:         second,
		`max(p) > limit`:                               first,
		`0.4 < max(p) < 0.6`:                           second,
		`0.4 < small.limit < max(p)`:                   first,
		`argmax(steps["pre-filter"].p) in [1, 7]`:      first,
		`argmax(p) == parameters["top-k"]`:             first,
		`min(p) == 0 && sum(p) == 1 && mean(p) < 0.34`: first,
		`max(p[0], 0.1) == 0.1`:                        first,
		`sort(p)[-1] - sort(p)[-2] < 0.5`:              second,
		`p == [0, 1, 0]`:                               first,
		`count(p, # > max(p) / 4) == 3`:                second,
		`len(filter(map(p[1:], # * 2), # > 0)) == 1`:   first,
		`argmax(odd) == 1 && max(odd) == 1`:            first,
		`min(odd[0], odd[1]) == 2`:                     second,
		`argmax(empty) == -1 && max(empty) == nil`:     both,
		`id == 9007199254740993`:                       first,
		`id == parameters.id && id % 2 == 1`:           first,
		`huge > 0 && huge != 9007199254740992`:         both,
		`cube[1][0] == 3`:                              first,
		`min(cube) == -5 && argmax(cube) == 1`:         second,
		`any(cube, any(#, # < 0))`:                     second,
		`all(flags, #)`:                                first,
		`inputs["input:0"]`:                            second,
		`!small["input:0"]`:                            first,
		`a.b > 1 && small["a.b"] == 2`:                 second,
		`lang == "en"`:                                 first,
		`len(lang) == 4 && upper(lang) contains "É"`:   second,
		`lang matches "^e.$"`:                          first,
		`lang in parameters.allowed`:                   first,
		`"d" in words`:                                 second,
		`parameters.mode == "fast"`:                    both,
		`parameters.options.n == 2 && limit > 0.5`:     both,
		`parameters.absent?.n == nil`:                  both,
		`parameters.absent ?? false`:                   {false, false},
	} {
		got, err := matcher(t, condition, samples()...)(2, parameters)
		require.NoError(t, err, condition)
		require.Equal(t, want, got, condition)
	}

	got, err := matcher(t, `max(p) > 0`, tensor.New("p", tensor.Shape{0, 3}, []float32{}))(0, "")
	require.NoError(t, err)
	require.Empty(t, got)
}

func TestMatchConcurrently(t *testing.T) {
	match := matcher(t, `any(p, # > parameters.above)`, samples()...)
	var group errgroup.Group
	results := make([][]bool, 16)
	for i := range results {
		group.Go(func() (err error) {
			results[i], err = match(2, []infer.Parameters{`{"above":0}`, `{"above":0.9}`}[i%2])
			return err
		})
	}
	require.NoError(t, group.Wait())
	for i, got := range results {
		require.Equal(t, []bool{true, i%2 == 0}, got)
	}
}

func TestMatchErrors(t *testing.T) {
	for _, c := range []struct {
		condition, message string
		code               infer.Code
	}{
		{`max(small.p) < parameters.mode`, "fails on row 0: invalid operation: float64 < string", infer.InvalidInput},
		{`max(small.p) < parameters.threshold`, `parameter "threshold" is not set`, infer.InvalidInput},
		{`parameters.mode`, "must be true or false, not string", infer.InvalidInput},
		{`argmax(parameters.mode) == 0`, "argmax takes a list", infer.InvalidInput},
		{`p[argmax(p) + 1] > 0`, "fails on row 1: index out of range", infer.InvalidInput},
		{`max(small.empty) > 0`, "invalid operation", infer.ModelFailed},
	} {
		_, err := matcher(t, c.condition, samples()...)(2, `{"mode":"fast"}`)
		require.ErrorContains(t, err, c.message)
		require.True(t, infer.HasCode(err, c.code), c.condition)
	}
	_, err := matcher(t, `id > 0`, samples()...)(3, "")
	require.ErrorContains(t, err, `judges 3 rows, but "id" has 2`)
}

func TestWorkIsBounded(t *testing.T) {
	zeros := func(shape ...int) tensor.Tensor {
		return tensor.New("v", shape, make([]uint8, tensor.Shape(shape).Elements()))
	}
	list := infer.Parameters(`{"list":[` + strings.Repeat("1,", 20_000) + `1]}`)
	for condition, v := range map[string]tensor.Tensor{
		`any(v, # > max(v))`:     zeros(1, 50_000),
		`v in parameters.list`:   zeros(10_000),
		`len(v) > 0`:             zeros(1, 1<<30, 0),
		`len(v) > 1`:             zeros(1<<30, 0),
		`v matches "(ab){1000}"`: tensor.NewBytes("v", tensor.Shape{1}, [][]byte{make([]byte, 1<<20)}),
	} {
		_, err := matcher(t, condition, v)(v.Rows(), list)
		require.ErrorContains(t, err, "more than 32000000 operations", condition)
		require.True(t, infer.HasCode(err, infer.InvalidInput))
	}
	got, err := matcher(t, `any(v, # > 0) || max(v) > 0`, zeros(1, 50_000))(1, "")
	require.NoError(t, err)
	require.Equal(t, []bool{false}, got)
}

func TestConditionErrors(t *testing.T) {
	for condition, want := range map[string]string{
		`max(smal.p) < 1`:                `unknown step "smal"; did you mean "small"?` + "\n | max(smal.p) < 1\n | ....^",
		`1 < max(small.P)`:               `has no output "P"; did you mean "p"?` + "\n | 1 < max(small.P)\n | ........^",
		`lang > 1`:                       `(mismatched types string and int); the ensemble's input "lang" is BYTES [-1]` + "\n | lang > 1\n | .....^",
		`parameter.mode == 1`:            `did you mean "parameters"?`,
		`lnag == "en"`:                   `did you mean "lang"?`,
		`small > 1`:                      "names a step but none of its outputs",
		`max(pre-filter.p) > 1`:          `write that step as steps["pre-filter"]`,
		`input:0`:                        `write that input as inputs["input:0"]`,
		`max(large.scores) > 1`:          "cycle: large -> large",
		`agrmax(p) == 1`:                 `did you mean "argmax"?`,
		`now() != nil`:                   `there is no function "now"`,
		`$env.lang == "en"`:              `unknown step "$env"`,
		`lang.size() > 1`:                "values have no methods",
		`parameters[lang] == 1`:          "must be followed by a fixed name",
		`id in 1..9`:                     "ranges are not available",
		`let a = 1; a > 0`:               "without let",
		`lang matches parameters.a`:      "pattern written out",
		`lang matches "("`:               "missing closing )",
		`id >`:                           "unexpected token EOF",
		`p > 0.5`:                        "mismatched types []float64 and float64",
		`max(p) == "a"`:                  "mismatched types float64 and string",
		`max(words) > 1`:                 "max takes numbers",
		`argmax(id) > 1`:                 "argmax takes one list",
		`len(id) > 1`:                    "invalid argument for len",
		`p[3] > 1`:                       "index 3 is beyond a row of 3",
		`max(p)`:                         "must be true or false",
		`lang`:                           "must be true or false",
		`parameters.threshold ?? 0.9`:    "must be true or false",
		strings.Repeat("!", 5000) + "id": "the limit is 4096",
		strings.Repeat("0 < (", 60) + "id" + strings.Repeat(") < 1", 60): "more than 512 names, values and operators",
	} {
		v, m := conditional(condition, samples())
		_, err := graph.Compile(v, m.lookup)
		var field *spec.FieldError
		require.ErrorAs(t, err, &field, condition)
		require.Equal(t, []string{"steps", "large", "when"}, field.Path)
		require.True(t, strings.HasPrefix(field.Message, `step "large": when: `), field.Message)
		require.Contains(t, field.Message, want)
	}
}

func TestConditionsAreEdges(t *testing.T) {
	g, err := graph.Link(ensemble("x",
		when(combine("c", spec.CombineFirst, "x"), `a.p > x && steps.a["p"] < a.q && parameters.on`), call("a", "m")))
	require.NoError(t, err)
	require.Equal(t, []graph.Source{{Step: 0, Tensor: "p"}, {Step: -1, Tensor: "x"}, {Step: 0, Tensor: "q"}}, g.Nodes[1].Condition.Sources)
	require.Equal(t, []int{0}, g.Nodes[1].Needs)
	require.Equal(t, []int{1}, g.Nodes[0].Feeds)
	require.Equal(t, []string{"p", "q"}, g.Nodes[0].Outputs)

	_, err = graph.Link(ensemble("x", when(call("a", "m"), "b.ok"), call("b", "m", "x=a.y")))
	require.ErrorContains(t, err, "cycle: a -> b -> a")
}

func TestConditionsFitEveryVersion(t *testing.T) {
	check := func(condition string) error {
		_, err := graph.Compile(ensemble("x", call("s", "split", "x=x"), call("a", "any", "x=x"),
			when(call("f", "forest", "x=x"), condition)), newMesh().lookup)
		return err
	}
	require.NoError(t, check("s.typed > 0 && max(a.y) > a.y[7][7]"))
	require.ErrorContains(t, check("s.ranked > 0"), `(model "split" version 2) is FP32 [-1, 1]`)
}

// FuzzCondition checks that any text is refused or judges every row.
func FuzzCondition(f *testing.F) {
	f.Add(`max(small.p) < parameters.a ?? 0.9 || any(cube, #[0] in [1]) ? lang[1:] matches "a" : inputs["input:0"]`)
	f.Add(`0 < count(words, # != "") < 3 and (flags[0] ?: p | len() > argmax(odd))`)
	f.Fuzz(func(t *testing.T, condition string) {
		v, m := conditional(condition, samples())
		g, err := graph.Compile(v, m.lookup)
		if err != nil || condition == "" {
			return
		}
		if matches, err := bind(g, samples())(2, `{"a":1}`); err == nil {
			require.Len(t, matches, 2)
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	match := matcher(b, "max(small.p) < 0.9", tensor.New("p", tensor.Shape{1, 10}, make([]float32, 10)))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := match(1, ""); err != nil {
			b.Fatal(err)
		}
	}
}
