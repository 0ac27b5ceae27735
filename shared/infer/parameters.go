package infer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
)

// MaxParametersSize bounds the JSON of one request's parameters.
const MaxParametersSize = 64 << 10

// Parameters is a JSON object with sorted keys and no spacing, so that equal
// parameters compare equal. The empty string is the empty object.
type Parameters string

// NewParameters encodes values.
func NewParameters(values map[string]any) (Parameters, error) {
	if len(values) == 0 {
		return "", nil
	}
	text, err := json.Marshal(values)
	if err != nil {
		return "", Errorf(InvalidInput, "parameters cannot be written as JSON: %v", err)
	}
	if len(text) > MaxParametersSize {
		return "", Errorf(TooLarge, "parameters take %d bytes; the limit is %d", len(text), MaxParametersSize)
	}
	return Parameters(text), nil
}

// ParseParameters reads a JSON object. Empty text is the empty object.
func ParseParameters(text []byte) (Parameters, error) {
	values, err := Parameters(text).Map()
	if err != nil {
		return "", err
	}
	return NewParameters(values)
}

// Map decodes the parameters, with numbers as json.Number so that none is rounded.
func (p Parameters) Map() (map[string]any, error) {
	values := map[string]any{}
	if p == "" {
		return values, nil
	}
	decoder := json.NewDecoder(bytes.NewReader([]byte(p)))
	decoder.UseNumber()
	if err := decoder.Decode(&values); err != nil || values == nil || decoder.More() {
		return nil, Errorf(InvalidInput, "parameters must be one JSON object, such as {\"threshold\": 0.5}")
	}
	return values, nil
}

// Overlay returns p with the keys of top replacing its own.
func (p Parameters) Overlay(top Parameters) (Parameters, error) {
	if p == "" || top == "" {
		return p + top, nil
	}
	values, err := p.Map()
	if err != nil {
		return "", err
	}
	replacements, err := top.Map()
	if err != nil {
		return "", err
	}
	maps.Copy(values, replacements)
	return NewParameters(values)
}

// MarshalJSON writes the object itself.
func (p Parameters) MarshalJSON() ([]byte, error) {
	if p == "" {
		return []byte("{}"), nil
	}
	return []byte(p), nil
}

// UnmarshalJSON reads an object.
func (p *Parameters) UnmarshalJSON(text []byte) error {
	parsed, err := ParseParameters(text)
	if err != nil {
		return fmt.Errorf("reading parameters: %w", err)
	}
	*p = parsed
	return nil
}
