package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// maxEmptyNested bounds the brackets that a packed array without elements may stand for.
	maxEmptyNested = 64
	// maxChoices keeps a list of choices to one line.
	maxChoices = 24
	// tryCost is what a failed try at a union counts for, besides the bytes that it read.
	tryCost = 4
)

// misfit says why a value does not fit its schema.
type misfit struct {
	// path leads to the value from the inside out, in steps such as ".score" and "[2]".
	path    []string
	problem string
	// err, if set, is the whole error.
	err error
}

func (m *misfit) within(step string) *misfit {
	m.path = append(m.path, step)
	return m
}

func (m *misfit) at(input string) error {
	if m.err != nil {
		return m.err
	}
	slices.Reverse(m.path)
	return invalid("input %q: %s", input+strings.Join(m.path, ""), m.problem)
}

func expecting(s *scanner, want string) *misfit {
	return &misfit{problem: "expected " + want + ", found " + clip(s.skip())}
}

// checker compares JSON with a schema, so that a request that does not fit is refused before it is queued. Patterns,
// formats and a model's own validators are left to the model. A mistake in the syntax is left in the scanner.
type checker struct {
	defs map[string]*spec.Schema
	// patience bounds the bytes that are read again to try another member of a union, which nesting would multiply.
	patience int
	// edits put files and packed arrays into the one form that a model reads. They are in the order of the text.
	edits []edit
}

type edit struct {
	start, end int
	text       []byte
}

// copy checks the next value and returns it as the model gets it. The result may share the text's memory.
func (c *checker) copy(s *scanner, schema *spec.Schema) ([]byte, *misfit) {
	s.peek()
	start := s.pos
	if fault := c.check(s, schema); fault != nil || s.err != nil {
		return nil, fault
	}
	if len(c.edits) == 0 {
		return s.text[start:s.pos], nil
	}
	var text []byte
	for _, e := range c.edits {
		text, start = append(append(text, s.text[start:e.start]...), e.text...), e.end
	}
	return append(text, s.text[start:s.pos]...), nil
}

func (c *checker) check(s *scanner, schema *spec.Schema) *misfit {
	c.edits = c.edits[:0]
	return c.value(s, schema, 0)
}

func (c *checker) value(s *scanner, schema *spec.Schema, depth int) *misfit {
	opener := s.peek()
	switch {
	case depth > infer.MaxJSONDepth:
		return &misfit{err: invalid("values are nested more than %d deep", infer.MaxJSONDepth)}
	case schema == nil:
		s.skip()
		return nil
	case schema.Ref != "":
		return c.value(s, c.defs[strings.TrimPrefix(schema.Ref, spec.RefPrefix)], depth+1)
	case schema.AnyOf != nil:
		return c.union(s, schema, depth)
	case schema.Format == spec.FormatBinary:
		return c.file(s, schema)
	case schema.Type == "string" && opener == '"':
		return checkText(s.string(), schema)
	case schema.Type == "object" && opener == '{':
		return c.object(s, schema, depth)
	case schema.Type == "array" && opener == '[':
		return c.array(s, schema, depth)
	case opener == '{' && schema.Type != "":
		return c.packed(s, schema, depth)
	case schema.Type == "number" || schema.Type == "integer":
		return checkNumber(s, schema)
	}
	start := s.pos
	switch {
	case schema.Type == "" && opener == '"':
		return checkText(s.string(), schema)
	case schema.Type == "":
		s.skip()
	case schema.Type == "boolean" && (s.word("true") || s.word("false")), schema.Type == "null" && s.word("null"):
	default:
		return expecting(s, wanted(schema))
	}
	return checkChoice(schema, s.text[start:s.pos], func(choice []byte) bool { return bytes.Equal(choice, s.text[start:s.pos]) })
}

func wanted(schema *spec.Schema) string {
	switch schema.Type {
	case "string":
		return "text"
	case "integer":
		return "a whole number"
	case "number":
		return "a number"
	case "boolean":
		return "true or false"
	case "array":
		return "a list"
	case "object":
		return "an object"
	default:
		return schema.Type
	}
}

