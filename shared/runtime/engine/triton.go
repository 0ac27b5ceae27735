package engine

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// The tensors of Triton's vllm backend, which a model of that backend has beside an engine's own.
const (
	textInput, streamInput, samplingInput, excludeInput = "text_input", "stream", "sampling_parameters", "exclude_input_in_output"
	textOutput, readOutput, writtenOutput               = "text_output", "num_input_tokens", "num_output_tokens"
	// An input of this prefix asks for the output that has the rest of its name.
	returnPrefix = "return_"
	// tritonTokens is the default max_tokens there.
	tritonTokens = 16
)

var (
	tritonBackend = modeldir.TritonBackend{Name: modeldir.TritonVLLM, Files: []string{"model.json"}, Streams: true, ChoosesDevice: true}
	tritonFlags   = []string{streamInput, excludeInput, returnPrefix + spec.EngineFinishReason, returnPrefix + readOutput, returnPrefix + writtenOutput}
	// tritonOnly are that backend's other inputs and parameters, which the engine would ignore.
	tritonOnly = []string{"image", "lora_name", "return_logprobs", "return_cumulative_logprob", "embedding_request"}
)

// addTritonSignature lets v be called in Triton's way too. Either way gives only its own text, so both are optional.
func addTritonSignature(v *spec.Version) {
	column := func(name string, datatype tensor.Datatype, contentType string) tensor.Info {
		return tensor.Info{Name: name, Datatype: datatype, Shape: tensor.Shape{-1}, ContentType: contentType, Optional: true}
	}
	inputs := []tensor.Info{column(textInput, tensor.Bytes, spec.ContentText), column(samplingInput, tensor.Bytes, spec.ContentText)}
	for _, name := range tritonFlags {
		inputs = append(inputs, column(name, tensor.Bool, ""))
	}
	v.Inputs = append(v.Inputs, inputs...)
	v.Typed.Inputs.Properties = append(v.Typed.Inputs.Properties, spec.NewTyped(inputs, nil).Inputs.Properties...)
	for _, outputs := range []*[]tensor.Info{&v.Outputs, &v.Yields} {
		(*outputs)[slices.Index(tensor.NameList(*outputs), spec.EngineText)].Optional = true
		*outputs = append(*outputs, column(textOutput, tensor.Bytes, spec.ContentText), column(readOutput, tensor.Uint32, ""), column(writtenOutput, tensor.Uint32, ""))
	}
	v.Typed.Outputs, v.Typed.Yields = spec.NewTyped(nil, v.Outputs).Outputs, spec.NewTyped(nil, v.Yields).Outputs
}

func isTritonInput(input tensor.Tensor) bool {
	return input.Name == textInput || input.Name == samplingInput || slices.Contains(tritonFlags, input.Name)
}

// tritonCall is what a caller of Triton's asks for, beside the completion itself.
type tritonCall struct {
	prompt string
	// flags has those that were given.
	flags map[string]bool
}

// runTriton answers a call in Triton's form by running it as a `prompt`.
func (i *instance) runTriton(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	call, err := translate(&batch)
	if err != nil {
		return nil, err
	}
	exclude, chosen := call.flags[excludeInput]
	streams, yield := call.flags[streamInput], batch.Yield
	if streams && chosen && !exclude {
		return nil, invalid("%q cannot be false with %q", excludeInput, streamInput)
	}
	if streams && yield != nil {
		batch.Yield = func(outputs []tensor.Tensor) error { return yield(call.response("", outputs)) }
		return i.Run(ctx, batch)
	}
	batch.Yield = nil
	outputs, err := i.Run(ctx, batch)
	if err != nil {
		return nil, err
	}
	if exclude || streams {
		call.prompt = ""
	}
	if outputs = call.response(call.prompt, outputs); yield != nil {
		return nil, yield(outputs)
	}
	return outputs, nil
}

