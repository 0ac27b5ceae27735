package grpcapi

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

type parameters = map[string]*inference.InferParameter

func parameterValues(given parameters) map[string]any {
	values := make(map[string]any, len(given))
	for name, parameter := range given {
		values[name] = parameterValue(parameter)
	}
	return values
}

// parameterValue is nil for a parameter that is missing or has no value.
func parameterValue(parameter *inference.InferParameter) any {
	switch choice := parameter.GetParameterChoice().(type) {
	case *inference.InferParameter_BoolParam:
		return choice.BoolParam
	case *inference.InferParameter_Int64Param:
		return choice.Int64Param
	case *inference.InferParameter_Uint64Param:
		return choice.Uint64Param
	case *inference.InferParameter_DoubleParam:
		if value := choice.DoubleParam; value == math.Trunc(value) && !math.IsInf(value, 0) {
			return json.Number(strconv.FormatFloat(value, 'f', 1, 64)) // Without its point, a model would get an integer.
		}
		return choice.DoubleParam
	case *inference.InferParameter_StringParam:
		return choice.StringParam
	default:
		return nil
	}
}

// addReport gives a response its model's own parameters, and the members of its combines.
func addReport(to parameters, report *infer.Report) {
	if report.Parameters != "" {
		values, _ := report.Parameters.Map() // The replica has checked them.
		for name, value := range values {
			to[name] = scalarParameter(value)
		}
	}
	if len(report.Members) > 0 {
		members, _ := json.Marshal(report.Members) // Lists of strings always encode.
		to["members"] = textParameter(string(members))
	}
}

func scalarParameter(value any) *inference.InferParameter {
	switch value := value.(type) {
	case bool:
		return boolParameter(value)
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			return &inference.InferParameter{ParameterChoice: &inference.InferParameter_Int64Param{Int64Param: whole}}
		}
		number, _ := value.Float64() // One that is out of range becomes an infinity.
		return &inference.InferParameter{ParameterChoice: &inference.InferParameter_DoubleParam{DoubleParam: number}}
	default:
		return textParameter(fmt.Sprint(value))
	}
}

func textParameter(text string) *inference.InferParameter {
	return &inference.InferParameter{ParameterChoice: &inference.InferParameter_StringParam{StringParam: text}}
}

func boolParameter(value bool) *inference.InferParameter {
	return &inference.InferParameter{ParameterChoice: &inference.InferParameter_BoolParam{BoolParam: value}}
}

// decodeOutputs returns the names of the outputs that are asked for, and how many classes to give of which.
func decodeOutputs(v *spec.Version, outputs []*inference.ModelInferRequest_InferRequestedOutputTensor) (names []string, classes map[string]int, err error) {
	classes = map[string]int{}
	for _, output := range outputs {
		if _, ok := tensor.FindInfo(v.Outputs, output.Name); !ok {
			return nil, nil, invalid("model %q has no output %.200q; it has %s", v.Model, output.Name, tensor.Names(v.Outputs))
		}
		if slices.Contains(names, output.Name) {
			return nil, nil, invalid("output %q is requested twice", output.Name)
		}
		switch k := parameterValue(output.Parameters["classification"]).(type) {
		case nil:
		case int64:
			classes[output.Name] = int(k)
		case uint64:
			classes[output.Name] = int(min(k, math.MaxInt))
		default:
			return nil, nil, invalid(`output %q: "classification" must be an int64_param, the number of classes to return`, output.Name)
		}
		if err := codec.CheckClassification(v, output.Name, classes[output.Name]); err != nil {
			return nil, nil, err
		}
		names = append(names, output.Name)
	}
	return names, classes, nil
}

func invalid(format string, args ...any) error {
	return infer.Errorf(infer.InvalidInput, format, args...)
}
