package rowflow_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/rowflow"
)

type (
	graph = onnxtest.Graph
	with  = onnxtest.With
	// body computes a model's output from "x" [rows, length, 4], "mask" [rows, length], "image" [rows, 3, 8, 8] and "text" [rows].
	body func(g *graph) string
)

var weights = onnxtest.Weights

func model(compute body) *graph {
	g := onnxtest.New()
	g.Input("x", tensor.FP32, "rows", "length", 4)
	g.Input("mask", tensor.Int64, "rows", "length")
	g.Input("image", tensor.FP32, "rows", 3, 8, 8)
	g.Input("text", tensor.Bytes, "rows")
	return g.Output("y", compute(g), tensor.FP32)
}

func check(path string) error {
	file, err := onnxfile.Read(path)
	if err != nil {
		return err
	}
	return rowflow.Check(path, file.Inputs, file.Outputs)
}

func dim(g *graph, value string, axis int) string {
	return g.Op("Gather", g.Op("Shape", value), []int{axis})
}

func shape(g *graph, dims ...any) string { return g.Op("Concat", append(dims, with{"axis": 0})...) }

func arange(g *graph, value string, axis int) string {
	return g.Op("Range", 0, g.Op("Squeeze", dim(g, value, axis)), 1)
}

// branch is an If on the length, whose second branch sums x along an axis.
func branch(axis int) body {
	return func(g *graph) string {
		same, sum := g.Inner(), g.Inner()
		return g.Op("If", g.Op("Greater", dim(g, "x", 1), 3), with{
			"then_branch": same.Output("same", "x", tensor.FP32),
			"else_branch": sum.Output("sum", sum.Op("Mul", "x", sum.Op("ReduceSum", "x", []int{axis})), tensor.FP32),
		})
	}
}

// repeated is a Loop that joins its state to itself along an axis.
func repeated(axis int) body {
	return func(g *graph) string {
		b := g.Inner()
		b.Input("round", tensor.Int64)
		b.Output("again", b.Input("go", tensor.Bool), tensor.Bool)
		b.Output("next", b.Op("Concat", b.Input("state", tensor.FP32), "state", with{"axis": axis}), tensor.FP32)
		return g.Op("Loop", 3, "", "x", with{"body": b})
	}
}

func scanned(axis int) body {
	return func(g *graph) string {
		b := g.Inner()
		b.Output("next", b.Op("Add", b.Input("state", tensor.FP32), b.Input("part", tensor.FP32)), tensor.FP32)
		start := g.Op("ReduceMax", "x", []int{1}, with{"keepdims": 0})
		return g.Op("Scan", start, "x", with{"body": b, "num_scan_inputs": 1, "scan_input_axes": []int{axis}})
	}
}

func called(axis int) body {
	return func(g *graph) string {
		f := g.Inner()
		g.Function("Spread", f.Output("out", f.Op("Softmax", "in", with{"axis": onnxtest.Reference("along")}), tensor.FP32))
		return g.Op("local:Spread", "x", with{"along": axis})
	}
}

// timeFirst goes through [length × rows, 4], and comes back with the dimensions of x in the given order.
func timeFirst(first, second int) body {
	return func(g *graph) string {
		flat := g.Op("Reshape", g.Op("Transpose", "x", with{"perm": []int{1, 0, 2}}), []int{-1, 4})
		back := g.Op("Reshape", g.Op("Gemm", flat, weights(4, 4)), shape(g, dim(g, "x", first), dim(g, "x", second), []int{4}))
		return g.Op("Transpose", back, with{"perm": []int{first, second, 2}})
	}
}

// ownMask is PyTorch's mask[arange(rows)[:, None], offset].
func ownMask(offset body) body {
	return func(g *graph) string {
		starts := g.Op("Mul", g.Op("Unsqueeze", arange(g, "mask", 0), []int{1}), dim(g, "mask", 1))
		return g.Op("Gather", g.Op("Reshape", "mask", []int{-1}), g.Op("Add", starts, offset(g)))
	}
}

func counted(terms ...string) body {
	return func(g *graph) string {
		tokens := g.Op("com.microsoft:Tokenizer", g.Op("StringNormalizer", "text"), with{"pad_value": "#"})
		return g.Op("TfIdfVectorizer", g.Op("Flatten", tokens), with{"pool_strings": terms, "ngram_indexes": []int{0, 1}})
	}
}

