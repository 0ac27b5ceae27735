package onnx

import (
	"errors"
	"regexp"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

var (
	// failedNode opens the message of an operator's error, once for each graph around it.
	failedNode = regexp.MustCompile(`Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message: `)
	// sourcePosition is a place in ONNX Runtime's C++, with the function or the assertion that follows it.
	sourcePosition = regexp.MustCompile(`^\S+\.(?:h|cc):\d+ (?:.*? was false\. |.*?::\w+\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )`)
	// cudaCall is the C++ before and after what CUDA itself said.
	cudaCall = regexp.MustCompile(`\S+cuda_call\.cc:\d+ .*?\[with .*?\] | ; GPU=-?\d+ ; hostname=.*`)
	// inputFault matches what operators say about sizes and values that do not suit
	// them. Most report these with the same code as a failure of their own.
	inputFault = regexp.MustCompile(`(?i)mismatch|broadcast|out of (range|bounds)|cannot be reshaped|must match|` +
		`is not equal to|should not be greater|division by zero|^sto(d|ll|ull)$`)
)

// statusError is a failed call of the C API.
type statusError struct {
	message         string
	invalidArgument bool
}

func (e *statusError) Error() string { return e.message }

// explain gives the error of a run its code, and words it for the model's caller.
func explain(model string, err error) *infer.Error {
	status, ok := errors.AsType[*statusError](err)
	if !ok {
		return infer.Errorf(infer.ModelFailed, "model %q failed: %v", model, err)
	}
	place, reason := "", cudaCall.ReplaceAllString(strings.Join(strings.Fields(status.message), " "), "")
	for _, node := range failedNode.FindAllStringSubmatch(reason, -1) {
		_, reason, _ = strings.Cut(reason, node[0])
		place = " at operator " + node[1]
		if node[2] != "" {
			place += ` "` + node[2] + `"`
		}
	}
	fromInput := status.invalidArgument || inputFault.MatchString(reason)
	if plain := sourcePosition.ReplaceAllString(reason, ""); plain != "" {
		reason = plain
	}
	if reason == "" {
		reason = "ONNX Runtime gave no reason"
	}
	if fromInput {
		return infer.Errorf(infer.InvalidInput, "model %q refused the input%s: %s", model, place, reason)
	}
	return infer.Errorf(infer.ModelFailed, "model %q failed%s: %s", model, place, reason)
}

// plainReason is the message of a failed load, without the C++ around what CUDA said.
func plainReason(err error) string {
	return strings.TrimSpace(cudaCall.ReplaceAllString(err.Error(), ""))
}
