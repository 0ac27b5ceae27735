package codec

import (
	"bytes"
	"encoding/json"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The parameters with which a tensor names its place in a region of Triton's shared memory extension.
const (
	RegionKey       = "shared_memory_region"
	RegionOffsetKey = "shared_memory_offset"
	RegionSizeKey   = "shared_memory_byte_size"
)

// Span is what a tensor's parameters say of its place in a region. The zero value means that it travels in the message.
type Span struct {
	Region       string
	Offset, Size int64
}

// Regions is the shared memory that one request may use.
type Regions interface {
	// Read returns a copy of the span.
	Read(Span) ([]byte, error)
	// Target checks the span, and returns what writes to its start.
	Target(Span) (write func([]byte) error, err error)
}

// check makes sure that the named tensor's span is complete, and that there are regions.
func (s Span) check(name string, regions Regions) error {
	switch {
	case regions == nil:
		return infer.Errorf(infer.Unsupported, "tensor %.200q is in shared memory, which only live calls to /v2 and gRPC can use, "+
			"on a gateway that has --shared-memory", name)
	case s.Region == "":
		return invalid("tensor %.200q has %q or %q, but no %q", name, RegionSizeKey, RegionOffsetKey, RegionKey)
	default:
		return nil
	}
}

// ReadInput returns the data of the named input. regions may be nil.
func (s Span) ReadInput(name string, regions Regions) ([]byte, error) {
	if err := s.check(name, regions); err != nil {
		return nil, err
	}
	return regions.Read(s)
}

// PlaceOutput has the named output written to a span, and left out of the answer's data. regions may be nil.
func (c *Call) PlaceOutput(name string, span Span, regions Regions) error {
	if err := span.check(name, regions); err != nil {
		return err
	}
	write, err := regions.Target(span)
	if err == nil {
		c.Placed = with(c.Placed, name, Placement{Size: span.Size, Write: write})
	}
	return err
}

// Placement is where in shared memory an output goes.
type Placement struct {
	Size  int64
	Write func([]byte) error
}

// IsPlaced reports whether an output goes to shared memory.
func (c *Call) IsPlaced(output string) bool { return c.Placed[output].Write != nil }

// WritePlaced writes the outputs that go to shared memory, or none if one is too large.
func (c *Call) WritePlaced(outputs []tensor.Tensor) error {
	for _, t := range outputs {
		if place, ok := c.Placed[t.Name]; ok && int64(len(t.Data)) > place.Size {
			return invalid("output %q takes %d bytes, but its %q is %d", t.Name, len(t.Data), RegionSizeKey, place.Size)
		}
	}
	for _, t := range outputs {
		if place, ok := c.Placed[t.Name]; ok {
			if err := place.Write(t.Data); err != nil {
				return err
			}
		}
	}
	return nil
}

// DecodeWithRegions is DecodeV2, or DecodeBinary if the caller gave the size of the JSON, with tensors that may be in regions.
func DecodeWithRegions(v *spec.Version, jsonSize string, body []byte, regions Regions) (Call, error) {
	if jsonSize != "" {
		return decodeBinary(v, jsonSize, body, regions)
	}
	return decodeV2(v, body, &binaryPart{regions: regions})
}

// takeSpan makes an input of the bytes in a region.
func (p *binaryPart) takeSpan(s *scanner, info *tensor.Info, datatype tensor.Datatype, shape tensor.Shape, span Span) (input tensor.Tensor) {
	data, err := span.ReadInput(info.Name, p.regions)
	if err == nil {
		input, err = rawInput(info, datatype, shape, data)
	}
	if err != nil {
		s.fail(err)
	}
	return input
}

// Registration is a request to register a region: a part of the shared memory object that Key names.
type Registration struct {
	Key    string `json:"key"`
	Offset uint64 `json:"offset"`
	Size   uint64 `json:"byte_size"`
}

// DecodeRegistration reads the body of such a request.
func DecodeRegistration(body []byte) (r Registration, err error) {
	if json.Unmarshal(charset.Convert(body), &r) != nil {
		return Registration{}, invalid(`the body must be an object such as {"key": "/inputs", "offset": 0, "byte_size": 4096}, with whole numbers from 0`)
	}
	return r, nil
}

// DecodeLoad reads the parameters of a request to load or unload a model.
func DecodeLoad(body []byte) (parameters map[string]any, err error) {
	var request struct {
		Parameters map[string]any `json:"parameters"`
	}
	decoder := json.NewDecoder(bytes.NewReader(charset.Convert(body)))
	decoder.DisallowUnknownFields()
	if decoder.More() && (decoder.Decode(&request) != nil || decoder.More()) {
		return nil, invalid(`the body must be empty, or an object such as {"parameters": {"unload_dependents": true}}`)
	}
	return request.Parameters, nil
}