// bagged is scikit-learn's BaggingClassifier, which stacks the scores of its members as [members, rows, classes].
func bagged(classes int) body {
	return func(g *graph) string {
		scores := g.Ops(2, "ai.onnx.ml:TreeEnsembleClassifier", "mask", with{"classlabels_int64s": []int{0, 1}})[1]
		member := g.Op("Reshape", scores, []int{1, -1, classes})
		return g.Op("ReduceSum", g.Op("Concat", member, member, with{"axis": 0}), []int{0}, with{"keepdims": 0})
	}
}

func op(operator string, arguments ...any) body {
	return func(g *graph) string { return g.Op(operator, arguments...) }
}

var independent = map[string]body{
	"a CNN": func(g *graph) string {
		v := g.Op("Conv", "image", weights(5, 3, 3, 3), with{"pads": []int{1, 1, 1, 1}})
		v = g.Op("BatchNormalization", v, weights(5), weights(5), weights(5), weights(5))
		v = g.Op("MaxPool", g.Op("Relu", v), with{"kernel_shape": []int{2, 2}, "strides": []int{2, 2}})
		v = g.Op("Resize", v, "", tensor.New("", tensor.Shape{4}, []float32{1, 1, 2, 2}))
		return g.Op("Softmax", g.Op("Gemm", g.Op("Reshape", v, []int{-1, 320}), weights(3, 320), weights(3), with{"transB": 1}))
	},
	"attention with the heads beside the rows": func(g *graph) string {
		rows, length := dim(g, "x", 0), dim(g, "x", 1)
		heads := g.Op("Transpose", g.Op("Reshape", "x", shape(g, rows, []int{-1, 2, 2})), with{"perm": []int{0, 2, 1, 3}})
		heads = g.Op("Reshape", heads, shape(g, g.Op("Mul", rows, 2), length, []int{2}))
		scores := g.Op("Einsum", heads, heads, with{"equation": "bqd,bkd->bqk"})
		wanted := shape(g, rows, []int{2, -1}, length)
		mask := g.Op("Expand", g.Op("Unsqueeze", "mask", []int{1, 2}), g.Op("Where", g.Op("Equal", wanted, -1), 1, wanted))
		scores = g.Op("Add", g.Op("Reshape", scores, shape(g, []int{-1, 2}, length, length)), g.Op("Cast", mask, with{"to": 1}))
		return g.Op("LayerNormalization", g.Op("Softmax", scores), weights(1))
	},
	"an LSTM": func(g *graph) string {
		zeros := g.Op("ConstantOfShape", shape(g, []int{1}, dim(g, "x", 0), []int{2}))
		last := g.Ops(2, "LSTM", g.Op("Transpose", "x", with{"perm": []int{1, 0, 2}}), weights(1, 8, 4), weights(1, 8, 2), "", "", zeros)[1]
		return g.Op("Squeeze", last, []int{0})
	},
	"fused operators": func(g *graph) string {
		embedded := g.Ops(2, "com.microsoft:EmbedLayerNormalization", "mask", "", weights(9, 4), weights(9, 4), "", weights(4), weights(4), "mask")
		v := g.Op("com.microsoft:Attention", embedded[0], weights(4, 12), weights(12), embedded[1])
		return g.Op("com.microsoft:BiasGelu", g.Op("com.microsoft:SkipLayerNormalization", v, embedded[0], weights(4)), weights(4))
	},
	"a fixed scale": func(g *graph) string {
		return g.Op("DequantizeLinear", g.Op("QuantizeLinear", "x", weights()), weights())
	},
	"a sum over the rows that no output uses": func(g *graph) string {
		g.Op("ReduceSum", "x")
		return "x"
	},
	"time first":            timeFirst(1, 0),
	"each row's own mask":   ownMask(func(g *graph) string { return arange(g, "x", 1) }),
	"each row's best token": ownMask(op("ArgMax", "mask", with{"axis": 1})),
	"bagging":               bagged(2),
	"a branch":              branch(1),
	"a loop":                repeated(1),
	"a scan":                scanned(1),
	"a function":            called(2),
	"TF-IDF":                counted("good", "tea"),
}

