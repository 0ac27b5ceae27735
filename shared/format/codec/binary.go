package codec

import (
	"bytes"
	"slices"
	"strconv"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// jsonSizeHeader is named here for messages only.
const jsonSizeHeader = "Inference-Header-Content-Length"

// MaxCopied is the size of the largest binary tensor that is always copied from a body or to one.
const MaxCopied = 64 << 10

// DecodeBinary reads a V2 body of Triton's binary tensor extension: as many bytes of JSON as jsonSize says, and then
// the data of each input that has a "binary_data_size". With a size of 0 the whole body is the model's one input.
//
// Inputs larger than MaxCopied may share the body's memory, so such a body must never be changed or used again.
func DecodeBinary(v *spec.Version, jsonSize string, body []byte) (Call, error) {
	return decodeBinary(v, jsonSize, body, nil)
}

func decodeBinary(v *spec.Version, jsonSize string, body []byte, regions Regions) (Call, error) {
	size, err := strconv.Atoi(jsonSize)
	if err != nil || size < 0 || size > len(body) {
		return Call{}, invalid("%s is %q; it must be the length of the JSON at the start of the body, which has %d bytes in all",
			jsonSizeHeader, clip([]byte(jsonSize)), len(body))
	}
	if size == 0 {
		input, err := bareInput(v, body)
		if err != nil {
			return Call{}, err
		}
		return Call{Form: V2, Inputs: []tensor.Tensor{input}, BinaryOutputs: true, OutputInfos: v.Outputs}, nil
	}
	part := binaryPart{announced: true, rest: body[size:], regions: regions}
	call, err := decodeV2(v, body[:size], &part)
	if err == nil && len(part.rest) > 0 {
		return Call{}, invalid(`%d bytes follow the JSON, but the inputs' "binary_data_size" add up to %d`, len(body)-size, len(body)-size-len(part.rest))
	}
	return call, err
}

// binaryPart is what follows a body's JSON.
type binaryPart struct {
	// announced means that the caller said where the JSON ends, and missed that an input needed that in vain.
	announced, missed bool
	rest              []byte
	// regions has the tensors that are not in the body at all. It is nil where there can be none.
	regions Regions
}

// keep returns data itself if it is large, and aligned as every runtime needs its elements to be. Otherwise it returns a copy.
func keep(data []byte, datatype tensor.Datatype) []byte {
	if len(data) > MaxCopied && uintptr(unsafe.Pointer(&data[0]))%uintptr(max(datatype.Size(), 1)) == 0 {
		return data
	}
	return bytes.Clone(data)
}

// take makes an input of the next bytes.
func (p *binaryPart) take(s *scanner, info *tensor.Info, datatype tensor.Datatype, shape tensor.Shape, size int) tensor.Tensor {
	if size > len(p.rest) {
		p.missed = !p.announced
		if p.missed {
			s.fail(invalid(`input %q has a "binary_data_size", so the header %s must give the length of the JSON`, info.Name, jsonSizeHeader))
		} else {
			s.fail(invalid(`input %q has a "binary_data_size" of %d, but only %d bytes are left after the JSON and the inputs before it`,
				info.Name, size, len(p.rest)))
		}
		return tensor.Tensor{}
	}
	input, err := rawInput(info, datatype, shape, keep(p.rest[:size], datatype))
	p.rest = p.rest[size:]
	if err != nil {
		s.fail(err)
	}
	return input
}

// bareInput reads a body that is nothing but data. As in Triton, BYTES are one element with no length before it.
func bareInput(v *spec.Version, body []byte) (tensor.Tensor, error) {
	info := soleInput(v)
	if info == nil {
		return tensor.Tensor{}, invalid("with %s 0 the body is a model's only input, but model %q has %d", jsonSizeHeader, v.Model, len(v.Inputs))
	}
	if info.Datatype == tensor.Bytes {
		return fileTensor(info, body), nil
	}
	if len(info.Shape) > 1 && freeDimensions(info.Shape[1:]) > 1 {
		return tensor.Tensor{}, invalid("with %s 0 the shape of input %q must follow from the body's size, and %v leaves too much open",
			jsonSizeHeader, info.Name, info.Shape)
	}
	size := info.Datatype.Size()
	shape := tensor.Shape{len(body) / size}
	if !info.AnyRank {
		shape = fold(info.Shape, shape[0])
	}
	if shape.Elements()*size != len(body) {
		return tensor.Tensor{}, invalid("the body has %d bytes, which do not make input %q: %v, of %d bytes each, in shape %v",
			len(body), info.Name, info.Datatype, size, info.Shape)
	}
	return rawInput(info, info.Datatype, shape, keep(body, info.Datatype))
}

func freeDimensions(shape tensor.Shape) (count int) {
	for _, dim := range shape {
		if dim < 0 {
			count++
		}
	}
	return count
}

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
	t := tensor.Tensor{Name: info.Name, Datatype: datatype, Shape: shape, Data: slices.Clip(data)}
	if err := t.Validate(); err != nil {
		return tensor.Tensor{}, invalid("%v", err)
	}
	return t, nil
}
