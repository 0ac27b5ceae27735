package codec

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const instancesExample = `{"instances": [[1, 2, 3, 4]]}`

// instances is a request of KServe's V1 protocol. Its instances become records of the predict route, and
// that route's answer is turned back into a list, so values mean the same on both.
type instances struct {
	// list is the JSON array, which shares the body's memory until Call has read it.
	list       []byte
	parameters infer.Parameters

	version *spec.Version
	call    Call
	count   int
}

// DecodeInstances reads a body of :predict. Like KServe's own servers, it takes "inputs" for "instances".
func DecodeInstances(body []byte) (Foreign, error) {
	in := &instances{}
	var seen keySet
	s := openBody(body, instancesExample)
	for i := 0; s.more('}', i); i++ {
		switch key := seen.next(s, "instances", "inputs", "parameters"); {
		case key == "parameters":
			var err error
			in.parameters, err = infer.ParseParameters(s.skip())
			if err != nil {
				s.fail(err)
			}
		case key != "" && in.list != nil:
			s.fail(invalid(`the body has both "instances" and "inputs"; give one`))
		case key != "":
			s.opens('[', `"`+key+`"`, "an array with one instance for each row")
			in.list = s.skip()
		}
	}
	err := closeBody(s)
	if err == nil && in.list == nil {
		err = invalid(`the body has no "instances"; send one such as %s`, instancesExample)
	}
	return in, err
}

func (*instances) Model() string { return "" }

func (in *instances) Call(callee Callee) (Call, error) {
	records, err := in.records(callee)
	if err != nil {
		return Call{}, err
	}
	in.version = callee.Version
	in.call, err = DecodePredict(callee.Version, JSONType, records)
	in.call.Parameters, in.call.Outputs = in.parameters, tensor.NameList(results(callee.Version))
	if slices.Equal(in.call.Outputs, []string{"prediction", "probabilities"}) {
		in.call.Outputs = in.call.Outputs[:1] // As from KServe's servers for these libraries.
	}
	return in.call, err
}

// records gives each instance its names, unless it has them.
func (in *instances) records(callee Callee) ([]byte, error) {
	sole, byPosition := soleInput(callee.Version), callee.Typed != nil && callee.Typed.Table && len(callee.Inputs) > 1
	s, records, reserved := scanner{text: in.list}, []byte{'['}, 0
	s.peek()
	for in.count = 0; s.more(']', in.count); in.count++ {
		if in.count > 0 {
			records = append(records, ',')
		}
		switch instance := s.skip(); {
		case isRecord(callee.Version, instance):
			records = append(records, instance...)
		case byPosition && instance[0] == '[':
			var fits bool
			records, fits = appendByPosition(records, callee.Inputs, instance)
			if !fits {
				return nil, invalid("instance %d must have a value for each of the %d columns of model %q, in the order %s",
					in.count, len(callee.Inputs), callee.Model, tensor.Names(callee.Inputs))
			}
		case sole != nil:
			records = append(append(append(appendString(append(records, '{'), sole.Name), ':'), instance...), '}')
		default:
			return nil, invalid("instance %d must be an object with the inputs of model %q, which are %s", in.count, callee.Model, tensor.Names(callee.Inputs))
		}
		if grown := cap(records) - reserved; grown > 0 { // Names may be far longer than the values.
			if err := callee.Reserve(int64(grown)); err != nil {
				return nil, err
			}
			reserved += grown
		}
	}
	return append(records, ']'), s.finish()
}

// isRecord tells an object of inputs from a value in base64.
func isRecord(v *spec.Version, instance []byte) bool {
	s := scanner{text: instance}
	if s.peek() != '{' {
		return false
	}
	if !s.more('}', 0) {
		return true
	}
	key := s.key()
	return string(key) != "b64" || inputIndex(v, key) >= 0
}

func appendByPosition(buf []byte, columns []tensor.Info, instance []byte) (_ []byte, fits bool) {
	values, _ := splitArray(instance)
	if len(values) != len(columns) {
		return buf, false
	}
	return appendObject(buf, tensor.NameList(columns), func(i int) []byte { return values[i] }), true
}

func appendObject(buf []byte, names []string, value func(i int) []byte) []byte {
	buf = append(buf, '{')
	for i, name := range names {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = append(append(appendString(buf, name), ':'), value(i)...)
	}
	return append(buf, '}')
}

// splitArray gives the text of each item of valid JSON.
func splitArray(text []byte) (items [][]byte, isArray bool) {
	s := scanner{text: text}
	if s.peek() != '[' {
		return nil, false
	}
	for i := 0; s.more(']', i); i++ {
		items = append(items, s.skip())
	}
	return items, s.err == nil
}

// Answer gives each instance its row of the only output, or an object with its row of each, as TensorFlow Serving does.
func (in *instances) Answer(buf []byte, reply infer.Reply) ([]byte, string, error) {
	answer, err := EncodeAnswer(nil, in.call, in.version.Model, in.version.Number, reply.Outputs)
	if err != nil {
		return buf, "", err
	}
	names, columns, err := in.columns(answer.Body)
	if err != nil {
		return buf, "", err
	}
	buf = append(buf, `{"predictions":[`...)
	for row := range in.count {
		if row > 0 {
			buf = append(buf, ',')
		}
		if len(in.call.Outputs) == 1 && len(columns) == 1 {
			buf = append(buf, columns[0][row]...)
		} else {
			buf = appendObject(buf, names, func(i int) []byte { return columns[i][row] })
		}
	}
	return append(buf, "]}"...), JSONType, nil
}

// columns cuts each output of a Predict answer into its rows.
func (in *instances) columns(answer []byte) (names []string, columns [][][]byte, err error) {
	s := scanner{text: answer}
	s.peek()
	for i := 0; s.more('}', i); i++ {
		if string(s.key()) != "outputs" {
			s.skip()
			continue
		}
		s.peek()
		for j := 0; s.more('}', j); j++ {
			name := string(s.key())
			rows, isArray := splitArray(s.skip())
			if !isArray || len(rows) != in.count {
				return nil, nil, infer.Errorf(infer.Unsupported, "output %q of model %q does not have one row for each of %d instances; call /api/models/%[2]s/predict",
					name, in.version.Model, in.count)
			}
			names, columns = append(names, name), append(columns, rows)
		}
	}
	if s.err != nil {
		return nil, nil, infer.Errorf(infer.ModelFailed, "the outputs of model %q cannot be listed: %v", in.version.Model, s.err)
	}
	return names, columns, nil
}