// union takes the first member that fits. If none does, the one that got furthest says why.
func (c *checker) union(s *scanner, schema *spec.Schema, depth int) *misfit {
	if only := schema.NotNull(); only != schema {
		if s.word("null") {
			return nil
		}
		return c.value(s, only, depth)
	}
	start, edits := s.pos, len(c.edits)
	var furthest *misfit
	prefersText := isTextAmongFiles(*s, schema)
	for _, member := range schema.AnyOf {
		if prefersText && member.Format == spec.FormatBinary {
			continue
		}
		s.pos, c.edits = start, c.edits[:edits]
		fault := c.value(s, member, depth+1)
		if fault == nil || fault.err != nil || s.err != nil {
			return fault
		}
		c.patience -= tryCost + s.pos - start
		if c.patience < 0 {
			return &misfit{err: invalid("the body has too many values that might be of several types, nested in each other")}
		}
		if furthest == nil || len(fault.path) > len(furthest.path) {
			furthest = fault
		}
	}
	if furthest != nil && len(furthest.path) == 0 {
		furthest.problem = "it fits none of its types; for the first, " + furthest.problem
	}
	return furthest
}

// isTextAmongFiles reports whether the next value is a string that a union such as `Path | str` must not take for base64.
func isTextAmongFiles(s scanner, schema *spec.Schema) bool {
	return s.peek() == '"' && !bytes.HasPrefix(s.text[s.pos:], []byte(`"data:`)) && slices.ContainsFunc(schema.AnyOf, isText)
}

func (c *checker) file(s *scanner, schema *spec.Schema) *misfit {
	start, isText := s.pos, s.peek() == '"'
	file, fault := readFile(s, schema)
	if fault == nil && isText {
		c.edits = append(c.edits, edit{start, s.pos, file.appendJSON(nil)})
	}
	return fault
}

// packed checks a packed array as the nested lists that it stands for.
func (c *checker) packed(s *scanner, schema *spec.Schema, depth int) *misfit {
	start := s.pos
	t, ok := readPacked(s, "")
	switch {
	case !ok:
		return expecting(s, wanted(schema))
	case s.err != nil:
		return nil
	case len(t.Data) == 0 && emptyArrays(t.Shape) > maxEmptyNested:
		return &misfit{problem: fmt.Sprintf("the shape %v is more than %d empty lists", t.Shape, maxEmptyNested)}
	}
	lists := scanner{text: appendExactly(nil, t)}
	c.patience -= len(lists.text)
	if c.patience < 0 {
		return &misfit{err: infer.Errorf(infer.TooLarge, "the packed arrays are too large as JSON; send less at a time")}
	}
	c.edits = append(c.edits, edit{start, s.pos, lists.text})
	return c.value(&lists, schema, depth)
}

func (c *checker) object(s *scanner, schema *spec.Schema, depth int) *misfit {
	var few [16]bool
	seen := append(few[:0], make([]bool, len(schema.Properties))...)
	for i := 0; s.more('}', i); i++ {
		key, inner := s.key(), schema.AdditionalProperties
		var fault *misfit
		switch place := slices.IndexFunc(schema.Properties, func(p spec.Property) bool { return p.Name == string(key) }); {
		case place >= 0 && seen[place]:
			fault = &misfit{problem: "it is given twice"}
		case place >= 0:
			seen[place] = true
			fault = c.value(s, schema.Properties[place].Schema, depth+1)
		case inner != nil && inner.False:
			fault = &misfit{problem: "there is no such field; " + suggest.Hint(string(key), schema.Properties.Names())}
		default:
			fault = c.value(s, inner, depth+1)
		}
		if fault != nil {
			return fault.within("." + clip(key))
		}
	}
	for place, property := range schema.Properties {
		if !seen[place] && s.err == nil && slices.Contains(schema.Required, property.Name) {
			return &misfit{path: []string{"." + property.Name}, problem: "it is missing"}
		}
	}
	return nil
}

func (c *checker) array(s *scanner, schema *spec.Schema, depth int) *misfit {
	n := 0
	for ; s.more(']', n); n++ {
		item := schema.Items
		if n < len(schema.PrefixItems) {
			item = schema.PrefixItems[n]
		}
		if fault := c.value(s, item, depth+1); fault != nil {
			return fault.within("[" + strconv.Itoa(n) + "]")
		}
	}
	if s.err != nil {
		return nil
	}
	return checkLength(n, schema.MinItems, schema.MaxItems)
}