// translate replaces Triton's inputs in the batch with a prompt and parameters.
func translate(batch *infer.Batch) (call tritonCall, err error) {
	call.flags = map[string]bool{}
	var inputs []tensor.Tensor
	var sampling []byte
	for _, input := range batch.Inputs {
		if input.Rows() != 1 {
			return call, invalid("a call with %q has one value in each input, but %q has %d", textInput, input.Name, input.Rows())
		}
		switch cell := input.Cells()[0]; {
		case cell.Kind == tensor.CellAbsent || cell.Kind == tensor.CellNull:
		case input.Name == textInput:
			call.prompt, inputs = string(cell.Data), append(inputs, input.Renamed(spec.EnginePrompt))
		case input.Name == samplingInput:
			sampling = cell.Data
		case isTritonInput(input):
			call.flags[input.Name] = cell.Data[0] != 0
		case slices.Contains([]string{spec.EnginePrompt, spec.EngineMessages, spec.EngineBody}, input.Name):
			return call, invalid("%q cannot be given with the inputs of Triton's vllm backend, such as %q", input.Name, textInput)
		case input.Name == "stop" && (!json.Valid(cell.Data) || !strings.ContainsRune(`["`, rune(cell.Data[0]))):
			// The route generate passes a parameter of that name as the bare text.
			inputs = append(inputs, tensor.NewBytes(input.Name, tensor.Shape{1}, [][]byte{raw(string(cell.Data))}))
		default:
			inputs = append(inputs, input)
		}
	}
	if _, given := tensor.Find(inputs, spec.EnginePrompt); !given {
		return call, invalid("the input %q is missing", textInput)
	}
	batch.Inputs = inputs
	batch.Parameters, err = samplingParameters(batch.Parameters, sampling)
	return call, err
}

// samplingParameters lays the input's over the request's, and those over Triton's defaults.
func samplingParameters(parameters infer.Parameters, input []byte) (infer.Parameters, error) {
	all := fields{"max_tokens": raw(tritonTokens)}
	for _, text := range [][]byte{[]byte(parameters), input} {
		var given fields
		if len(text) > 0 && json.Unmarshal(text, &given) != nil {
			return "", invalid(`%q must be the text of a JSON object, such as {"temperature": 0}`, samplingInput)
		}
		maps.Copy(all, given)
	}
	for _, name := range tritonOnly {
		if (&request{fields: all}).isSet(name, "false") {
			return "", invalid("%q is not supported with %q; OpenAI's routes have images, adapters, log probabilities and embeddings", name, textInput)
		}
		delete(all, name)
	}
	// Triton's parameters cannot be objects, so this one is the text of one.
	const structured = "structured_outputs"
	var text string
	if json.Unmarshal(all[structured], &text) == nil && json.Valid([]byte(text)) {
		all[structured] = json.RawMessage(text)
	}
	return infer.Parameters(raw(all)), nil
}

// response gives an engine's outputs Triton's names. What was asked for is in every response, though only the last of a stream knows it.
func (c tritonCall) response(prefix string, outputs []tensor.Tensor) []tensor.Tensor {
	one := tensor.Shape{1}
	text, _ := tensor.Find(outputs, spec.EngineText)
	response := slices.DeleteFunc(slices.Clone(outputs), func(t tensor.Tensor) bool { return t.Name == spec.EngineText })
	response = append(response, tensor.NewBytes(textOutput, one, []string{prefix + string(text.Elements()[0])}))
	if _, ended := tensor.Find(outputs, spec.EngineFinishReason); !ended && c.flags[returnPrefix+spec.EngineFinishReason] {
		response = append(response, tensor.NewBytes(spec.EngineFinishReason, one, []string{"None"}))
	}
	for name, source := range map[string]string{readOutput: spec.InputTokenCount, writtenOutput: spec.OutputTokenCount} {
		var count uint32
		if counted, known := tensor.Find(outputs, source); known {
			count = uint32(tensor.Values[int64](counted)[0])
		}
		if c.flags[returnPrefix+name] {
			response = append(response, tensor.New(name, one, []uint32{count}))
		}
	}
	return response
}
