package codec

import (
	"bytes"
	"encoding/json"
	"math"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/infer"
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

// SetParameters takes the request parameters of an API that has them as Go values, as DecodeV2 takes those of a body:
// "timeout" and "priority" set their fields; "headers", "binary_data_output" and "triton_*" do not reach the model; and the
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
	case "binary_data_output":
		call.BinaryOutputs = !s.word("null") && s.flag(name)
	case "priority":
		if !s.word("null") {
			call.Priority = string(bytes.Trim(s.skip(), `"`))
		}
	case "headers":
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
	call.Parameters, err = o.parameters()
	if err != nil {
		s.fail(err)
	}
}

// tensorParameters are those parameters of an input or output that mean something.
type tensorParameters struct {
	// size is "binary_data_size", if sized is set.
	size  int
	sized bool
	// binary is "binary_data", if chosen is set.
	binary, chosen bool
	classes        int
	span           Span
}

func readTensorParameters(s *scanner) (p tensorParameters) {
	s.opens('{', `a tensor's "parameters"`, "an object")
	for i := 0; s.more('}', i); i++ {
		name := s.key()
		if s.word("null") {
			continue
		}
		switch string(name) {
		case "binary_data_size":
			p.size, p.sized = s.count(`"binary_data_size"`), true
		case "binary_data":
			p.binary, p.chosen = s.flag(name), true
		case "classification":
			p.classes = s.count(`"classification"`)
		case RegionKey:
			if !s.word("false") && !s.word("0") { // Some clients send these to mean "off".
				p.span.Region = string(s.stringField(`"` + RegionKey + `"`))
			}
		case RegionOffsetKey:
			p.span.Offset = int64(s.count(`"` + RegionOffsetKey + `"`))
		case RegionSizeKey:
			p.span.Size = int64(s.count(`"` + RegionSizeKey + `"`))
		default:
			s.skip()
		}
	}
	return p
}

// flag reads the value of the named parameter.
func (s *scanner) flag(name []byte) bool {
	if s.word("true") {
		return true
	}
	if !s.word("false") {
		s.fail(invalid("the parameter %q must be true or false, not %s", name, clip(s.skip())))
	}
	return false
}
