package codec

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	v2Example = `{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0.5, 1.5]}]}`
	// maxIDSize bounds the caller's id, which is stored with a task.
	maxIDSize = 1024
)

// DecodeV2 reads an inference request of the Open Inference Protocol. Keys that
// the protocol does not define are ignored, and null stands for an absent key.
func DecodeV2(v *spec.Version, body []byte) (Call, error) { return decodeV2(v, body, &binaryPart{}) }

func decodeV2(v *spec.Version, body []byte, part *binaryPart) (Call, error) {
	s := scanner{text: charset.Convert(body)}
	if s.peek() == 0 && s.pos == len(s.text) {
		return Call{}, invalid("the body is empty; send one such as %s", v2Example)
	}
	call := Call{Form: V2, OutputInfos: v.Outputs}
	s.opens('{', "the body", "an object such as "+v2Example)
	var seen keySet
	for i := 0; s.more('}', i); i++ {
		switch seen.next(&s, "inputs", "id", "parameters", "outputs") {
		case "inputs":
			call.Inputs = readV2Inputs(v, &s, part)
		case "id":
			call.ID = readID(&s)
		case "parameters":
			readRequestParameters(&s, &call)
		case "outputs":
			readV2Outputs(v, &s, &call, part.regions)
		}
	}
	switch err := s.finish(); {
	case part.missed: // What follows the JSON is then no mistake of syntax.
		return Call{}, s.err
	case err != nil && suitsPredict(v, body):
		return Call{}, invalid("%v; %s", err, predictHint(v))
	case err != nil:
		return Call{}, err
	case call.Inputs == nil:
		return Call{}, invalid(`the body has no "inputs"; send one such as %s, or %s`, v2Example, predictHint(v))
	default:
		return call, nil
	}
}

// suitsPredict reports whether a body that is not V2 was probably meant for the predict route.
func suitsPredict(v *spec.Version, body []byte) bool {
	if isV2(v, charset.Convert(body)) {
		return false
	}
	_, err := predictInputs(v, "", body)
	return err == nil
}

func predictHint(v *spec.Version) string {
	return "use /api/models/" + v.Model + "/predict for JSON keyed by input name, records or a file"
}

// keySet records which of an object's known keys have been read.
type keySet uint32

// next reads a member's name and returns it if it is among known. If it is not,
// or the value is null, next passes over the value and returns "".
func (seen *keySet) next(s *scanner, known ...string) string {
	key := s.key()
	for i, name := range known {
		if name != string(key) {
			continue
		}
		if *seen&(1<<i) != 0 {
			s.fail(invalid("the key %q is given twice in one object", name))
			return ""
		}
		*seen |= 1 << i
		if s.word("null") {
			return ""
		}
		return name
	}
	s.skip()
	return ""
}

// stringField reads the string value of the named field.
func (s *scanner) stringField(field string) []byte {
	if !s.opens('"', field, "a string") {
		return nil
	}
	return s.string()
}

func readID(s *scanner) string {
	id := s.stringField(`"id"`)
	if len(id) > maxIDSize {
		s.fail(invalid(`"id" takes %d bytes; the limit is %d`, len(id), maxIDSize))
		return ""
	}
	return string(id)
}

func readV2Inputs(v *spec.Version, s *scanner, part *binaryPart) []tensor.Tensor {
	inputs := make([]tensor.Tensor, 0, len(v.Inputs))
	s.opens('[', `"inputs"`, "an array")
	for i := 0; s.more(']', i); i++ {
		input := readV2Input(v, s, i, part)
		if _, twice := tensor.Find(inputs, input.Name); twice {
			s.fail(givenTwice(input.Name))
		}
		inputs = append(inputs, input)
	}
	return inputs
}

func readV2Input(v *spec.Version, s *scanner, position int, part *binaryPart) tensor.Tensor {
	var (
		info  *tensor.Info
		shape tensor.Shape
		seen  keySet
		// early is data that came before the name or the datatype, and is read after them.
		early      []byte
		parameters tensorParameters
	)
	a := newArray("", 0)
	s.opens('{', `each of "inputs"`, `an object with "name", "datatype", "shape" and "data"`)
	for i := 0; s.more('}', i); i++ {
		switch seen.next(s, "name", "shape", "datatype", "data", "parameters") {
		case "name":
			name := s.stringField(`an input's "name"`)
			if index := inputIndex(v, name); index >= 0 {
				info, a.name = &v.Inputs[index], v.Inputs[index].Name
			} else {
				s.fail(unknownInput(v, name))
			}
		case "shape":
			shape = readShape(s)
		case "datatype":
			a.datatype = readDatatype(s)
		case "data":
			if info != nil && a.datatype.Valid() {
				a.readAll(s)
			} else {
				early = s.skip()
			}
		case "parameters":
			parameters = readTensorParameters(s)
		}
	}
	switch {
	case s.err != nil:
	case info == nil:
		s.fail(invalid(`inputs[%d] has no "name"; model %q has %s`, position, v.Model, tensor.Names(v.Inputs)))
	case !a.datatype.Valid():
		s.fail(invalid(`input %q has no "datatype"; the model takes %v`, info.Name, info.Datatype))
	case shape == nil:
		s.fail(invalid(`input %q has no "shape"; the model takes %v, where -1 is any size`, info.Name, info.Shape))
	case parameters.span != Span{}:
		if parameters.size > 0 || early != nil || a.rank >= 0 {
			s.fail(invalid("input %q has both data and a place in shared memory; give one", info.Name))
			break
		}
		return part.takeSpan(s, info, a.datatype, shape, parameters.span)
	case parameters.sized && early == nil && a.rank < 0:
		return part.take(s, info, a.datatype, shape, parameters.size)
	case parameters.size > 0:
		s.fail(invalid(`input %q has both "data" and "binary_data_size"; give one`, info.Name))
	default:
		data := scanner{text: early}
		if early != nil {
			a.readAll(&data)
		}
		if data.err != nil {
			s.fail(data.err)
		} else if err := checkData(info, shape, &a); err != nil {
			s.fail(err)
		}
	}
	return a.tensor(shape)
}

