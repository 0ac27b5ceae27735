package httpapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

var notInComponentName = regexp.MustCompile(`[^A-Za-z0-9_]`)

// schemaWriter turns a model's schemas, which are JSON Schema 2020-12, into those of OpenAPI 3.0.
type schemaWriter struct {
	model string
	defs  map[string]*spec.Schema
	// answer means that the values are outputs, where null stands for a float that JSON cannot hold.
	answer bool
}

func schemaRef(name string) object { return object{"$ref": "#/components/schemas/" + name} }

// typeName is the component for one of defs. No two models' names collide, since the type's own part has no dot.
func (w schemaWriter) typeName(def string) string {
	escaped := notInComponentName.ReplaceAllStringFunc(def, func(character string) string { return fmt.Sprintf("-%x", character) })
	return w.model + "." + escaped + ".Type"
}

func (w schemaWriter) write(s *spec.Schema) object {
	written := w.kind(s)
	if _, isRef := written["$ref"]; isRef {
		if s.Description == "" {
			return written
		}
		written = object{"allOf": []object{written}} // What stands beside a reference is ignored.
	}
	put(written, "title", s.Title)
	put(written, "description", s.Description)
	// Python allows a default that does not fit its hint, and OpenAPI does not.
	if s.Default != nil && w.fits(s.Default, s) {
		written["default"] = s.Default
	}
	if len(s.Examples) > 0 && w.fits(s.Examples[0], s) {
		written["example"] = s.Examples[0]
	}
	return written
}

func (w schemaWriter) fits(value json.RawMessage, s *spec.Schema) bool {
	var text string
	if string(value) != "null" && json.Unmarshal(value, &text) == nil {
		if matched, err := regexp.MatchString(s.NotNull().Pattern, text); err == nil && !matched {
			return false
		}
	}
	return codec.Fits(value, s, w.defs)
}

// kind writes all that restricts a value.
func (w schemaWriter) kind(s *spec.Schema) object {
	switch {
	case s.False:
		return object{"not": object{}}
	case s.Ref != "":
		return schemaRef(w.typeName(strings.TrimPrefix(s.Ref, spec.RefPrefix)))
	case s.AnyOf != nil:
		return w.union(s)
	case s.Format == spec.FormatBinary && w.answer:
		return schemaRef("File")
	case s.Format == spec.FormatBinary:
		return schemaRef("Upload")
	case s.Type == "null":
		return onlyNull()
	}
	written := object{}
	put(written, "type", s.Type)
	put(written, "nullable", s.Nullable() || w.answer && s.Type == "number")
	if s.Enum != nil {
		written["enum"] = s.Enum
	}
	switch s.Type {
	case "string":
		put(written, "format", s.Format)
		put(written, "pattern", s.Pattern)
		put(written, "minLength", s.MinLength)
		put(written, "maxLength", s.MaxLength)
	case "integer", "number":
		putBound(written, "minimum", "exclusiveMinimum", s.Minimum, s.ExclusiveMinimum)
		putBound(written, "maximum", "exclusiveMaximum", s.Maximum, s.ExclusiveMaximum)
		put(written, "multipleOf", s.MultipleOf)
	case "array":
		if s.Items == nil && s.Format == spec.FormatTensor {
			return object{"description": "A number, or nested arrays of numbers."}
		}
		written["items"] = w.items(s)
		put(written, "minItems", s.MinItems)
		put(written, "maxItems", s.MaxItems)
	case "object":
		w.putMembers(written, s)
	}
	return written
}

// onlyNull is how version 3.0, which has no such type, says null.
func onlyNull() object { return object{"type": "string", "nullable": true, "enum": []any{nil}} }

func (w schemaWriter) union(s *spec.Schema) object {
	if other := s.NotNull(); other != s {
		if written := w.write(other); written["type"] != nil {
			written["nullable"] = true
			if other.Enum != nil && !other.Nullable() {
				written["enum"] = append(slices.Clone(other.Enum), json.RawMessage("null"))
			}
			return written
		}
	}
	written := object{"anyOf": w.each(s.AnyOf)}
	put(written, "nullable", s.Nullable())
	return written
}

func (w schemaWriter) each(schemas []*spec.Schema) []object {
	written := make([]object, len(schemas))
	for i, s := range schemas {
		written[i] = w.write(s)
	}
	return written
}

// items allows any of a tuple's types in each place, since version 3.0 has no tuples.
func (w schemaWriter) items(s *spec.Schema) object {
	kinds := slices.Clone(s.PrefixItems)
	if s.Items != nil && !s.Items.False {
		kinds = append(kinds, s.Items)
	}
	switch len(kinds) {
	case 0:
		return w.write(&spec.Schema{})
	case 1:
		return w.write(kinds[0])
	}
	return w.union(&spec.Schema{AnyOf: kinds})
}

func (w schemaWriter) putMembers(written object, s *spec.Schema) {
	if len(s.Properties) > 0 {
		written["properties"] = ordered(s.Properties, w.write)
	}
	if len(s.Required) > 0 {
		written["required"] = s.Required
	}
	switch others := s.AdditionalProperties; {
	case others == nil:
	case others.False:
		written["additionalProperties"] = false
	default:
		written["additionalProperties"] = w.write(others)
	}
}

// field describes an input as a part of a form, which holds a file, a plain value, or else JSON.
func (w schemaWriter) field(s *spec.Schema) object {
	value := s.NotNull()
	item := value
	if value.Type == "array" && value.Items != nil {
		item = value.Items.NotNull()
	}
	written := object{"type": "string", "format": "json"}
	switch {
	case item.Format == spec.FormatBinary:
		written = object{"type": "string", "format": "binary"}
		put(written, "x-content-type", item.ContentMediaType)
		if item != value {
			written = object{"type": "array", "items": written}
		}
	case slices.Contains([]string{"string", "integer", "number", "boolean"}, value.Type):
		plain := *value
		plain.Default, plain.Examples = s.Default, s.Examples
		written = w.write(&plain)
	}
	put(written, "description", s.Description)
	return written
}

// ordered writes properties in their own order, which is that of a form's fields.
func ordered(properties spec.Properties, write func(*spec.Schema) object) json.RawMessage {
	members := make([]string, len(properties))
	for i, property := range properties {
		member, _ := json.Marshal(object{property.Name: write(property.Schema)}) // It holds only what was read from JSON.
		members[i] = strings.TrimSuffix(strings.TrimPrefix(string(member), "{"), "}")
	}
	return json.RawMessage("{" + strings.Join(members, ",") + "}")
}

// put leaves out a keyword that has no value.
func put[T comparable](schema object, keyword string, value T) {
	var none T
	if value != none {
		schema[keyword] = value
	}
}

func putBound(schema object, keyword, flag string, inclusive, exclusive *float64) {
	put(schema, keyword, inclusive)
	if exclusive != nil {
		maps.Copy(schema, object{keyword: exclusive, flag: true})
	}
}
