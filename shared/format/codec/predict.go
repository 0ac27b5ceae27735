package codec

import (
	"bytes"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// DecodePredict reads a body of the predict route: a JSON object keyed by input
// name, an array of such records or of texts, a multipart form, or a raw file.
func DecodePredict(v *spec.Version, contentType string, body []byte) (Call, error) {
	if v.Typed != nil {
		return decodeTyped(v, contentType, body)
	}
	inputs, err := predictInputs(v, contentType, body)
	if err != nil {
		return Call{}, err
	}
	return Call{Form: Predict, Inputs: inputs, OutputInfos: v.Outputs}, nil
}

func predictInputs(v *spec.Version, contentType string, body []byte) ([]tensor.Tensor, error) {
	media := mediaType(contentType)
	file, takesFile := fileInput(v)
	switch {
	case len(body) == 0 && !takesFile && !needsInput(v):
		return nil, nil
	case len(body) == 0:
		return nil, invalid("the body is empty; %s", expectedBody(v))
	case media == formData:
		return readMultipart(v, contentType, body)
	case media == octetStream && !takesFile:
		return nil, invalid("a body of type %s is a raw file, but %s; send that as application/json", octetStream, expectedBody(v))
	case media == octetStream:
		return []tensor.Tensor{fileTensor(file, body)}, nil
	}

	text := charset.Convert(body)
	s := scanner{text: text}
	opener := s.peek()
	// With no file to fall back on, or a type that says JSON, a bracket is evidence enough.
	bracketed := (opener == '{' || opener == '[') && (!takesFile || isJSONType(media))
	switch {
	case isUnmarkedUTF16(text):
		return nil, invalid("%s", unmarkedUTF16)
	case opensObject(v, text) || (bracketed && opener == '{'):
		inputs := readObject(v, &s)
		return inputs, s.finish()
	case opensRecords(v, text):
		inputs := readRecords(v, &s)
		return inputs, s.finish()
	case takesFile && !isBinary(file) && isStringArray(text):
		a := newArray(file.Name, file.Datatype)
		a.readAll(&s)
		return []tensor.Tensor{a.tensor(fitRows(file, a.shape()))}, s.finish()
	case bracketed || isWrappedRequest(v, text):
		if err := checkSyntax(text); err != nil {
			return nil, err
		}
	}
	if !takesFile {
		return nil, invalid("the body is not a JSON object, an array of records or a multipart form; %s", expectedBody(v))
	}
	if err := refuseForm(v, media, body); err != nil {
		return nil, err
	}
	content, err := fileContent(file, media, body)
	if err != nil {
		return nil, err
	}
	return []tensor.Tensor{fileTensor(file, content)}, nil
}

// opensObject reports whether text is meant as a JSON object, even one whose
// quotes a shell has mangled, and is not a file that merely starts with a brace.
func opensObject(v *spec.Version, text []byte) bool {
	s := scanner{text: text}
	if !s.word("{") {
		return false
	}
	if c := s.peek(); c == '"' || c == '}' {
		return true
	}
	for _, opening := range [...]string{`'`, `\"`, `“`, `//`, `/*`} {
		if s.word(opening) {
			return true
		}
	}
	name, _, found := bytes.Cut(text[s.pos:], []byte(":"))
	return found && inputIndex(v, bytes.TrimSpace(name)) >= 0
}

// isWrappedRequest reports whether text is a request behind something that came
// along with it: a shell's quote, comments, or the fence of a Markdown block.
func isWrappedRequest(v *spec.Version, text []byte) bool {
	s := scanner{text: text}
	if s.word("'") {
		return opensObject(v, text[s.pos:]) || opensRecords(v, text[s.pos:])
	}
	s.passComments()
	s.word("[")
	if !s.word("{") {
		return false
	}
	// A document may start with any JSON example, so only this model's keys count.
	key := s.key()
	return inputIndex(v, key) >= 0 || isV2Key(key)
}

// passComments moves past any comments and Markdown fences that come next.
func (s *scanner) passComments() {
	for {
		end := "\n"
		if s.word("/*") {
			end = "*/"
		} else if !s.word("//") && !s.word("#") && !s.word("```") {
			return
		}
		_, rest, _ := bytes.Cut(s.text[s.pos:], []byte(end))
		s.pos = len(s.text) - len(rest)
	}
}

func opensRecords(v *spec.Version, text []byte) bool {
	s := scanner{text: text}
	if !s.word("[") {
		return false
	}
	if s.word("]") {
		s.expectEnd()
		return s.err == nil
	}
	return opensObject(v, text[s.pos:])
}

// isStringArray reports whether all of text is one JSON array of strings.
func isStringArray(text []byte) bool {
	s := scanner{text: text}
	if s.peek() != '[' {
		return false
	}
	for i := 0; s.more(']', i); i++ {
		if s.peek() != '"' {
			return false
		}
		s.string()
	}
	s.expectEnd()
	return s.err == nil
}

func needsInput(v *spec.Version) bool {
	for i := range v.Inputs {
		if !v.Inputs[i].Optional {
			return true
		}
	}
	return false
}

// soleInput returns the only input, or the only required one, or nil.
func soleInput(v *spec.Version) (found *tensor.Info) {
	for i := range v.Inputs {
		if info := &v.Inputs[i]; !info.Optional || len(v.Inputs) == 1 {
			if found != nil {
				return nil
			}
			found = info
		}
	}
	return found
}

// fileInput returns the input that a raw file goes to.
func fileInput(v *spec.Version) (*tensor.Info, bool) {
	found := soleInput(v)
	return found, found != nil && found.Datatype == tensor.Bytes
}

func fileTensor(info *tensor.Info, content []byte) tensor.Tensor {
	shape := tensor.Shape{1}
	if !info.AnyRank {
		shape = fitShape(info, nil)
	}
	return tensor.NewBytes(info.Name, shape, [][]byte{content})
}

func readObject(v *spec.Version, s *scanner) []tensor.Tensor {
	inputs := make([]tensor.Tensor, 0, len(v.Inputs))
	for i := 0; s.more('}', i); i++ {
		name := s.key()
		index := inputIndex(v, name)
		if index < 0 {
			s.fail(invalid("%v; %s", unknownInput(v, name), expectedBody(v)))
			break
		}
		info := &v.Inputs[index]
		if _, twice := tensor.Find(inputs, info.Name); twice {
			s.fail(givenTwice(info.Name))
			break
		}
		if info.Optional && s.word("null") {
			continue
		}
		a := newArray(info.Name, info.Datatype)
		a.readAll(s)
		inputs = append(inputs, a.tensor(fitShape(info, a.shape())))
	}
	return inputs
}

func readRecords(v *spec.Version, s *scanner) []tensor.Tensor {
	columns := make([]array, len(v.Inputs))
	for i, info := range v.Inputs {
		columns[i] = newArray(info.Name, info.Datatype)
	}
	rows := 0
	for ; s.more(']', rows); rows++ {
		if s.peek() != '{' {
			s.fail(invalid("record %d must be an object, as record 0 is, not %s", rows, clip(s.skip())))
			break
		}
		readRecord(v, s, columns, rows)
	}
	if s.err != nil {
		return nil
	}
	inputs := make([]tensor.Tensor, 0, len(columns))
	for i := range columns {
		info, column := &v.Inputs[i], &columns[i]
		if column.rows() > 0 {
			inputs = append(inputs, column.tensor(fitRows(info, column.shape())))
		} else if rows == 0 && !info.Optional {
			inputs = append(inputs, column.tensor(fitShape(info, tensor.Shape{0})))
		}
	}
	return inputs
}

func readRecord(v *spec.Version, s *scanner, columns []array, row int) {
	for i := 0; s.more('}', i); i++ {
		name := s.key()
		index := inputIndex(v, name)
		if index < 0 {
			s.fail(invalid("record %d: %v", row, unknownInput(v, name)))
			return
		}
		switch info, column := &v.Inputs[index], &columns[index]; {
		case column.rows() > row:
			s.fail(invalid("record %d: %v", row, givenTwice(info.Name)))
		case info.Optional && !info.Datatype.IsFloat() && s.word("null"):
		case column.rows() < row:
			s.fail(invalid("record %d has input %q, but record 0 does not; every record needs the same inputs", row, info.Name))
		default:
			column.readRow(s)
		}
	}
	for i := range columns {
		if rows := columns[i].rows(); rows > 0 && rows <= row {
			s.fail(invalid("record %d lacks input %q, which record 0 has; every record needs the same inputs", row, columns[i].name))
			return
		}
	}
}
