// Package example makes up a request that fits a model's signature, for people to paste and then change.
package example

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const (
	// maxValue keeps the example of one input short enough to read, in bytes.
	maxValue = 1536
	// maxSteps bounds the work for one input, whose type may contain itself in many ways.
	maxSteps = 4096
)

// Input is one required input of a request.
type Input struct {
	Name   string
	Schema *spec.Schema
	// JSON is its value. It is empty if none can be made up, as for a large array or a video.
	JSON string
}

// Request is the required inputs of one call, in the signature's order.
type Request []Input

// For makes up a request to v. It takes the examples that the signature has, and keeps to its constraints.
func For(v *spec.Version) Request {
	described := codec.Describe(v)
	var request Request
	for _, property := range described.Inputs.Properties {
		// An engine needs one of several inputs, none of which is required by itself.
		needed := v.Runtime == spec.RuntimeEngine && property.Name == spec.EngineMessages
		if needed || slices.Contains(described.Inputs.Required, property.Name) {
			m := maker{defs: described.Defs, steps: maxSteps}
			request = append(request, Input{Name: property.Name, Schema: property.Schema, JSON: m.value(property.Schema)})
		}
	}
	return request
}

// Body is the request as a JSON object. It reports false if an input has no value.
func (r Request) Body() (string, bool) {
	members := make([]string, len(r))
	for i, input := range r {
		if input.JSON == "" {
			return "", false
		}
		members[i] = quote(input.Name) + ":" + input.JSON
	}
	return "{" + strings.Join(members, ",") + "}", true
}

// maker's methods return JSON, or "" if they cannot.
type maker struct {
	defs map[string]*spec.Schema
	// open has the references that lead to the value being made. Following one again would never end.
	open  []string
	steps int
}

func (m *maker) value(schema *spec.Schema) string {
	m.steps--
	if m.steps < 0 {
		return ""
	}
	schema = cmp.Or(schema, &spec.Schema{})
	for _, given := range schema.Examples {
		if compact, err := json.Marshal(given); err == nil && len(compact) <= maxValue && codec.Fits(given, schema, m.defs) {
			return string(compact)
		}
	}
	if made := m.makeUp(schema); len(made) <= maxValue {
		return made
	}
	return ""
}

func (m *maker) makeUp(schema *spec.Schema) string {
	switch {
	case schema.False || slices.Contains(m.open, schema.Ref):
		return ""
	case schema.Ref != "":
		m.open = append(m.open, schema.Ref)
		defer func() { m.open = m.open[:len(m.open)-1] }()
		return m.value(m.defs[strings.TrimPrefix(schema.Ref, spec.RefPrefix)])
	case len(schema.Enum) > 0:
		return string(schema.Enum[0])
	case len(schema.AnyOf) > 0:
		return m.member(schema.AnyOf)
	case schema.Format == spec.FormatBinary:
		return file(schema.ContentMediaType)
	case schema.Format == spec.FormatTensor || schema.Type == "array":
		return m.array(schema)
	case schema.Type == "object":
		return m.object(schema)
	case schema.Type == "number" || schema.Type == "integer":
		return number(schema)
	case schema.Type == "boolean":
		return "true"
	case schema.Type == "null":
		return "null"
	}
	return text(schema)
}

func (m *maker) member(union []*spec.Schema) string {
	for _, member := range union {
		if made := m.value(member); made != "" {
			return made
		}
	}
	return ""
}

func (m *maker) array(schema *spec.Schema) string {
	least := 0
	if schema.MinItems != nil {
		least = *schema.MinItems
	}
	var items []string
	for _, item := range schema.PrefixItems {
		items = append(items, m.value(item))
	}
	if more := max(least, 1) - len(items); more > 0 && (schema.MaxItems == nil || *schema.MaxItems > 0) {
		item := "1" // An array of any rank has no schema for its items.
		if schema.Items != nil {
			item = m.value(schema.Items)
		}
		switch {
		case item == "" && least == 0 && len(m.open) > 0:
			return "[]" // This is where a tree ends.
		case more > maxValue:
			return ""
		}
		items = append(items, slices.Repeat([]string{item}, more)...)
	}
	if slices.Contains(items, "") {
		return ""
	}
	return "[" + strings.Join(items, ",") + "]"
}

func (m *maker) object(schema *spec.Schema) string {
	var members Request
	for _, name := range schema.Required {
		members = append(members, Input{Name: name, JSON: m.value(schema.Properties.Find(name))})
	}
	body, _ := members.Body() // It is empty if a member is.
	return body
}

// number is 1 if that fits, and otherwise a number at or near a bound.
func number(schema *spec.Schema) string {
	step := 1.0
	if schema.MultipleOf != nil && *schema.MultipleOf > 0 {
		step = *schema.MultipleOf
	}
	candidates := []float64{step}
	low, high := cmp.Or(schema.Minimum, schema.ExclusiveMinimum), cmp.Or(schema.Maximum, schema.ExclusiveMaximum)
	if low != nil && high != nil {
		candidates = append(candidates, *low/2+*high/2)
	}
	if low != nil {
		candidates = append(candidates, math.Ceil(*low/step)*step, (math.Floor(*low/step)+1)*step)
	}
	if high != nil {
		candidates = append(candidates, math.Floor(*high/step)*step, (math.Ceil(*high/step)-1)*step)
	}
	for _, candidate := range candidates {
		if spelled := strconv.FormatFloat(candidate, 'f', -1, 64); codec.Fits([]byte(spelled), schema, nil) {
			return spelled
		}
	}
	return ""
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted)
}
