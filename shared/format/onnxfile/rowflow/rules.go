package rowflow

import "github.com/jetinfer/jetinfer/shared/format/onnxfile"

// ruleFor returns nil for an operator that is not known.
func ruleFor(op onnxfile.Operator) rule {
	switch op.Domain {
	case "":
		if found := layoutRule(op.Name); found != nil {
			return found
		}
		return standardRule(op.Name)
	case "ai.onnx.ml":
		return classicRule(op.Name)
	case "com.microsoft":
		return fusedRule(op.Name)
	}
	return nil
}

// layoutRule has the standard operators that make, move or pick elements.
func layoutRule(name string) rule {
	return map[string]rule{
		"Identity": identity, "OptionalGetElement": identity, "OptionalHasElement": hasElement,
		"Constant": constantNode, "ConstantOfShape": constantOfShape, "Range": rangeNode, "Shape": shapeOf, "Size": sizeOf,
		"Reshape": reshape, "Flatten": flatten, "Squeeze": squeeze, "Unsqueeze": unsqueeze, "Transpose": transpose,
		"Expand": expand, "Tile": tile, "Concat": concat, "Split": split, "Slice": slice, "Pad": pad,
		"Gather": gather, "GatherElements": gatherElements, "GatherND": gatherND, "OneHot": oneHot,
		"ScatterElements": scatterElements, "ScatterND": scatterND,
		"If": ifNode, "Loop": loop, "Scan": scan,
	}[name]
}

func standardRule(name string) rule {
	switch name {
	case "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Erf", "Exp",
		"Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal",
		"RegexFullMatch", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt",
		"Swish", "Tan", "Tanh", "ThresholdedRelu", "Clip":
		return unary
	case "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
		"Mean", "Min", "Or", "Pow", "PRelu", "StringConcat", "Sum", "Xor":
		return elementwise
	case "Add", "Sub", "Mul", "Div", "Mod", "Equal":
		return arithmetic
	case "Max":
		return maximum
	case "Where":
		return where
	case "Cast":
		return cast
	case "CastLike":
		return castLike
	case "Dropout":
		return dropout
	case "QuantizeLinear", "DequantizeLinear":
		return quantize
	case "DynamicQuantizeLinear":
		return dynamicQuantize
	case "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd",
		"ReduceSum", "ReduceSumSquare":
		return reduce
	case "ArgMax", "ArgMin":
		return argExtreme
	case "TopK":
		return topK
	case "Softmax", "LogSoftmax", "Hardmax":
		return softmax
	case "LpNormalization":
		return alongAxis
	case "CumSum":
		return cumSum
	case "Trilu":
		return trilu
	case "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization":
		return layerNormalization
	case "BatchNormalization":
		return batchNormalization
	case "InstanceNormalization", "GroupNormalization", "LRN":
		return perSample
	case "MatMul", "MatMulInteger":
		return matMul(1)
	case "QLinearMatMul":
		return matMul(3)
	case "Gemm":
		return gemm(1, 2)
	case "Einsum":
		return einsum
	case "Conv", "ConvInteger":
		return conv(1)
	case "QLinearConv":
		return conv(3)
	case "MaxPool", "AveragePool", "LpPool":
		return pool
	case "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool":
		return globalPool
	case "ConvTranspose", "DepthToSpace", "SpaceToDepth":
		return resampled
	case "Resize", "Upsample":
		return resize
	case "LSTM", "GRU", "RNN":
		return recurrent
	case "Attention":
		return attention
	case "RotaryEmbedding":
		return rotaryEmbedding
	case "StringNormalizer":
		return stringNormalizer
	case "TfIdfVectorizer":
		return tfIdf
	}
	return nil
}

func classicRule(name string) rule {
	switch name {
	case "Binarizer", "CategoryMapper", "LabelEncoder":
		return unary
	case "Imputer", "Normalizer", "Scaler", "ZipMap":
		return perSample
	case "LinearClassifier":
		return linearClassifier
	case "SVMClassifier":
		return classifier
	case "TreeEnsembleClassifier":
		return treeClassifier
	case "LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor", "TreeEnsemble":
		return regressor
	case "OneHotEncoder":
		return oneHotEncoder
	case "FeatureVectorizer":
		return featureVectorizer
	case "ArrayFeatureExtractor":
		return arrayFeatureExtractor
	}
	return nil
}

// fusedRule has ONNX Runtime's own operators, which its optimiser and its quantiser write into files.
func fusedRule(name string) rule {
	switch name {
	case "Gelu", "FastGelu", "QuickGelu", "BiasGelu":
		return elementwise
	case "QLinearSigmoid", "QLinearLeakyRelu":
		return unary
	case "QLinearAdd", "QLinearMul":
		return quantizedBinary
	case "QuantizeLinear", "DequantizeLinear":
		return quantize
	case "DynamicQuantizeMatMul", "DynamicQuantizeLSTM":
		return dynamicQuantize
	case "QLinearSoftmax":
		return quantizedSoftmax
	case "QLinearAveragePool":
		return resampled
	case "QLinearGlobalAveragePool":
		return globalPool
	case "FusedConv":
		return conv(1)
	case "FusedGemm":
		return gemm(1, 2)
	case "QGemm":
		return gemm(3, 6)
	case "FusedMatMul":
		return matMul(1)
	case "MatMulNBits":
		return matMulNBits
	case "SkipLayerNormalization", "SkipSimplifiedLayerNormalization":
		return skipLayerNormalization
	case "EmbedLayerNormalization":
		return embedLayerNormalization
	case "Attention":
		return packedAttention
	case "MultiHeadAttention":
		return multiHeadAttention
	case "Tokenizer":
		return tokenizer
	case "CDist":
		return distances
	}
	return nil
}
