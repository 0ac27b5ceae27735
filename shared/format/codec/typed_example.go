package codec

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// ExampleValue sketches a value of a schema for a message, with dots for files and long lists. Package example makes real ones.
func ExampleValue(schema *spec.Schema) string {
	if len(schema.Examples) > 0 {
		return string(schema.Examples[0])
	}
	if len(schema.AnyOf) > 0 {
		return ExampleValue(schema.AnyOf[0])
	}
	switch {
	case len(schema.Enum) > 0:
		return string(schema.Enum[0])
	case schema.Format == spec.FormatBinary:
		return `{"b64": "..."}`
	case schema.Type == "array":
		return exampleArray(schema)
	case schema.Type == "object" || schema.Ref != "":
		var members [][]byte
		for _, name := range schema.Required[:min(len(schema.Required), maxExampleInputs)] {
			members = append(members, fmt.Appendf(nil, "%q: %s", name, ExampleValue(schema.Properties.Find(name))))
		}
		if len(members) < len(schema.Required) {
			members = append(members, []byte("..."))
		}
		return "{" + string(bytes.Join(members, []byte(", "))) + "}"
	case schema.Minimum != nil:
		return string(appendFloat(nil, *schema.Minimum, 64))
	case schema.Type == "number":
		return "0.5"
	case schema.Type == "integer":
		return "1"
	case schema.Type == "boolean":
		return "true"
	}
	return `"text"`
}

func exampleArray(schema *spec.Schema) string {
	var items [][]byte
	for _, item := range schema.PrefixItems {
		items = append(items, []byte(ExampleValue(item)))
	}
	if items != nil {
		return "[" + string(bytes.Join(items, []byte(", "))) + "]"
	}
	item, count := "0.5", 1
	if schema.Items != nil {
		item = ExampleValue(schema.Items)
	}
	if schema.MinItems != nil {
		count = max(*schema.MinItems, 1)
	}
	if count > maxExampleRow || count > 1 && len(item) > maxEcho {
		return fmt.Sprintf("[%s, ... %d in all]", item, count)
	}
	return "[" + string(bytes.Join(slices.Repeat([][]byte{[]byte(item)}, count), []byte(", "))) + "]"
}
