package example

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const word = "hello"

// text makes up a string of the schema's format, length and pattern.
func text(schema *spec.Schema) string {
	candidate := ofFormat(schema)
	if schema.MinLength != nil && len(candidate) < *schema.MinLength {
		candidate += strings.Repeat("o", min(*schema.MinLength-len(candidate), maxValue))
	}
	if schema.MaxLength != nil && len(candidate) > *schema.MaxLength {
		candidate = candidate[:max(*schema.MaxLength, 0)]
	}
	pattern, err := regexp.Compile(schema.Pattern)
	if err != nil { // Python has constructs that Go lacks.
		return ""
	}
	if !pattern.MatchString(candidate) {
		parsed, _ := syntax.Parse(schema.Pattern, syntax.Perl) // It has compiled.
		candidate = matching(parsed.Simplify())
	}
	if !pattern.MatchString(candidate) || !codec.Fits([]byte(quote(candidate)), schema, nil) {
		return ""
	}
	return quote(candidate)
}

func ofFormat(schema *spec.Schema) string {
	switch schema.Format {
	case "date":
		return "2025-01-31"
	case "time":
		return "12:00:00Z"
	case "date-time":
		return "2025-01-31T12:00:00Z"
	case "duration":
		return "PT1M"
	case "uuid", "uuid4":
		return "123e4567-e89b-42d3-a456-426614174000"
	case "decimal":
		return "1.5"
	case "uri":
		return "https://example.com/"
	case "email":
		return "ada@example.com"
	case "ipv4", "ipvanyaddress":
		return "192.0.2.1"
	case "ipv6":
		return "2001:db8::1"
	}
	if strings.Contains(schema.ContentMediaType, "json") {
		return "{}"
	}
	return word
}

// matching spells a short text that a simplified expression matches, if its anchors allow.
func matching(expression *syntax.Regexp) string {
	switch expression.Op {
	case syntax.OpLiteral:
		return string(expression.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "a"
	case syntax.OpCharClass:
		return ofClass(expression.Rune)
	case syntax.OpCapture, syntax.OpPlus, syntax.OpAlternate:
		return matching(expression.Sub[0])
	case syntax.OpConcat:
		var joined strings.Builder
		for _, part := range expression.Sub {
			joined.WriteString(matching(part))
		}
		return joined.String()
	default:
		return ""
	}
}

// ofClass picks a character from pairs of bounds, and prefers one that can be read.
func ofClass(ranges []rune) string {
	for _, wanted := range "aA1" {
		for i := 0; i < len(ranges); i += 2 {
			if ranges[i] <= wanted && wanted <= ranges[i+1] {
				return string(wanted)
			}
		}
	}
	if len(ranges) == 0 {
		return string(utf8.RuneError)
	}
	return string(ranges[0])
}
