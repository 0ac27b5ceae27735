package codec

import (
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Describe returns the schemas of a version's Predict bodies. For a version that is not typed, each
// property is a whole tensor with all its dimensions. Yields is nil unless the version can stream.
func Describe(v *spec.Version) spec.Typed {
	described := spec.Typed{Inputs: tensorsSchema(v.Inputs), Outputs: tensorsSchema(v.Outputs)}
	if v.Typed != nil {
		described = *v.Typed
	}
	if v.CanStream() && described.Yields == nil {
		described.Yields = described.Outputs
	}
	return described
}

func tensorsSchema(infos []tensor.Info) *spec.Schema {
	object := &spec.Schema{Type: "object"}
	for _, info := range infos {
		object.Properties = append(object.Properties, spec.Property{Name: info.Name, Schema: tensorSchema(&info)})
		if !info.Optional {
			object.Required = append(object.Required, info.Name)
		}
	}
	return object
}

func tensorSchema(info *tensor.Info) *spec.Schema {
	schema := elementSchema(info)
	if info.AnyRank {
		return &spec.Schema{Description: info.Datatype.String() + " of any shape", Format: spec.FormatTensor, Items: schema}
	}
	for _, size := range slices.Backward(info.Shape) {
		schema = &spec.Schema{Type: "array", Items: schema}
		if size >= 0 {
			schema.MinItems, schema.MaxItems = &size, &size
		}
	}
	if len(info.Shape) > 0 && info.Datatype != tensor.Bytes {
		schema.Format = spec.FormatTensor
	}
	schema.Description = info.Datatype.String() + " " + info.Shape.String()
	return schema
}

func elementSchema(info *tensor.Info) *spec.Schema {
	switch {
	case info.Datatype == tensor.Bool:
		return &spec.Schema{Type: "boolean"}
	case info.Datatype.IsFloat():
		return &spec.Schema{Type: "number"}
	case info.Datatype == tensor.Uint8:
		return &spec.Schema{Type: "integer", Minimum: new(0.0), Maximum: new(float64(math.MaxUint8))}
	case info.Datatype != tensor.Bytes:
		return &spec.Schema{Type: "integer"}
	case isBinary(info):
		return &spec.Schema{Type: "string", Format: spec.FormatBinary, ContentMediaType: info.ContentType}
	case info.ContentType != "":
		return &spec.Schema{Type: "string", ContentMediaType: info.ContentType}
	}
	return &spec.Schema{AnyOf: []*spec.Schema{{Type: "string"}, {Type: "string", Format: spec.FormatBinary}}}
}

// BodyInput returns the input that a whole Predict body may be, as a file or text.
func BodyInput(v *spec.Version) (*tensor.Info, bool) {
	if v.Typed != nil {
		return wholeInput(v)
	}
	return fileInput(v)
}

// Fits reports whether a JSON value passes the checks that a request's would. Those leave out patterns and formats.
func Fits(value []byte, schema *spec.Schema, defs map[string]*spec.Schema) bool {
	c, s := checker{defs: defs, patience: growthAllowance}, scanner{text: value}
	return c.check(&s, schema) == nil && s.finish() == nil
}
