package codec

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Foreign is a request in the API of another server, such as OpenAI's, which knows nothing of signatures. Any model
// whose signature fits the API can answer it.
type Foreign interface {
	// Model is the name that the body gives, if any. It is found even in most bodies that are refused.
	Model() string
	// Call fits the request to a model. It comes before Answer, which relies on what it has found.
	Call(callee Callee) (Call, error)
	// Answer adds the body for the model's reply to buf, and gives its media type.
	Answer(buf []byte, reply infer.Reply) (body []byte, contentType string, err error)
}

// JSONType is the media type of most answers.
const JSONType = "application/json"

// Callee is the version that a foreign request goes to.
type Callee struct {
	*spec.Version
	// Lookup finds the models of an ensemble's steps.
	Lookup func(name string) (*spec.Model, bool)
	// Reserve is asked before memory is taken beyond the size of the body, as when a query is repeated for each document.
	Reserve func(bytes int64) error
}

// Reached lists the version and all that its steps may call, at any depth.
func (c Callee) Reached() []*spec.Version {
	reached := []*spec.Version{c.Version}
	for i := 0; i < len(reached); i++ {
		for _, step := range reached[i].ModelSteps() {
			model, ok := c.Lookup(step.Model)
			if !ok {
				continue
			}
			versions, _ := model.Addressed(step.Version) // The ensemble reports a step that is missing.
			for _, v := range versions {
				if !slices.Contains(reached, v) {
					reached = append(reached, v)
				}
			}
		}
	}
	return reached
}

// declared finds a parameter in the model's `parameters`, or in those of a step, since a request's reach every step.
func (c Callee) declared(name string) (value any, ok bool) {
	for _, v := range c.Reached() {
		parameters, _ := v.Parameters.Map() // The push has checked them.
		if v.Op != "" {
			operation, _ := v.Operation()
			if reader, reads := operation.(interface{ Parameters() map[string]any }); reads {
				parameters = reader.Parameters()
			}
		}
		if value, ok := parameters[name]; ok {
			return value, true
		}
	}
	return nil, false
}

// Declares reports whether the model, or a step of it, has a parameter of that name.
func (c Callee) Declares(name string) bool {
	_, declared := c.declared(name)
	return declared
}

// takes reports whether the model has an optional input, or declares a parameter, for an option.
func (c Callee) takes(name string) bool {
	info, _ := tensor.FindInfo(c.Inputs, name)
	return info.Optional || c.Declares(name)
}

// option is a key of a foreign request that only the model can honour.
type option struct {
	name string
	// value is a bool, a string, an int or a float64.
	value any
	// dispensable means that the answer is right even from a model that does not take the option.
	dispensable bool
}

// call passes the options on as inputs, with a value for each row of the first, or as parameters. One that
// the model would ignore is refused, since the caller would take the answer for that of another request.
func (c Callee) call(inputs []tensor.Tensor, options []option, outputs ...string) (Call, error) {
	parameters := map[string]any{}
	for _, o := range options {
		info, _ := tensor.FindInfo(c.Inputs, o.name)
		switch {
		case info.Optional:
			input, err := c.repeated(info, o.value, inputs[0].Rows())
			if err != nil {
				return Call{}, err
			}
			inputs = append(inputs, input)
		case c.takes(o.name):
			parameters[o.name] = o.value
		case !o.dispensable:
			return Call{}, invalid("model %q does not take %q: it has no optional input of that name, and its `parameters` do not declare it; leave it out",
				c.Model, o.name)
		}
	}
	encoded, err := infer.NewParameters(parameters)
	return Call{Inputs: inputs, Outputs: outputs, Parameters: encoded}, err
}

// repeated makes an input that has the same value in each row.
func (c Callee) repeated(info tensor.Info, value any, rows int) (tensor.Tensor, error) {
	if !info.HasRows() {
		rows = 1
	}
	text, err := json.Marshal(value)
	if err == nil && info.Datatype == tensor.Bytes && isJSONType(mediaType(info.ContentType)) {
		text, err = json.Marshal(string(text))
	}
	if err != nil {
		return tensor.Tensor{}, invalid("%q cannot be passed on: %v", info.Name, err)
	}
	s, a := scanner{text: text}, newArray(info.Name, info.Datatype)
	a.readAll(&s)
	if err := s.finish(); err != nil {
		return tensor.Tensor{}, err
	}
	input := a.tensor(fitShape(&info, nil))
	if rows == 1 {
		return input, nil
	}
	if err := c.Reserve(int64(len(input.Data)) * int64(rows)); err != nil {
		return tensor.Tensor{}, err
	}
	input.Shape, input.Data = input.Shape.WithRows(rows), slices.Repeat(input.Data, rows)
	return input, nil
}

// openBody begins to read a JSON object.
func openBody(body []byte, example string) *scanner {
	s := &scanner{text: charset.Convert(body)}
	if s.peek() == 0 && s.pos == len(s.text) {
		s.fail(invalid("the body is empty; send one such as %s", example))
		return s
	}
	s.opens('{', "the body", "an object such as "+example)
	return s
}

const noTextPrefix = "the body has no text in "

func noText(key, example string) error {
	return invalid("%s%q; send one such as %s", noTextPrefix, key, example)
}

// IsEmpty reports whether a foreign request was refused for having no texts, which TEI tells apart from other bad input.
func IsEmpty(failure *infer.Error) bool {
	return failure.Code == infer.InvalidInput && strings.HasPrefix(failure.Message, noTextPrefix)
}

// closeBody is finish for a scanner of openBody.
func closeBody(s *scanner) error {
	if len(strings.TrimSpace(string(s.text[:min(len(s.text), 1<<10)]))) == 0 && s.err != nil {
		return s.err // It says more than that the JSON is broken.
	}
	return s.finish()
}

// namedModel finds "model" even behind a value that was refused, since OpenAI's clients send "input" first.
func namedModel(text []byte) string {
	s := scanner{text: text}
	s.opens('{', "the body", "an object")
	for i := 0; s.more('}', i); i++ {
		if string(s.key()) == "model" {
			return string(s.stringField(`"model"`))
		}
		s.skip()
	}
	return ""
}

func (s *scanner) switchField(name string) bool {
	if s.word("true") {
		return true
	}
	if !s.word("false") {
		s.fail(invalid("%q must be true or false, not %s", name, clip(s.skip())))
	}
	return false
}

// readTruncation reads "truncate" or "truncation_direction". Cutting at the end is what models do unasked.
func readTruncation(s *scanner, key string, options []option) []option {
	if key == "truncate" && s.peek() != '"' {
		truncate := s.switchField(key)
		return append(options, option{key, truncate, truncate})
	}
	// Cohere's and NVIDIA's clients say it in words.
	switch word := s.stringField(fmt.Sprintf("%q", key)); strings.ToLower(string(word)) {
	case "none":
		return append(options, option{name: "truncate", value: false})
	case "left", "start":
		return append(options, option{name: "truncation_direction", value: "left"})
	case "right", "end":
	default:
		s.fail(invalid(`%q is %q; "truncate" is true or false, and "truncation_direction" is "left" or "right"`, key, clip(word)))
	}
	return options
}
