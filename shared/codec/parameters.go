package codec

import (
	"bytes"
	"encoding/json"
	"math"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/infer"
)

const queryPrefix = "param."

// QueryParameters reads the ?param.NAME= values of a query: as JSON where the
// text is valid JSON, and otherwise as a string.
func QueryParameters(query url.Values) (infer.Parameters, error) {
	var object parameterObject
	for key, values := range query {
		name, ok := strings.CutPrefix(key, queryPrefix)
		switch {
		case !ok:
			continue
		case name == "":
			return "", invalid("?%s needs a name, as in ?%sthreshold=0.5", queryPrefix, queryPrefix)
		case len(values) != 1:
			return "", invalid("?%s is given %d times; give it once, and a list as a JSON array", clip([]byte(key)), len(values))
		case !utf8.ValidString(name) || !utf8.ValidString(values[0]):
			return "", invalid("?%s is not UTF-8; percent-encode its UTF-8 bytes", clip([]byte(key)))
		}
		value := []byte(values[0])
		if !json.Valid(value) {
			value = appendString(nil, value)
		}
		if err := object.add([]byte(name), value); err != nil {
			return "", err
		}
	}
	return object.parameters()
}

// SetParameters takes the request parameters of a door that has them as Go values, as DecodeV2 takes those of a body:
// "timeout" sets Timeout; "priority", "headers", "binary_data_output" and "triton_*" do not reach the model; and the
// rest, with "sequence_*", become Parameters.
func (c *Call) SetParameters(values map[string]any) error {
	if len(values) == 0 {
		return nil
	}
	text, err := infer.NewParameters(values)
	if err != nil {
		return err
	}
	s := scanner{text: []byte(text)}
	readRequestParameters(&s, c)
	return s.err
}

// parameterObject is the text of a JSON object that has yet to be closed.
type parameterObject []byte

func (o *parameterObject) add(name, value []byte) error {
	if size := len(*o) + len(name) + len(value); size > infer.MaxParametersSize {
		return infer.Errorf(infer.TooLarge, "parameters take at least %d bytes; the limit is %d", size, infer.MaxParametersSize)
	}
	separator := byte(',')
	if len(*o) == 0 {
		separator = '{'
	}
	*o = append(append(appendString(append(*o, separator), name), ':'), value...)
	return nil
}

func (o *parameterObject) parameters() (infer.Parameters, error) {
	if len(*o) == 0 {
		return "", nil
	}
	return infer.ParseParameters(append(*o, '}'))
}

func readRequestParameters(s *scanner, call *Call) {
	var object parameterObject
	s.opens('{', `"parameters"`, "an object")
	for i := 0; s.more('}', i); i++ {
		object.read(s, s.key(), call)
	}
	object.finish(s, call)
}

// read acts on a parameter that the protocol reserves, and keeps any other.
func (o *parameterObject) read(s *scanner, name []byte, call *Call) {
	switch string(name) {
	case "timeout":
		if !s.word("null") {
			const longest = math.MaxInt64 / time.Microsecond
			call.Timeout = min(time.Duration(s.count(`the parameter "timeout", in microseconds,`)), longest) * time.Microsecond
		}
	case "priority", "headers", "binary_data_output":
		s.skip()
	default:
		value := s.skip()
		if s.err != nil || bytes.HasPrefix(name, []byte("triton_")) {
			return
		}
		if err := o.add(name, value); err != nil {
			s.fail(err)
		} else if !json.Valid(value) {
			s.fail(invalid("the parameter %q holds NaN or Infinity, which only tensors may", clip(name)))
		}
	}
}

// finish gives the call the parameters that were kept.
func (o *parameterObject) finish(s *scanner, call *Call) {
	if s.err != nil {
		return
	}
	var err error
	if call.Parameters, err = o.parameters(); err != nil {
		s.fail(err)
	}
}

// readTensorParameters refuses the parameters of an input or output that would
// change its meaning. "binary_data" is not one: clients read JSON in its place.
func readTensorParameters(s *scanner) {
	s.opens('{', `a tensor's "parameters"`, "an object")
	for i := 0; s.more('}', i); i++ {
		switch name := s.key(); string(name) {
		case "binary_data_size":
			s.fail(infer.Errorf(infer.Unsupported,
				`binary tensor data ("binary_data_size") is not supported; send "data" as JSON (in tritonclient, pass binary_data=False)`))
		case "classification":
			refuseIfSet(s, name, "the classification extension is not supported; use the classify operation in an ensemble")
		case "shared_memory_region", "shared_memory_byte_size", "shared_memory_offset":
			refuseIfSet(s, name, "shared memory is not supported; tensors travel in the body")
		default:
			s.skip()
		}
	}
}

// refuseIfSet reads a parameter's value and lets only a zero value pass, which clients send to mean "off".
func refuseIfSet(s *scanner, name []byte, reason string) {
	switch string(s.skip()) {
	case "0", `""`, "false", "null":
	default:
		s.fail(infer.Errorf(infer.Unsupported, "the parameter %q is set, but %s", name, reason))
	}
}
