package engine

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// promptTokens is the default max_tokens of a `prompt`. The engines' own go from 16 to the end of the context, which a continued text often reaches.
const promptTokens = 256

type fields = map[string]json.RawMessage

// request is what the engine is asked for one row. Its fields keep their text, since the order of a schema's keys steers a model.
type request struct {
	route  openai.Route
	fields fields
	// passes means that the caller wrote the body, and gets the engine's own answer.
	passes bool
	// cutter is nil unless the engine leaves the stop text in its answer.
	cutter *stopCutter
}

// rows are the calls of one run.
type rows struct {
	count   int
	columns map[string][]tensor.Cell
	// defaults are the parameters, which are further fields of a request for a chat or a completion.
	defaults fields
}

func newRows(batch infer.Batch) (*rows, error) {
	r := &rows{count: 1, columns: map[string][]tensor.Cell{}}
	for _, input := range batch.Inputs {
		r.count, r.columns[input.Name] = input.Rows(), input.Cells()
	}
	if batch.Parameters == "" {
		return r, nil
	}
	if err := json.Unmarshal([]byte(batch.Parameters), &r.defaults); err != nil {
		return nil, invalid("the parameters cannot be read: %v", err)
	}
	// These are for the mesh.
	delete(r.defaults, "priority")
	delete(r.defaults, "timeout")
	return r, nil
}

func invalid(format string, args ...any) error {
	return infer.Errorf(infer.InvalidInput, format, args...)
}

// raw encodes a value that always can be, or else gives nil.
func raw(value any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		return nil
	}
	return bytes.TrimSpace(text.Bytes())
}

// values gives a row's inputs as JSON. Callers with tensors have had no check of them but for their types.
func (r *rows) values(row int) (fields, error) {
	values := fields{}
	for name, cells := range r.columns {
		cell := cells[row]
		numbers := tensor.Tensor{Datatype: cell.Datatype, Shape: tensor.Shape{1}, Data: cell.Data}
		var value json.RawMessage
		switch {
		case cell.Kind == tensor.CellAbsent || cell.Kind == tensor.CellNull:
			continue
		case cell.Kind == tensor.CellNumbers && cell.Datatype == tensor.Int64:
			value = raw(tensor.Values[int64](numbers)[0])
		case cell.Kind == tensor.CellNumbers:
			value = raw(numbers.Float64s()[0])
		case !utf8.Valid(cell.Data):
			return nil, invalid("%q is not UTF-8", name)
		case name == spec.EnginePrompt || name == spec.EngineRoute:
			value = raw(string(cell.Data))
		case json.Valid(cell.Data):
			value = bytes.TrimSpace(cell.Data)
		}
		if value == nil {
			return nil, invalid("%q is not a finite number or valid JSON", name)
		}
		values[name] = value
	}
	return values, nil
}

func (r *rows) request(row int, s *settings) (*request, error) {
	values, err := r.values(row)
	if err != nil {
		return nil, err
	}
	q := &request{fields: values}
	prompt, messages := values[spec.EnginePrompt] != nil, values[spec.EngineMessages] != nil
	switch {
	case values[spec.EngineBody] != nil || values[spec.EngineRoute] != nil:
		q, err = passedThrough(values)
	case prompt == messages:
		err = invalid(`give either %q, as in [{"role": "user", "content": "Hello"}], or %q, a text to continue`, spec.EngineMessages, spec.EnginePrompt)
	case string(values[spec.EnginePrompt]) == `""`:
		err = invalid("%q is empty, so there is nothing to continue", spec.EnginePrompt)
	case prompt:
		q.route = openai.Completions
	default:
		q.route = openai.Chat
	}
	if err != nil {
		return nil, err
	}
	if q.route == openai.Chat || q.route == openai.Completions {
		q.addDefaults(r.defaults)
	}
	if prompt && q.fields["max_tokens"] == nil {
		q.fields["max_tokens"] = raw(promptTokens)
	}
	if err := cmp.Or(q.check(s), s.guard(q.fields)); err != nil {
		return nil, err
	}
	if s.Engine == transformers {
		return q, q.suitTransformers()
	}
	return q, nil
}

