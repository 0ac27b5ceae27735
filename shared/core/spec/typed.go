package spec

import (
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// The content types of a typed version's BYTES tensors. Any other is a file's.
const (
	ContentText = "text/plain; charset=utf-8"
	ContentJSON = "application/json"
	// ContentAny is for a file whose type is not declared.
	ContentAny = "*/*"
)

// Typed makes a version take and give plain values. Any runtime may set it.
//
// One call is one row, so dimension 0 of every tensor is -1. A number, a bool, or an array or a list of them is a numeric
// tensor. Everything else is BYTES of shape [-1], whose content type tells text, JSON and files apart. Rows that such a
// tensor cannot hold are boxed, as package tensor explains.
type Typed struct {
	// Doc describes the model.
	Doc string `json:"doc,omitempty"`
	// Inputs and Outputs are the schemas of one call's objects, with a property for each tensor, in the signature's order.
	Inputs  *Schema `json:"inputs"`
	Outputs *Schema `json:"outputs"`
	// Yields is the schema of one streamed response, if the version has Yields or is Streaming.
	Yields *Schema `json:"yields,omitempty"`
	// Defs has the types that contain themselves, by the name that follows RefPrefix in a schema's Ref.
	Defs map[string]*Schema `json:"defs,omitempty"`
	// ListsAreRows makes a list where one value belongs a call for each of its items. The other keys hold for all of them.
	ListsAreRows bool `json:"lists_are_rows,omitempty"`
	// Table makes the inputs columns: other keys are ignored, null is a missing value in any of them,
	// and true and false are 1 and 0 in those that hold numbers.
	Table bool `json:"table,omitempty"`
	// Underscored lets a key have spaces where its input has underscores, for a model that has renamed its columns so.
	Underscored bool `json:"underscored,omitempty"`
}

// NewTyped describes tensors that are already laid out as Typed says, for a model that knows no more about them.
func NewTyped(inputs, outputs []tensor.Info) *Typed {
	return &Typed{Inputs: objectOf(inputs), Outputs: objectOf(outputs)}
}

func objectOf(infos []tensor.Info) *Schema {
	object := &Schema{Type: "object"}
	for _, info := range infos {
		object.Properties = append(object.Properties, Property{info.Name, SchemaOf(info)})
		if !info.Optional {
			object.Required = append(object.Required, info.Name)
		}
	}
	return object
}

// SchemaOf describes one row of a tensor.
func SchemaOf(info tensor.Info) *Schema {
	schema := &Schema{Type: "integer"}
	switch {
	case info.AnyRank:
		return &Schema{Type: "array", Format: FormatTensor}
	case info.Datatype == tensor.Bool:
		schema.Type = "boolean"
	case info.Datatype.IsFloat():
		schema.Type = "number"
	case info.Datatype != tensor.Bytes:
	case info.ContentType == ContentJSON:
		schema.Type = ""
	case info.ContentType == "" || info.ContentType == ContentText || info.ContentType == "text/plain":
		schema.Type = "string"
	default:
		schema = &Schema{Type: "string", Format: FormatBinary, ContentMediaType: info.ContentType}
	}
	for axis := len(info.Shape) - 1; axis > 0; axis-- {
		schema = &Schema{Type: "array", Items: schema}
		if size := info.Shape[axis]; size >= 0 {
			schema.MinItems, schema.MaxItems = &size, &size
		}
	}
	if len(info.Shape) > 1 && info.Datatype != tensor.Bytes {
		schema.Format = FormatTensor
	}
	return schema
}

// GivesArray reports whether an output is an array, rather than a list or a number.
func (t *Typed) GivesArray(output string) bool {
	schema := t.Outputs.Properties.Find(output)
	return schema != nil && schema.NotNull().Format == FormatTensor
}

// check is Info.Check that also knows boxed tensors, which only a typed version has.
func (v *Version) check(info tensor.Info, t tensor.Tensor) error {
	if v.Typed == nil || !t.Boxed() {
		return info.Check(t)
	}
	for row, cell := range t.Cells() {
		var fits bool
		switch cell.Kind {
		case tensor.CellAbsent:
			fits = info.Optional
		case tensor.CellNull:
			fits = info.Optional || v.Typed.Table
		case tensor.CellBytes:
			fits = info.Datatype == tensor.Bytes
		case tensor.CellNumbers:
			fits = info.Datatype == cell.Datatype && (info.AnyRank || info.Shape.Fits(slices.Concat(tensor.Shape{1}, cell.Shape)))
		}
		if !fits {
			return fmt.Errorf("%q is %v %v, which its row %d does not fit", info.Name, info.Datatype, info.Shape, row)
		}
	}
	return nil
}