func checkLength(n int, least, most *int) *misfit {
	switch {
	case least != nil && most != nil && *least == *most && n != *least:
		return &misfit{problem: fmt.Sprintf("its length must be %d, not %d", *least, n)}
	case least != nil && n < *least:
		return &misfit{problem: fmt.Sprintf("its length must be at least %d, not %d", *least, n)}
	case most != nil && n > *most:
		return &misfit{problem: fmt.Sprintf("its length must be at most %d, not %d", *most, n)}
	}
	return nil
}

func checkText(text []byte, schema *spec.Schema) *misfit {
	if schema.Enum != nil {
		return checkChoice(schema, appendString(nil, clip(text)), func(choice []byte) bool {
			s := scanner{text: choice}
			return s.peek() == '"' && bytes.Equal(s.string(), text)
		})
	}
	if schema.MinLength == nil && schema.MaxLength == nil {
		return nil
	}
	return checkLength(utf8.RuneCount(text), schema.MinLength, schema.MaxLength)
}

func checkChoice(schema *spec.Schema, found []byte, is func(choice []byte) bool) *misfit {
	if schema.Enum == nil || slices.ContainsFunc(schema.Enum, func(choice json.RawMessage) bool { return is(choice) }) {
		return nil
	}
	var choices []string
	for _, choice := range schema.Enum[:min(len(schema.Enum), maxChoices)] {
		choices = append(choices, string(choice))
	}
	if len(choices) < len(schema.Enum) {
		choices = append(choices, "...")
	}
	return &misfit{problem: "expected one of " + strings.Join(choices, ", ") + ", found " + clip(found)}
}

func checkNumber(s *scanner, schema *spec.Schema) *misfit {
	start := s.pos
	var n number
	var value float64
	finite := s.number(&n)
	if finite {
		value = n.float64()
	} else if schema.Type == "number" && s.peek() != 'n' {
		value, _ = s.nonFinite()
	}
	if s.pos == start {
		return expecting(s, wanted(schema))
	}
	text := s.text[start:s.pos]
	if schema.Type == "integer" {
		if _, whole, _ := n.magnitude(); !whole {
			return &misfit{problem: "expected a whole number, found " + clip(text)}
		}
	}
	outside := func(words string, bound float64) *misfit {
		return &misfit{problem: fmt.Sprintf("it must be %s %s, not %s", words, appendFloat(nil, bound, 64), clip(text))}
	}
	nan := math.IsNaN(value)
	switch {
	case finite && math.IsInf(value, 0):
		return &misfit{problem: clip(text) + " is too large a number"}
	case schema.Minimum != nil && (nan || value < *schema.Minimum):
		return outside("at least", *schema.Minimum)
	case schema.Maximum != nil && (nan || value > *schema.Maximum):
		return outside("at most", *schema.Maximum)
	case schema.ExclusiveMinimum != nil && (nan || value <= *schema.ExclusiveMinimum):
		return outside("more than", *schema.ExclusiveMinimum)
	case schema.ExclusiveMaximum != nil && (nan || value >= *schema.ExclusiveMaximum):
		return outside("less than", *schema.ExclusiveMaximum)
	}
	return checkChoice(schema, text, func(choice []byte) bool {
		other, err := strconv.ParseFloat(string(choice), 64)
		return err == nil && other == value
	})
}

// appendExactly writes numbers as nested lists that Python reads back as they were: a whole float
// has its fraction, and the floats that JSON lacks have their words.
func appendExactly(buf []byte, t tensor.Tensor) []byte {
	if !t.Datatype.IsFloat() {
		w := elementWriter{datatype: t.Datatype, rest: t.Data}
		return w.appendNested(buf, t.Shape)
	}
	if len(t.Shape) == 0 {
		value, start := floatOf(t.Datatype, t.Data), len(buf)
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return append(buf, numberText(t)...)
		}
		w := elementWriter{datatype: t.Datatype, rest: t.Data}
		buf = w.appendNext(buf)
		if !bytes.ContainsAny(buf[start:], ".e") {
			buf = append(buf, ".0"...)
		}
		return buf
	}
	buf = append(buf, '[')
	size := t.Shape[1:].Elements() * t.Datatype.Size()
	for i := range t.Shape[0] {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = appendExactly(buf, tensor.Tensor{Datatype: t.Datatype, Shape: t.Shape[1:], Data: t.Data[i*size : (i+1)*size]})
	}
	return append(buf, ']')
}