// mixing has models by what is said of them.
var mixing = map[string]body{
	"operator DynamicQuantizeLinear takes one scale":               op("DynamicQuantizeLinear", "x"),
	"operator com.microsoft.DynamicQuantizeMatMul takes one scale": op("com.microsoft:DynamicQuantizeMatMul", "x", weights(4, 4), weights()),
	"operator Mystery is not known":                                op("Mystery", "x"),
	"operator org.example.Relu is not known":                       op("org.example:Relu", "x"),
	"operator CumSum mixes":                                        op("CumSum", "x", 0),
	"operator Slice mixes":                                         op("Slice", "x", []int{-1}, []int{-99}, []int{0}, []int{-1}),
	"operator Gather mixes":                                        op("Gather", "x", "mask"),
	"operator Add mixes":                                           op("Add", "x", weights(2, 1, 1)),
	"operator Squeeze has no axes":                                 op("Squeeze", "x"),
	"operator BatchNormalization is in training mode":              op("BatchNormalization", "image", with{"training_mode": 1}),
	"operator ai.onnx.ml.Normalizer mixes":                         op("ai.onnx.ml:Normalizer", "text"),
	"operator StringNormalizer drops":                              op("StringNormalizer", "text", with{"stopwords": []string{"a"}}),
	"operator Conv has inputs that do not suit it":                 op("Conv", "image", weights(2)),
	`dimension 0 of output "y" is not the rows`:                    op("Transpose", "x"),
	`output "y" is tokens that are filled up`:                      op("com.microsoft:Tokenizer", "text"),
	"operator TfIdfVectorizer computes with tokens":                counted("good", "#"),
	"operator ReduceSum mixes":                                     branch(0),
	"operator Concat mixes":                                        repeated(0),
	"operator Scan mixes":                                          scanned(0),
	"operator Softmax mixes":                                       called(0),
	"operator Reshape mixes the rows":                              bagged(3),
	"operator Reshape mixes":                                       timeFirst(0, 1),
	"operator Add computes with each row's position":               ownMask(op("Identity", "mask")),
	"operator Div computes with the number of rows": func(g *graph) string {
		return g.Op("Div", "x", g.Op("Cast", dim(g, "x", 0), with{"to": 1}))
	},
	"operator MaxPool has an output 1": func(g *graph) string {
		return g.Ops(2, "MaxPool", "image", with{"kernel_shape": []int{2, 2}})[1]
	},
	"operator If lets the rows decide": op("If", "mask"),
	"operator Hardmax mixes": func(g *graph) string {
		g.Opset = 11 // where it works across every dimension from its axis on
		return g.Op("Transpose", g.Op("Hardmax", g.Op("Transpose", "x")))
	},
	"operator local.Again is nested too deeply": func(g *graph) string {
		f := g.Inner()
		g.Function("Again", f.Output("out", f.Op("local:Again", "in"), tensor.FP32))
		return g.Op("local:Again", "x")
	},
}

func TestOrdinaryModelsKeepRowsApart(t *testing.T) {
	for name, compute := range independent {
		require.NoError(t, check(model(compute).Save(t, t.TempDir())), name)
	}
	for _, pattern := range []string{"../../../../examples/digits/*/model.onnx", "../../../runtime/onnx/testdata/sklearn_*.onnx"} {
		exported, _ := filepath.Glob(pattern)
		require.NotEmpty(t, exported)
		for _, path := range exported {
			require.NoError(t, check(path))
		}
	}
}

func TestTheOperatorThatMixesIsNamed(t *testing.T) {
	for want, compute := range mixing {
		require.ErrorContains(t, check(model(compute).Save(t, t.TempDir())), want)
	}
}

func FuzzCheck(f *testing.F) {
	for _, compute := range slices.Concat(slices.Collect(maps.Values(independent)), slices.Collect(maps.Values(mixing))) {
		f.Add([]byte(model(compute).File()))
	}
	path := filepath.Join(f.TempDir(), "model.onnx")
	f.Fuzz(func(t *testing.T, data []byte) {
		require.NoError(t, os.WriteFile(path, data, 0o644))
		if err := check(path); err != nil {
			require.NotEmpty(t, err.Error())
		}
	})
}
