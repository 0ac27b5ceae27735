package infer

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"
)

const (
	// MaxParametersSize bounds the JSON of one request's parameters.
	MaxParametersSize = 64 << 10
	// MaxJSONDepth bounds the nesting of a caller's JSON value. Tensors are bounded by their rank.
	MaxJSONDepth = 100
	// maxDigits is the longest whole number that Python reads.
	maxDigits = 4300
)

var errNoObject = Errorf(InvalidInput, `parameters must be one JSON object, such as {"threshold": 0.5}`)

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
	if err := checkParametersSize(len(text)); err != nil {
		return "", err
	}
	return Parameters(text), nil
}

func checkParametersSize(size int) error {
	if size > MaxParametersSize {
		return Errorf(TooLarge, "parameters take %d bytes; the limit is %d", size, MaxParametersSize)
	}
	return nil
}

// Check refuses parameters that a runtime could not read, whether or not an API has made them.
func (p Parameters) Check() error {
	if p == "" {
		return nil
	}
	if err := checkParametersSize(len(p)); err != nil {
		return err
	}
	if p[0] != '{' || !utf8.ValidString(string(p)) || !json.Valid([]byte(p)) {
		return errNoObject
	}
	depth, digits, quoted := 0, 0, false
	for i := 1; i < len(p); i++ {
		c := p[i]
		digits++
		if quoted || c < '0' || c > '9' {
			digits = 0
		}
		switch {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
		if depth > MaxJSONDepth {
			return Errorf(InvalidInput, "a parameter's values are nested more than %d deep", MaxJSONDepth)
		}
		if digits > maxDigits {
			return Errorf(InvalidInput, "a parameter has a number of more than %d digits", maxDigits)
		}
	}
	return nil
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
	decoder := json.NewDecoder(strings.NewReader(string(p)))
	decoder.UseNumber()
	if err := decoder.Decode(&values); err != nil || values == nil || strings.Trim(string(p[decoder.InputOffset():]), " \t\r\n") != "" {
		return nil, errNoObject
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
