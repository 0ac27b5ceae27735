package codec

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// maxEcho bounds how much of a caller's text an error repeats.
	maxEcho = 64
	// maxExampleInputs and maxExampleRow keep an example body to a line or two.
	maxExampleInputs = 8
	maxExampleRow    = 4
)

func invalid(format string, args ...any) error {
	return infer.Errorf(infer.InvalidInput, format, args...)
}

// clip shortens a caller's text for a message.
func clip(text []byte) string {
	if len(text) <= maxEcho {
		return strings.ToValidUTF8(string(text), "?")
	}
	return strings.ToValidUTF8(string(text[:maxEcho]), "") + "..."
}

func unknownInput(v *spec.Version, name []byte) error {
	if len(v.Inputs) == 0 {
		return invalid("model %q has no input %q; it takes none", v.Model, clip(name))
	}
	return invalid("model %q has no input %q; it has %s", v.Model, clip(name), tensor.Names(v.Inputs))
}

func givenTwice(name string) error { return invalid("input %q is given twice", name) }

// expectedBody says what the predict route takes for v.
func expectedBody(v *spec.Version) string {
	if v.Typed != nil {
		return fmt.Sprintf("model %q takes a JSON object such as %s", v.Model, ExampleValue(v.Typed.Inputs))
	}
	var members []string
	for _, info := range v.Inputs {
		if info.Optional {
			continue
		}
		if len(members) == maxExampleInputs {
			members = append(members, "...")
			break
		}
		members = append(members, strconv.Quote(info.Name)+": "+exampleValue(info.Datatype, info.Shape))
	}
	text := fmt.Sprintf("model %q takes a JSON object such as {%s}", v.Model, strings.Join(members, ", "))
	if _, ok := fileInput(v); ok {
		text += ", or a file as the whole body (of type " + octetStream + " if it looks like JSON)"
	}
	return text
}

func exampleValue(datatype tensor.Datatype, shape tensor.Shape) string {
	switch {
	case len(shape) > 0:
		item := exampleValue(datatype, shape[1:])
		if shape[0] > maxExampleRow || (shape[0] > 1 && len(shape) > 1) {
			return fmt.Sprintf("[%s, ... %d in all]", item, shape[0])
		}
		return "[" + item + strings.Repeat(", "+item, max(shape[0]-1, 0)) + "]"
	case datatype == tensor.Bytes:
		return `"text"`
	case datatype == tensor.Bool:
		return "true"
	case datatype.IsFloat():
		return "0.5"
	default:
		return "1"
	}
}
