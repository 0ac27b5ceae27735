// Package codec turns callers' bodies into requests and outputs into bodies, for
// every API. Its errors are *infer.Error, and a decoded call shares no memory
// with its body.
package codec

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Form is the form of a request body, and so of its answer.
type Form uint8

const (
	// Predict is the body of the predict route: JSON keyed by input name, records, multipart or a raw file.
	Predict Form = iota
	// V2 is the JSON of the Open Inference Protocol.
	V2
	// Generate is the flat JSON of Triton's generate extension.
	Generate
)

// Call is what a body asks for.
type Call struct {
	Form Form
	// ID is the caller's own id in a V2 or Generate body. The answer echoes it.
	ID string
	// Inputs are each valid in themselves, but have yet to pass spec.Version.CheckRequest.
	Inputs []tensor.Tensor
	// Outputs names the outputs that a V2 body asks for. Empty means all.
	Outputs []string
	// Classes has the number of classes for each output that is wanted as a classification.
	Classes map[string]int
	// BinaryOutputs asks for a V2 answer's tensors as bytes after its JSON. Binary says otherwise for single outputs.
	BinaryOutputs bool
	Binary        map[string]bool
	// Placed has the outputs that a V2 call wants in shared memory.
	Placed map[string]Placement
	// Exact asks for a Predict answer that loses nothing: its numeric outputs are packed arrays.
	Exact bool
	// Parameters are those of a V2 or Generate body, without the ones that the protocol reserves.
	Parameters infer.Parameters
	// Timeout is the V2 parameter "timeout". Zero means that none was given.
	Timeout time.Duration
	// Priority is the V2 parameter "priority" as it was written: one of Triton's numbers, or a name.
	Priority string
	// OutputInfos is the version's Outputs, whose content types say which are
	// written as base64. Whoever builds a Call to answer a stored request sets it.
	OutputInfos []tensor.Info
	// Typed is the version's, and makes a Predict answer hold plain values. Single then means that the body was one call,
	// whose outputs are not lists of rows.
	Typed  *spec.Typed
	Single bool
	// Raw names the input of a typed model that the whole body went to, if one did.
	Raw string
	// Report, if the API sets it, adds its Members and Timings to a Predict or V2 answer.
	Report *infer.Report
}

// Extensions names those of Triton's extensions that work in full. A load of model_repository takes no config or files.
func Extensions(sharedMemory bool) []string {
	names := []string{
		"binary_tensor_data", "classification", "model_configuration", "model_repository", "model_repository(unload_dependents)",
		"parameters", "schedule_policy", "sequence", "statistics",
	}
	if sharedMemory {
		names = append(names, "system_shared_memory")
	}
	return names
}

// Decode reads a Predict or V2 body. It is V2 if it is a JSON object whose
// "inputs" is an array of objects that describe tensors.
func Decode(v *spec.Version, contentType string, body []byte) (Call, error) {
	if media := mediaType(contentType); media != octetStream && media != formData {
		if text := charset.Convert(body); isV2(v, text) {
			return DecodeV2(v, text)
		}
	}
	return DecodePredict(v, contentType, body)
}

// DecodeMessage is DecodeBinary if the caller gave the size of the JSON, and otherwise Decode.
func DecodeMessage(v *spec.Version, contentType, jsonSize string, body []byte) (Call, error) {
	if jsonSize != "" {
		return DecodeBinary(v, jsonSize, body)
	}
	return Decode(v, contentType, body)
}

func isV2(v *spec.Version, text []byte) bool {
	s := scanner{text: text}
	if s.peek() != '{' {
		return false
	}
	for i := 0; s.more('}', i); i++ {
		key := s.key()
		if string(key) == "inputs" {
			return describesTensors(v, &s)
		}
		// Stopping here spares most predict bodies a second pass.
		if !isV2Key(key) && inputIndex(v, key) >= 0 {
			return false
		}
		s.skip()
	}
	return false
}

func isV2Key(key []byte) bool {
	return slices.Contains([]string{"inputs", "id", "parameters", "outputs"}, string(key))
}

func describesTensors(v *spec.Version, s *scanner) bool {
	if s.peek() != '[' {
		return false
	}
	if !s.more(']', 0) {
		_, ownInput := tensor.FindInfo(v.Inputs, "inputs")
		return !ownInput
	}
	if s.peek() != '{' {
		return false
	}
	// A typed model's own "inputs" may well be objects with a name.
	_, ownInput := tensor.FindInfo(v.Inputs, "inputs")
	for i := 0; s.more('}', i); i++ {
		key := string(s.key())
		if key == "datatype" || (key == "name" || key == "shape") && (v.Typed == nil || !ownInput) {
			return true
		}
		s.skip()
	}
	return false
}

const (
	octetStream = "application/octet-stream"
	formData    = "multipart/form-data"
)

// mediaType is a content type in lower case, without its parameters.
func mediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func isJSONType(media string) bool {
	return media == "application/json" || strings.HasSuffix(media, "+json")
}

// inputIndex is the place of the named input in the signature, or -1.
func inputIndex(v *spec.Version, name []byte) int {
	for i := range v.Inputs {
		if v.Inputs[i].Name == string(name) {
			return i
		}
	}
	if v.Typed != nil && v.Typed.Underscored && bytes.IndexByte(name, ' ') >= 0 {
		return inputIndex(v, bytes.ReplaceAll(name, []byte(" "), []byte("_")))
	}
	return -1
}
