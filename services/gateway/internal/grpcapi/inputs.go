package grpcapi

import (
	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// decodeInputs returns tensors that share the message's memory.
func decodeInputs(v *spec.Version, message *inference.ModelInferRequest, regions codec.Regions) (inputs []tensor.Tensor, err error) {
	// carried counts the inputs that are in the message, and read those of them that have been read.
	carried, read := 0, 0
	for _, input := range message.Inputs {
		if input.Parameters[codec.RegionKey].GetStringParam() == "" {
			carried++
		}
	}
	raw := message.RawInputContents
	if len(raw) > 0 && len(raw) != carried {
		return nil, invalid("the request has %d inputs but %d raw_input_contents, and needs one for each that is not in shared memory", carried, len(raw))
	}
	for _, input := range message.Inputs {
		data, placed, err := inputInRegion(input, regions)
		if !placed && err == nil {
			data, err = inputInMessage(input, raw, read)
			read++
		}
		if err != nil {
			return nil, err
		}
		t, err := codec.RawInput(v, input.Name, input.Datatype, input.Shape, data)
		if err != nil {
			return nil, err
		}
		if _, twice := tensor.Find(inputs, t.Name); twice {
			return nil, invalid("input %q is given twice", t.Name)
		}
		inputs = append(inputs, t)
	}
	return inputs, nil
}

// inputInMessage returns the data of an input that has the given place among those in the message.
func inputInMessage(input *inference.ModelInferRequest_InferInputTensor, raw [][]byte, place int) ([]byte, error) {
	switch {
	case len(raw) == 0:
		return typedData(input)
	case typedElements(input.Contents) > 0:
		return nil, invalid("input %.200q has contents, and the request has raw_input_contents; use one or the other for all inputs", input.Name)
	default:
		return raw[place], nil
	}
}

// typedElements counts the elements in all fields.
func typedElements(c *inference.InferTensorContents) int {
	return len(c.GetBoolContents()) + len(c.GetIntContents()) + len(c.GetInt64Contents()) + len(c.GetUintContents()) +
		len(c.GetUint64Contents()) + len(c.GetFp32Contents()) + len(c.GetFp64Contents()) + len(c.GetBytesContents())
}

// typedData turns an input's contents into raw bytes.
func typedData(input *inference.ModelInferRequest_InferInputTensor) ([]byte, error) {
	c := input.Contents
	datatype, err := tensor.ParseDatatype(input.Datatype)
	if err != nil || typedElements(c) == 0 {
		return nil, nil //nolint:nilerr // RawInput says what is wrong with either.
	}
	switch datatype {
	case tensor.Bool:
		return sameWidth(input, "bool_contents", c.BoolContents)
	case tensor.Int8:
		return narrowed[int8](input, "int_contents", c.IntContents)
	case tensor.Int16:
		return narrowed[int16](input, "int_contents", c.IntContents)
	case tensor.Int32:
		return sameWidth(input, "int_contents", c.IntContents)
	case tensor.Int64:
		return sameWidth(input, "int64_contents", c.Int64Contents)
	case tensor.Uint8:
		return narrowed[uint8](input, "uint_contents", c.UintContents)
	case tensor.Uint16:
		return narrowed[uint16](input, "uint_contents", c.UintContents)
	case tensor.Uint32:
		return sameWidth(input, "uint_contents", c.UintContents)
	case tensor.Uint64:
		return sameWidth(input, "uint64_contents", c.Uint64Contents)
	case tensor.FP32:
		return sameWidth(input, "fp32_contents", c.Fp32Contents)
	case tensor.FP64:
		return sameWidth(input, "fp64_contents", c.Fp64Contents)
	case tensor.Bytes:
		return tensor.NewBytes("", nil, c.BytesContents).Data, checkField(input, "bytes_contents", len(c.BytesContents))
	default:
		return nil, invalid("input %.200q is %v, which has no field in contents; use raw_input_contents", input.Name, datatype)
	}
}

// checkField requires that the field for the input's datatype, with its count of elements, is the only one in use.
func checkField(input *inference.ModelInferRequest_InferInputTensor, field string, count int) error {
	if others := typedElements(input.Contents) - count; others > 0 {
		return invalid("input %.200q is %s, which goes in %s, but %d elements are in other fields", input.Name, input.Datatype, field, others)
	}
	return nil
}

func sameWidth[T tensor.Element](input *inference.ModelInferRequest_InferInputTensor, field string, values []T) ([]byte, error) {
	return tensor.New("", nil, values).Data, checkField(input, field, len(values))
}

func narrowed[To int8 | int16 | uint8 | uint16, From int32 | uint32](
	input *inference.ModelInferRequest_InferInputTensor, field string, values []From,
) ([]byte, error) {
	narrow := make([]To, len(values))
	for i, value := range values {
		narrow[i] = To(value)
		if From(narrow[i]) != value {
			return nil, invalid("input %.200q: element %d is %d, which %s cannot hold", input.Name, i, value, input.Datatype)
		}
	}
	return sameWidth(input, field, narrow)
}