func readShape(s *scanner) tensor.Shape {
	shape := make(tensor.Shape, 0, 4)
	s.opens('[', `an input's "shape"`, "an array")
	for i := 0; s.more(']', i); i++ {
		if i == tensor.MaxRank {
			s.fail(invalid(`an input's "shape" has more than %d dimensions`, tensor.MaxRank))
			break
		}
		shape = append(shape, s.count(`each dimension of an input's "shape"`))
	}
	return shape
}

func readDatatype(s *scanner) tensor.Datatype {
	name := s.stringField(`an input's "datatype"`)
	for datatype := tensor.Bool; datatype.Valid(); datatype++ {
		if datatype.String() == string(name) {
			return datatype
		}
	}
	datatype, err := tensor.ParseDatatype(clip(name))
	if err != nil {
		s.fail(invalid("%v", err))
	}
	return datatype
}

// checkData compares the elements that were read with the shape that was stated.
func checkData(info *tensor.Info, shape tensor.Shape, a *array) error {
	if err := shape.Validate(); err != nil {
		return invalid("input %q: %v", info.Name, err)
	}
	want, nesting := shape.Elements(), a.shape()
	got := nesting.Elements()
	if a.rank < 0 {
		got = 0
	}
	switch {
	case a.rank < 0 && want > 0:
		return invalid(`input %q has no "data"`, info.Name)
	case got != want:
		return invalid(`input %q: shape %v takes %d elements, but "data" has %d`, info.Name, shape, want, got)
	case want > 0 && len(nesting) == len(shape) && !slices.Equal(nesting, shape):
		return invalid(`input %q has shape %v, but its "data" is nested as %v`, info.Name, shape, nesting.String())
	default:
		return nil
	}
}

func readV2Outputs(v *spec.Version, s *scanner, call *Call, regions Regions) {
	s.opens('[', `"outputs"`, "an array")
	for i := 0; s.more(']', i); i++ {
		name, parameters := readV2Output(s)
		index := slices.IndexFunc(v.Outputs, func(info tensor.Info) bool { return info.Name == string(name) })
		switch {
		case name == nil:
			s.fail(invalid(`outputs[%d] has no "name"; model %q has %s`, i, v.Model, tensor.Names(v.Outputs)))
		case index < 0:
			s.fail(invalid("model %q has no output %q; it has %s", v.Model, clip(name), tensor.Names(v.Outputs)))
		case slices.Contains(call.Outputs, v.Outputs[index].Name):
			s.fail(invalid("output %q is requested twice", name))
		default:
			if err := call.request(v, v.Outputs[index].Name, parameters, regions); err != nil {
				s.fail(err)
			}
		}
	}
}

func (c *Call) request(v *spec.Version, output string, parameters tensorParameters, regions Regions) error {
	c.Outputs = append(c.Outputs, output)
	if parameters.span != (Span{}) {
		if err := c.PlaceOutput(output, parameters.span, regions); err != nil {
			return err
		}
	}
	if parameters.chosen {
		c.Binary = with(c.Binary, output, parameters.binary)
	}
	if parameters.classes > 0 {
		c.Classes = with(c.Classes, output, parameters.classes)
	}
	return CheckClassification(v, output, parameters.classes)
}

// with sets a key in a map that may be nil.
func with[T any](values map[string]T, key string, value T) map[string]T {
	if values == nil {
		values = map[string]T{}
	}
	values[key] = value
	return values
}

func readV2Output(s *scanner) (name []byte, parameters tensorParameters) {
	var seen keySet
	s.opens('{', `each of "outputs"`, `an object such as {"name": "y"}`)
	for i := 0; s.more('}', i); i++ {
		switch seen.next(s, "name", "parameters") {
		case "name":
			name = s.stringField(`an output's "name"`)
		case "parameters":
			parameters = readTensorParameters(s)
		}
	}
	return name, parameters
}
