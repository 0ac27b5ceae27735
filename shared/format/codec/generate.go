package codec

import (
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// DecodeGenerate reads a request of Triton's generate extension: a flat JSON object
// where a key, at top level or in "parameters", is a tensor if it names an input
// and a request parameter otherwise.
func DecodeGenerate(v *spec.Version, body []byte) (Call, error) {
	s := scanner{text: charset.Convert(body)}
	if s.peek() == 0 && s.pos == len(s.text) {
		return Call{}, invalid("the body is empty; send a JSON object with a key for each input of model %q", v.Model)
	}
	call := Call{Form: Generate, OutputInfos: v.Outputs}
	var parameters parameterObject
	readMember := func(name []byte) {
		if index := inputIndex(v, name); index >= 0 {
			call.Inputs = readGenerateInput(&s, &v.Inputs[index], call.Inputs)
		} else {
			parameters.read(&s, name, &call)
		}
	}
	s.opens('{', "the body", "an object with a key for each input")
	for i := 0; s.more('}', i); i++ {
		switch name := s.key(); {
		case inputIndex(v, name) >= 0 || (string(name) != "id" && string(name) != "parameters"):
			readMember(name)
		case s.word("null"):
		case string(name) == "id":
			call.ID = readID(&s)
		default:
			s.opens('{', `"parameters"`, "an object")
			for j := 0; s.more('}', j); j++ {
				readMember(s.key())
			}
		}
	}
	parameters.finish(&s, &call)
	if err := s.finish(); err != nil {
		return Call{}, err
	}
	return call, nil
}

func readGenerateInput(s *scanner, info *tensor.Info, inputs []tensor.Tensor) []tensor.Tensor {
	if _, twice := tensor.Find(inputs, info.Name); twice {
		s.fail(givenTwice(info.Name))
		return inputs
	}
	if info.Optional && s.word("null") {
		return inputs
	}
	a := newArray(info.Name, info.Datatype)
	a.readAll(s)
	return append(inputs, a.tensor(fitFlat(info, a.shape())))
}

// fitFlat is fitShape, but also folds a flat list into the signature's shape.
func fitFlat(info *tensor.Info, given tensor.Shape) tensor.Shape {
	shape := fitShape(info, given)
	if info.AnyRank || len(given) != 1 || len(info.Shape) < 2 || info.Shape.Fits(shape) {
		return shape
	}
	if folded := fold(info.Shape, given[0]); folded.Elements() == given[0] {
		return folded
	}
	return shape
}

// fold fills in a signature's shape to hold that many elements, if it can. The last
// free dimension takes what the fixed ones leave, and any other is 1.
func fold(want tensor.Shape, elements int) tensor.Shape {
	folded, free := slices.Clone(want), -1
	for i, dim := range folded {
		if dim < 0 {
			folded[i], free = 1, i
		}
	}
	if fixed := folded.Elements(); free >= 0 && fixed > 0 {
		folded[free] = elements / fixed
	}
	return folded
}

func appendGenerateAnswer(buf []byte, call *Call, model string, version int, outputs []tensor.Tensor) []byte {
	buf = append(buf, '{')
	start := len(buf)
	key := func(name string) []byte {
		if len(buf) > start {
			buf = append(buf, ',')
		}
		return append(appendString(buf, name), ':')
	}
	// An output takes the place of a key of the same name.
	for _, field := range [...][2]string{{"model_name", model}, {"model_version", strconv.Itoa(version)}, {"id", call.ID}} {
		if _, taken := tensor.Find(outputs, field[0]); !taken && field[1] != "" {
			buf = appendString(key(field[0]), field[1])
		}
	}
	for _, t := range outputs {
		info, _ := tensor.FindInfo(call.OutputInfos, t.Name)
		w := elementWriter{datatype: t.Datatype, rest: t.Data, binary: isBinary(&info)}
		if count := t.Shape.Elements(); count == 1 {
			buf = w.appendNext(key(t.Name))
		} else {
			buf = w.appendNested(key(t.Name), tensor.Shape{count})
		}
	}
	return buf
}
