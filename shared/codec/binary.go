package codec

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// RawInput makes an input of v from what a caller says of it and its little-endian bytes, whose memory it shares.
// The tensor is valid in itself, but has yet to pass spec.Version.CheckRequest.
func RawInput(v *spec.Version, name, datatype string, dims []int64, data []byte) (tensor.Tensor, error) {
	index := inputIndex(v, []byte(name))
	if index < 0 {
		return tensor.Tensor{}, unknownInput(v, []byte(name))
	}
	parsed, err := tensor.ParseDatatype(clip([]byte(datatype)))
	if err != nil {
		return tensor.Tensor{}, invalid("input %q: %v", name, err)
	}
	if len(dims) > tensor.MaxRank {
		return tensor.Tensor{}, invalid("input %q: shape has %d dimensions; the limit is %d", name, len(dims), tensor.MaxRank)
	}
	shape := make(tensor.Shape, len(dims))
	for i, dim := range dims {
		shape[i] = int(dim)
	}
	return rawInput(&v.Inputs[index], parsed, shape, data)
}

func rawInput(info *tensor.Info, datatype tensor.Datatype, shape tensor.Shape, data []byte) (tensor.Tensor, error) {
	t := tensor.Tensor{Name: info.Name, Datatype: datatype, Shape: shape, Data: data[:len(data):len(data)]}
	if err := t.Validate(); err != nil {
		return tensor.Tensor{}, invalid("%v", err)
	}
	if datatype == tensor.Bool {
		// Runtimes written in C++ assume that a bool is 0 or 1.
		if i := slices.IndexFunc(data, func(b byte) bool { return b > 1 }); i >= 0 {
			return tensor.Tensor{}, invalid("input %q: BOOL element %d is the byte %d; it must be 0 or 1", info.Name, i, data[i])
		}
	}
	return t, checkEmptyExtent(info, shape)
}
