package modeldir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// stateful is a Triton model whose one input, x [-1, 4], comes from the fields of sequence_batching.
func stateful(fields string) tree {
	return triton("max_batch_size: 3 output {name: 'z'} sequence_batching {\n" + fields + "}")
}

func stateFrom(initial string) tree {
	return stateful("state {input_name: 'x' output_name: 'y' data_type: TYPE_FP32 dims: 4 initial_state {data_type: TYPE_FP32 " + initial + "}}")
}

func TestTritonONNXSequences(t *testing.T) {
	files := stateFrom("dims: 4 zero_data: true")
	v := files.version(t)
	require.Equal(t, &spec.Sequence{Idle: time.Second, MaxOpen: 3}, v.Sequence)
	require.Equal(t, []any{0, []string{"z"}, (*spec.Batch)(nil)}, []any{len(v.Inputs), tensor.NameList(v.Outputs), v.Batch})
	require.JSONEq(t, `{"sequence": {"rows": true, "states": [{"input": {"name": "x", "datatype": "FP32", "shape": [-1, 4]}, "output": "y", "initial": [1, 4]}]}}`, string(v.With))

	v = files.with(tree{"m/model.yaml": "extends: config.pbtxt\nsequence: {max_open: 50}"}).version(t)
	require.Equal(t, 50, v.Sequence.MaxOpen)
	require.Nil(t, triton("sequence_batching {oldest {}}").version(t).Sequence, "a model without state needs no sequence_id")
}

func TestTritonONNXSequenceMistakes(t *testing.T) {
	control := func(name, fields string) tree {
		return stateful("control_input {name: '" + name + "' control {" + fields + "}}")
	}
	extended := func(keys string) tree {
		return stateFrom("dims: 4 zero_data: true").with(tree{"m/model.yaml": "extends: config.pbtxt\n" + keys})
	}
	for want, files := range map[string]tree{
		`:2: control_input "w" is not among the inputs`:     control("w", "fp32_false_true: [0, 1]"),
		`"x" is INT32, but in the ONNX file it is FP32`:     control("x", "int32_false_true: [0, 1]"),
		`gets one element, but in the ONNX file it has`:     control("x", "fp32_false_true: [0, 1]"),
		`:2: a control needs two values in one of`:          control("x", "fp32_false_true: 0 int32_false_true: 1"),
		`CORRID needs a data_type of`:                       control("x", "kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_FP32"),
		`has output_name "w", which is not among`:           stateful("state {input_name: 'x' output_name: 'w' data_type: TYPE_FP32 dims: 4}"),
		`starts with shape [1, 1], but in the ONNX file it`: stateful("state {input_name: 'x' output_name: 'y' data_type: TYPE_FP32 dims: -1}"),
		`which is too large`:                                triton("sequence_batching {state {input_name: 'x' output_name: 'y' data_type: TYPE_FP32 dims: [2000000000, 4]}}"),
		`state "x" is also listed elsewhere`:                triton("input {name: 'x'} sequence_batching {state {input_name: 'x' output_name: 'y' data_type: TYPE_FP32 dims: [1, 4]}}"),
		`needs either zero_data: true or a data_file`:       stateFrom("dims: 4"),
		`they must fit the state's [4], and have no -1`:     stateFrom("dims: -1 zero_data: true"),
		`starts from initial_state/gone, which is not`:      stateFrom("dims: 4 data_file: 'gone'"),
		`takes 16 bytes, but 3 were given`:                  stateFrom("dims: 4 data_file: 'short'").with(tree{"m/initial_state/short": "abc"}),
		`sequence cannot be turned off`:                     extended("sequence: false"),
		`streaming belongs to runtime`:                      extended("streaming: true"),
		`batch cannot be declared with sequence`:            extended("batch: true"),
		`control_input and state are not supported here`:    extended("runtime: python"),
	} {
		require.Contains(t, files.failure(t), want)
	}
}
