package onnxfile

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Field numbers of onnx.proto, each named for its message and field.
const (
	modelIRVersion = 1
	modelGraph     = 7
	modelOpset     = 8
	modelFunction  = 25

	opsetDomain  = 1
	opsetVersion = 2

	functionName     = 1
	functionInput    = 4
	functionOutput   = 5
	functionNode     = 7
	functionOpset    = 9
	functionDomain   = 10
	functionDefault  = 11
	functionOverload = 13

	graphNode              = 1
	graphInitializer       = 5
	graphInput             = 11
	graphOutput            = 12
	graphSparseInitializer = 15

	nodeInput     = 1
	nodeOutput    = 2
	nodeName      = 3
	nodeOpType    = 4
	nodeAttribute = 5
	nodeDomain    = 7
	nodeOverload  = 8

	attributeName          = 1
	attributeFloat         = 2
	attributeInt           = 3
	attributeString        = 4
	attributeTensor        = 5
	attributeGraph         = 6
	attributeFloats        = 7
	attributeInts          = 8
	attributeStrings       = 9
	attributeTensors       = 10
	attributeGraphs        = 11
	attributeType          = 20
	attributeReference     = 21
	attributeSparseTensor  = 22
	attributeSparseTensors = 23

	tensorDims         = 1
	tensorDataType     = 2
	tensorFloatData    = 4
	tensorInt32Data    = 5
	tensorInt64Data    = 7
	tensorName         = 8
	tensorRawData      = 9
	tensorExternalData = 13
	tensorDataLocation = 14

	sparseValues  = 1
	sparseIndices = 2

	entryKey   = 1
	entryValue = 2

	valueName = 1
	valueType = 2

	typeTensor   = 1
	typeSequence = 4
	typeMap      = 5
	typeSparse   = 8
	typeOptional = 9

	// elementType is the same in tensor, sequence and optional types.
	elementType     = 1
	tensorTypeShape = 2
	shapeDimension  = 1
	dimensionValue  = 1
	dimensionName   = 2
)

// The values of attributeType.
const attributeIsString, attributeIsTensor = 3, 4

// locationExternal is the data location of a tensor whose values are in another file.
const locationExternal = 1

// datatypes is indexed by ONNX's element type, and has 0 for those that the protocol lacks.
var datatypes = [...]tensor.Datatype{
	1: tensor.FP32, 2: tensor.Uint8, 3: tensor.Int8, 4: tensor.Uint16, 5: tensor.Int16, 6: tensor.Int32, 7: tensor.Int64,
	8: tensor.Bytes, 9: tensor.Bool, 10: tensor.FP16, 11: tensor.FP64, 12: tensor.Uint32, 13: tensor.Uint64, 16: tensor.BF16,
}

// Datatype returns the protocol's name for one of ONNX's element types, if it has one.
func Datatype(element int) (tensor.Datatype, bool) {
	if element < 0 || element >= len(datatypes) {
		return 0, false
	}
	return datatypes[element], datatypes[element].Valid()
}

// ElementType returns ONNX's number for a datatype.
func ElementType(datatype tensor.Datatype) int {
	return slices.Index(datatypes[:], datatype)
}
