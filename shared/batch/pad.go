package batch

import (
	"hash/maphash"
	"slices"

	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// maxKinds bounds the kinds of request for which evidence is kept.
const maxKinds = 1024

// allowance is the padding that costs less than another run: some free positions, and one part in so many of those used.
type allowance struct{ free, part int }

// allowanceFor is small on CPUs, which pay for every position. A GPU has lanes to spare.
func allowanceFor(v *spec.Version) allowance {
	if v.GPU != nil {
		return allowance{free: 32, part: 2}
	}
	return allowance{free: 8, part: 32}
}

// permits reports whether a batch may grow from used positions to padded.
func (a allowance) permits(used, padded int) bool { return padded <= used+used/a.part+a.free }

// padding lengthens inputs along dimension 1, and learns where to cut outputs back.
//
// A signature cannot say where: the -1 in [-1, -1] may be the length, or a hidden
// size that equals it by chance. So a dimension is cut only if it is dynamic, has
// equalled the length in every run of like requests, and those had two lengths or more.
type padding struct {
	// fills holds one element for each input that may be padded.
	fills     map[string][]byte
	allowance allowance
	outputs   []tensor.Info
	// evidence is kept for each kind of request.
	evidence map[uint64]map[outputAxis]evidence
	seed     maphash.Seed
}

type outputAxis struct {
	output     string
	rank, axis int
}

// evidence is what the runs so far say about one dynamic dimension of an output.
type evidence struct {
	firstLength int
	// varied means that a run had another length than the first.
	varied bool
	// differed means that the dimension was once not the length.
	differed bool
}

// axisSet has bit n set for dimension n. It holds tensor.MaxRank bits.
type axisSet uint32

func newPadding(v *spec.Version, values map[string]float64) padding {
	p := padding{
		fills:     map[string][]byte{},
		allowance: allowanceFor(v),
		outputs:   v.Outputs,
		evidence:  map[uint64]map[outputAxis]evidence{},
		seed:      maphash.MakeSeed(),
	}
	for _, info := range v.Inputs {
		switch value, ok := values[info.Name]; {
		case !ok:
		case info.Datatype == tensor.Bytes:
			p.fills[info.Name] = tensor.AppendElement(nil, "")
		default:
			p.fills[info.Name] = tensor.FromFloat64s(info.Name, info.Datatype, nil, []float64{value}).Data
		}
	}
	return p
}

func (p *padding) pads(input tensor.Tensor) bool {
	return len(input.Shape) > 1 && p.fills[input.Name] != nil
}

// length is dimension 1 of the inputs that may be padded. If they disagree, the
// request has no one length to cut its outputs to, and stays unpadded.
func (p *padding) length(inputs []tensor.Tensor) int {
	length := unpadded
	for _, input := range inputs {
		if !p.pads(input) {
			continue
		}
		if length != unpadded && length != input.Shape[1] {
			return unpadded
		}
		length = input.Shape[1]
	}
	return length
}

// join concatenates the rows of parts, each filled up to the length of the last.
func (p *padding) join(parts []tensor.Tensor) tensor.Tensor {
	joined := parts[len(parts)-1]
	fill, perRow := p.fills[joined.Name], joined.Shape[1:].Elements()
	rows, size := 0, 0
	for _, part := range parts {
		rows += part.Rows()
		size += len(part.Data) + (part.Rows()*perRow-part.Shape.Elements())*len(fill)
	}
	data := make([]byte, 0, size)
	for _, part := range parts {
		own, rest := part.Shape[1:].Elements(), part.Data
		for range part.Rows() {
			var row []byte
			row, rest = cutElements(part.Datatype, rest, own)
			data = append(data, row...)
			for range perRow - own {
				data = append(data, fill...)
			}
		}
	}
	joined.Shape, joined.Data = joined.Shape.WithRows(rows), data
	return joined
}

// kind digests what may shape a member's outputs apart from its rows and length:
// its parameters and its other dimensions.
func (p *padding) kind(m member) uint64 {
	var hash maphash.Hash
	hash.SetSeed(p.seed)
	maphash.WriteComparable(&hash, m.parameters)
	for _, input := range m.Inputs {
		maphash.WriteComparable(&hash, input.Name)
		dims := input.Shape[1:]
		if p.pads(input) {
			dims = dims[1:]
		}
		for _, dim := range dims {
			maphash.WriteComparable(&hash, dim)
		}
	}
	return hash.Sum64()
}

// observe notes the shapes that a run gave at the length of its longest member.
func (p *padding) observe(longest member, outputs []tensor.Tensor) {
	if longest.length == unpadded {
		return
	}
	kind, length := p.kind(longest), longest.length
	axes := p.evidence[kind]
	if axes == nil {
		if len(p.evidence) == maxKinds {
			clear(p.evidence)
		}
		axes = map[outputAxis]evidence{}
		p.evidence[kind] = axes
	}
	for _, output := range outputs {
		info, _ := tensor.FindInfo(p.outputs, output.Name)
		for axis := 1; axis < len(output.Shape); axis++ {
			if !info.AnyRank && info.Shape[axis] != -1 {
				continue
			}
			key := outputAxis{output.Name, len(output.Shape), axis}
			e, seen := axes[key]
			if !seen {
				e.firstLength = length
			}
			e.varied = e.varied || length != e.firstLength
			e.differed = e.differed || length != output.Shape[axis]
			axes[key] = e
		}
	}
}

// cuts gives the dimensions that follow the length, for each output of a run that
// was observed. known is false while only one length has been seen for any.
func (p *padding) cuts(longest member, outputs []tensor.Tensor) (cuts []axisSet, known bool) {
	axes := p.evidence[p.kind(longest)]
	cuts = make([]axisSet, len(outputs))
	for i, output := range outputs {
		for axis := range output.Shape {
			switch e, dynamic := axes[outputAxis{output.Name, len(output.Shape), axis}]; {
			case !dynamic || e.differed:
			case e.varied:
				cuts[i] |= 1 << axis
			default:
				return nil, false
			}
		}
	}
	return cuts, true
}

// cut shortens the given dimensions of t to length.
func cut(t tensor.Tensor, axes axisSet, length int) tensor.Tensor {
	if axes == 0 {
		return t
	}
	shape := slices.Clone(t.Shape)
	for axis := range shape {
		if axes&(1<<axis) != 0 {
			shape[axis] = length
		}
	}
	switch {
	case shape.Elements() == 0:
		t.Data = nil
	case t.Rows() == 1 && axes == 1<<1:
		t.Data, _ = cutElements(t.Datatype, t.Data, shape.Elements())
	default:
		t.Data, _ = appendCorner(make([]byte, 0, shape.Elements()*t.Datatype.Size()), t.Datatype, t.Data, t.Shape, shape)
	}
	t.Shape = shape
	return t
}

// appendCorner reads an array of shape from at the start of data, and adds to buf
// the elements whose indexes also lie within shape to.
func appendCorner(buf []byte, datatype tensor.Datatype, data []byte, from, to tensor.Shape) (grown, rest []byte) {
	if slices.Equal(from[1:], to[1:]) {
		var kept []byte
		kept, data = cutElements(datatype, data, to.Elements())
		buf = append(buf, kept...)
	} else {
		for range to[0] {
			buf, data = appendCorner(buf, datatype, data, from[1:], to[1:])
		}
	}
	_, rest = cutElements(datatype, data, (from[0]-to[0])*from[1:].Elements())
	return buf, rest
}
