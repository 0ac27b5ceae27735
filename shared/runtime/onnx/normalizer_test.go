package onnx_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
)

func loadGraph(t *testing.T, g *onnxtest.Graph) infer.Runner {
	path := g.Save(t, t.TempDir())
	file, err := onnxfile.Read(path)
	require.NoError(t, err)
	v := &spec.Version{Model: "text", Number: 1, Entry: filepath.Base(path), Inputs: file.Inputs, Outputs: file.Outputs}
	return loadFrom(t, v, filepath.Dir(path), 1)[0]
}

func texts(name string, values ...string) tensor.Tensor {
	elements := make([][]byte, len(values))
	for i, value := range values {
		elements[i] = []byte(value)
	}
	return tensor.NewBytes(name, tensor.Shape{len(values)}, elements)
}

func TestTextModelsNeedNoLocale(t *testing.T) {
	lower := onnxtest.With{"case_change_action": "LOWER"}
	for name, c := range map[string]struct {
		with       onnxtest.With
		text, want []string
	}{
		"the default locale": {lower, []string{"GOOD Tea", "ÉCOLE Ж Σ", "", "İI", "茶"}, []string{"good tea", "école ж σ", "", "ii", "茶"}},
		"one that no host has": {
			onnxtest.With{"case_change_action": "UPPER", "locale": "xx_XX.UTF-8"}, []string{"straße", "ǆ"}, []string{"STRAßE", "Ǆ"},
		},
		"Turkish":            {onnxtest.With{"case_change_action": "LOWER", "locale": "tr_TR.UTF-8"}, []string{"İI"}, []string{"iı"}},
		"C":                  {onnxtest.With{"case_change_action": "LOWER", "locale": "C"}, []string{"AB"}, []string{"ab"}},
		"stopwords":          {onnxtest.With{"stopwords": []string{"Été"}}, []string{"éTÉ", "Thé"}, []string{"Thé"}},
		"stopwords, by case": {onnxtest.With{"stopwords": []string{"Été"}, "is_case_sensitive": 1}, []string{"Été", "été"}, []string{"été"}},
		"only stopwords":     {onnxtest.With{"stopwords": []string{"a"}}, []string{"a", "A"}, []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			g := onnxtest.New()
			g.Output("y", g.Op("StringNormalizer", g.Input("x", tensor.Bytes, "n"), c.with), tensor.Bytes, "m")
			require.Equal(t, texts("y", c.want...), run(t, loadGraph(t, g), texts("x", c.text...))[0])
		})
	}

	t.Run("in a branch", func(t *testing.T) {
		g := onnxtest.New()
		x := g.Input("x", tensor.Bytes, "n")
		then, otherwise := g.Inner(), g.Inner()
		then.Output("a", then.Op("StringNormalizer", x, lower), tensor.Bytes, "n")
		otherwise.Output("b", x, tensor.Bytes, "n")
		g.Output("y", g.Op("If", g.Input("lower", tensor.Bool, 1), onnxtest.With{"then_branch": then, "else_branch": otherwise}), tensor.Bytes, "n")
		runner, yes := loadGraph(t, g), tensor.Tensor{Name: "lower", Datatype: tensor.Bool, Shape: tensor.Shape{1}, Data: []byte{1}}
		require.Equal(t, texts("y", "é"), run(t, runner, texts("x", "É"), yes)[0])

		_, err := runner.Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{texts("x", "\xff"), yes}})
		require.True(t, infer.HasCode(err, infer.InvalidInput), err)
		require.ErrorContains(t, err, "not UTF-8")
	})
}