// check refuses what would get a plausible answer to another question.
func (q *request) check(s *settings) error {
	switch {
	case !q.passes && q.isSet("n", "1"):
		return invalid("%q is one text, so n must be 1; send several rows, or use OpenAI's route", spec.EngineText)
	case gjson.GetBytes(q.fields[spec.EngineMessages], "#").Raw == "0":
		return invalid("%q is empty; give at least one", spec.EngineMessages)
	case s.noTools && q.isSet("tools", "[]") && string(raw(q.fields["tool_choice"])) != `"none"`:
		return invalid(`the model's chat template has no place for "tools", so it would answer without seeing them; leave them out, or give the engine another template in `+"`%s`", argsKey)
	}
	return nil
}

// checkDimensions notices an engine that has disregarded the length of the embeddings that was asked for, as llama.cpp does.
func (q *request) checkDimensions(answer []byte) error {
	asked := gjson.ParseBytes(q.fields["dimensions"]).Int()
	if q.route != openai.Embeddings || asked == 0 {
		return nil
	}
	vector := gjson.GetBytes(answer, "data.0.embedding")
	length := vector.Get("#").Int()
	if vector.Type == gjson.String {
		const float32Size = 4
		length = int64(base64.RawStdEncoding.DecodedLen(len(strings.TrimRight(vector.Str, "="))) / float32Size)
	}
	if length > asked {
		return invalid(`"dimensions" is %d, but the engine gives %d and cannot shorten them; leave it out`, asked, length)
	}
	return nil
}

func passedThrough(values fields) (q *request, err error) {
	q = &request{passes: true}
	var route string
	if len(values) != 2 || json.Unmarshal(values[spec.EngineRoute], &route) != nil || values[spec.EngineBody] == nil {
		return nil, invalid("%q and %q go together, and with no other input", spec.EngineRoute, spec.EngineBody)
	}
	if json.Unmarshal(values[spec.EngineBody], &q.fields) != nil || q.fields == nil {
		return nil, invalid("the request must be a JSON object")
	}
	q.route, err = openai.ParseRoute(route)
	return q, err
}

func (q *request) addDefaults(defaults fields) {
	for name, value := range defaults {
		if !q.isSet(name) && (name != "max_tokens" || !q.isSet("max_completion_tokens")) {
			q.fields[name] = value
		}
	}
}

// isSet reports whether a field has a value other than null and the given ones, which are compact JSON.
func (q *request) isSet(name string, neutral ...string) bool {
	if q.fields[name] == nil {
		return false
	}
	value := string(raw(q.fields[name]))
	return value != "null" && !slices.Contains(neutral, value)
}

// suitTransformers refuses what that engine would ignore, which would give an answer that looks right and is not what was asked for.
func (q *request) suitTransformers() error {
	for _, field := range [][]string{
		{"response_format", `{"type":"text"}`}, {"n", "1"}, {"best_of", "1"}, {"tool_choice", `"auto"`}, {"logprobs", "false"}, {"echo", "false"}, {"functions"},
	} {
		if q.isSet(field[0], field[1:]...) {
			return invalid("the engine transformers does not implement %q; leave it out, or serve the model with %s, %s or %s", field[0], llamaCpp, vllm, sglang)
		}
	}
	q.cutter = newStopCutter(q.fields["stop"])
	// It samples only if the model's own config says so, whatever the temperature.
	var temperature float64
	if json.Unmarshal(q.fields["temperature"], &temperature) == nil && temperature > 0 {
		q.fields["generation_config"] = raw(`{"do_sample": true}`)
	}
	return nil
}

// encode asks for a stream wherever the route has one, since only then does an engine notice at once that its caller has left.
func (q *request) encode(model string) ([]byte, error) {
	body := maps.Clone(q.fields)
	body["model"] = raw(model)
	if q.route.Streams() {
		body["stream"] = raw(true)
	} else {
		delete(body, "stream")
	}
	if q.route == openai.Chat || q.route == openai.Completions {
		if bytes.HasPrefix(body["stop"], []byte(`"`)) {
			body["stop"] = raw([]json.RawMessage{body["stop"]}) // For a completion, llama.cpp ignores one that is not in a list.
		}
		options := fields{}
		if q.isSet("stream_options") && json.Unmarshal(body["stream_options"], &options) != nil {
			return nil, invalid(`"stream_options" must be an object`)
		}
		options["include_usage"] = raw(true)
		body["stream_options"] = raw(options)
	}
	return raw(body), nil
}
