package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

const (
	// FormatBinary marks a string as a file. JSON holds one as {"b64": "..."}, and a form as an upload.
	FormatBinary = "binary"
	// FormatTensor marks nested lists as an array, such as numpy's, whose rows have one length. In it, null is NaN.
	FormatTensor = "tensor"
	// RefPrefix starts every Ref.
	RefPrefix = "#/$defs/"
)

// Schema is the part of JSON Schema 2020-12 that describes a typed model's values. The zero value allows anything.
type Schema struct {
	// False is the schema that allows nothing, written as false.
	False bool `json:"-"`

	Ref         string            `json:"$ref,omitempty"`
	Title       string            `json:"title,omitempty"`
	Description string            `json:"description,omitempty"`
	Default     json.RawMessage   `json:"default,omitempty"`
	Examples    []json.RawMessage `json:"examples,omitempty"`
	// Type is one name. A value that may be null has AnyOf, with the type "null" among them.
	Type  string            `json:"type,omitempty"`
	AnyOf []*Schema         `json:"anyOf,omitempty"`
	Enum  []json.RawMessage `json:"enum,omitempty"`

	Minimum          *float64 `json:"minimum,omitempty"`
	Maximum          *float64 `json:"maximum,omitempty"`
	ExclusiveMinimum *float64 `json:"exclusiveMinimum,omitempty"`
	ExclusiveMaximum *float64 `json:"exclusiveMaximum,omitempty"`
	MultipleOf       *float64 `json:"multipleOf,omitempty"`

	Format           string `json:"format,omitempty"`
	ContentMediaType string `json:"contentMediaType,omitempty"`
	Pattern          string `json:"pattern,omitempty"`
	MinLength        *int   `json:"minLength,omitempty"`
	MaxLength        *int   `json:"maxLength,omitempty"`

	PrefixItems []*Schema `json:"prefixItems,omitempty"`
	Items       *Schema   `json:"items,omitempty"`
	MinItems    *int      `json:"minItems,omitempty"`
	MaxItems    *int      `json:"maxItems,omitempty"`

	Properties           Properties `json:"properties,omitempty"`
	Required             []string   `json:"required,omitempty"`
	AdditionalProperties *Schema    `json:"additionalProperties,omitempty"`
}

// schemaObject is a Schema without its methods.
type schemaObject Schema

// MarshalJSON implements json.Marshaler.
func (s *Schema) MarshalJSON() ([]byte, error) {
	if s.False {
		return []byte("false"), nil
	}
	return json.Marshal((*schemaObject)(s))
}

// UnmarshalJSON implements json.Unmarshaler. It drops the keywords that Schema lacks.
func (s *Schema) UnmarshalJSON(text []byte) error {
	if string(text) == "true" || string(text) == "false" {
		*s = Schema{False: string(text) == "false"}
		return nil
	}
	return json.Unmarshal(text, (*schemaObject)(s))
}

// Nullable reports whether null is among the values.
func (s *Schema) Nullable() bool {
	if s.Enum != nil {
		return slices.ContainsFunc(s.Enum, func(value json.RawMessage) bool { return string(value) == "null" })
	}
	if s.AnyOf != nil {
		return slices.ContainsFunc(s.AnyOf, (*Schema).Nullable)
	}
	return s.Type == "null" || s.Type == "" && s.Ref == "" && !s.False
}

// NotNull returns X for "X or null", and otherwise s.
func (s *Schema) NotNull() *Schema {
	if len(s.AnyOf) == 2 && s.AnyOf[1].Type == "null" {
		return s.AnyOf[0]
	}
	return s
}

// Property is one key of an object.
type Property struct {
	Name   string
	Schema *Schema
}

// Properties are written as a JSON object, and keep their order, which is that of a form's fields.
type Properties []Property

// Find returns the schema of a key, or nil.
func (p Properties) Find(name string) *Schema {
	for _, property := range p {
		if property.Name == name {
			return property.Schema
		}
	}
	return nil
}

// Names lists the keys.
func (p Properties) Names() []string {
	names := make([]string, len(p))
	for i, property := range p {
		names[i] = property.Name
	}
	return names
}

// MarshalJSON implements json.Marshaler.
func (p Properties) MarshalJSON() ([]byte, error) {
	text := []byte{'{'}
	for i, property := range p {
		name, _ := json.Marshal(property.Name) // A string always encodes.
		schema, err := json.Marshal(property.Schema)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(append(text, name...), ':'), schema...)
	}
	return append(text, '}'), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Properties) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if opener, _ := decoder.Token(); opener != json.Delim('{') {
		return errors.New("properties must be an object")
	}
	*p = nil
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string) // A key is nothing else.
		schema := &Schema{}
		if err := decoder.Decode(schema); err != nil {
			return err
		}
		*p = append(*p, Property{name, schema})
	}
	return nil
}
