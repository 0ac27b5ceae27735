package onnxfile

import (
	"math"
	"slices"
	"strings"
)

// arithmetic has the standard operators that accept any floats, and whose outputs' shapes do not depend on them.
// The number is how many of the first inputs that holds for. Later ones are sizes, axes or indices.
var arithmetic = func() map[string]int {
	operands := map[string]int{}
	for count, names := range map[int]string{
		1: "Expand Flatten Gather Pad ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Reshape Resize Slice Split " +
			"Squeeze Tile Transpose Unsqueeze",
		math.MaxInt: "Abs Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose Div Einsum Elu Erf Exp Gelu Gemm " +
			"GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu Log " +
			"LogSoftmax MatMul Max MaxPool Mean Min Mul Neg Pow PRelu Reciprocal Relu Sigmoid Softmax Softplus Sqrt Sub Sum Tanh",
	} {
		for name := range strings.FieldsSeq(names) {
			operands[name] = count
		}
	}
	return operands
}()

// IgnoresValues reports whether the success of a run depends only on the shapes of its inputs, given that those
// are floats. It answers no for any graph that it cannot be sure of.
func (g Graph) IgnoresValues(inputs []string) bool {
	// The values in varying depend on those of the inputs.
	varying := map[string]bool{}
	for _, name := range inputs {
		varying[name] = true
	}
	varies := func(name string) bool { return varying[name] }
	for node := range g.Nodes() {
		name := node.Operator.Name
		switch {
		case node.Operator.Domain != "" || slices.Contains([]string{"If", "Loop", "Scan", "SequenceMap", "Bernoulli", "Multinomial", "Dropout"}, name):
			return false
		case strings.HasPrefix(name, "Random"):
			return false
		case name == "Shape" || name == "Size" || !slices.ContainsFunc(node.Inputs, varies):
			continue
		case slices.ContainsFunc(node.Inputs[min(arithmetic[name], len(node.Inputs)):], varies):
			return false
		case name == "MaxPool" && len(node.Outputs) > 1: // Its second output is integers.
			return false
		}
		for _, output := range node.Outputs {
			varying[output] = output != ""
		}
	}
	return true
}
