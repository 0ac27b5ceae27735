package codec_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// withX is a V2 body whose one input is "x" of FP32, with further members.
func withX(members string) string {
	return `{"inputs": [{"name": "x", "datatype": "FP32", ` + members + `}]}`
}

func TestV2Request(t *testing.T) {
	call, err := codec.DecodeV2(pairModel(), []byte(`{
		"outputs": [{"name": "z", "parameters": {"binary_data": true, "classification": 0}}, {"name": "y"}],
		"parameters": {"top": {"b": 1, "a": 9007199254740993}, "timeout": 1500, "priority": 1, "binary_data_output": true,
			"sequence_id": 0, "sequence_start": false, "triton_enable_empty_final_response": true, "lang": "en"},
		"inputs": [{"data": [1, 2], "parameters": {"content_type": "np"}, "shape": [1, 2], "datatype": "FP32", "name": "x"}],
		"model_name": "m", "id": "r\u00e9"}`))
	require.NoError(t, err)
	requireInputs(t, call, floats("x", tensor.Shape{1, 2}, 1, 2))
	require.Equal(t, codec.V2, call.Form)
	require.Equal(t, "ré", call.ID)
	require.Equal(t, []string{"z", "y"}, call.Outputs)
	require.Equal(t, infer.Parameters(`{"lang":"en","sequence_id":0,"sequence_start":false,"top":{"a":9007199254740993,"b":1}}`), call.Parameters)
	require.Equal(t, 1500*time.Microsecond, call.Timeout)
}

func TestV2UnsetFields(t *testing.T) {
	for _, members := range []string{`"id": "", "outputs": [], "parameters": {}`, `"id": null, "outputs": null, "parameters": null`} {
		call, err := codec.DecodeV2(pairModel(), []byte(`{"inputs": [], `+members+`}`))
		require.NoError(t, err)
		require.Equal(t, codec.Call{Form: codec.V2, Inputs: []tensor.Tensor{}, OutputInfos: pairModel().Outputs}, call)
	}
}

func TestV2HugeTimeoutDoesNotWrap(t *testing.T) {
	call, err := codec.DecodeV2(pairModel(), []byte(`{"inputs": [], "parameters": {"timeout": 9223372036854775807}}`))
	require.NoError(t, err)
	require.Greater(t, call.Timeout, 1e6*time.Hour)
}

func TestV2Data(t *testing.T) {
	for members, want := range map[string]tensor.Tensor{
		`"shape": [2, 2], "data": [1, 2, 3, 4]`:        floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4),
		`"data": [[1, 2], [3, 4]], "shape": [2, 2]`:    floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4),
		`"shape": [1, 2, 2], "data": [[1, 2], [3, 4]]`: floats("x", tensor.Shape{1, 2, 2}, 1, 2, 3, 4),
		`"shape": [], "data": [7]`:                     floats("x", tensor.Shape{}, 7),
		`"shape": [], "data": 7`:                       floats("x", tensor.Shape{}, 7),
		`"shape": [0, 2], "data": []`:                  floats("x", tensor.Shape{0, 2}),
		`"shape": [0], "data": null`:                   floats("x", tensor.Shape{0}),
		`"shape": [2.0, 0], "data": [[], []]`:          floats("x", tensor.Shape{2, 0}),
	} {
		call, err := codec.DecodeV2(pairModel(), []byte(withX(members)))
		require.NoError(t, err, members)
		requireInputs(t, call, want)
	}
}

func TestBadV2Bodies(t *testing.T) {
	const x = `{"name": "x", "datatype": "FP32", "shape": [0], "data": []}`
	for _, test := range [][2]string{
		{` `, `the body is empty`},
		{`[1]`, `the body must be an object`},
		{`{"x": [1, 2]}`, `the body has no "inputs"`},
		{`{"inputs": {"x": 1}}`, `"inputs" must be an array, not {"x": 1}`},
		{`{"inputs": [1]}`, `each of "inputs" must be an object`},
		{`{"inputs": [{}]}`, `inputs[0] has no "name"; model "m" has "x"`},
		{`{"inputs": [{"name": "q"}]}`, `has no input "q"; it has "x"`},
		{`{"inputs": [{"name": "x"}]}`, `has no "datatype"; the model takes FP32`},
		{`{"inputs": [{"name": "x", "datatype": "FLOAT"}]}`, `unknown datatype "FLOAT"; use one of BOOL`},
		{`{"inputs": [{"data": [1, "a"], "name": "x", "datatype": "FP32", "shape": [2]}]}`, `input "x" at [1]: expected a number`},
		{`{"inputs": [` + x + `,` + x + `]}`, `input "x" is given twice`},
		{`{"inputs": [` + x + `]} x`, `expected the end of the text`},
		{withX(`"data": [1]`), `has no "shape"; the model takes [-1, 2]`},
		{withX(`"shape": [1]`), `has no "data"`},
		{withX(`"shape": [1], "data": [1], "data": [2]`), `the key "data" is given twice`},
		{withX(`"shape": [2, 2], "data": [1, 2, 3]`), `shape [2, 2] takes 4 elements, but "data" has 3`},
		{withX(`"shape": [2, 3], "data": [[1, 2], [3, 4], [5, 6]]`), `has shape [2, 3], but its "data" is nested as [3, 2]`},
		{withX(`"shape": [-1, 2], "data": [1, 2]`), `must be a whole number from 0 to 9223372036854775807, not -1`},
		{withX(`"shape": [1.5], "data": [1]`), `not 1.5`},
		{withX(`"shape": [4294967296, 4294967296], "data": []`), `too many elements`},
		{withX(`"shape": [1` + strings.Repeat(",1", 32) + `], "data": [1]`), `more than 32 dimensions`},
		{`{"id": 7}`, `"id" must be a string, not 7`},
		{`{"id": "` + strings.Repeat("a", 1025) + `"}`, `"id" takes 1025 bytes; the limit is 1024`},
		{`{"outputs": ["y"]}`, `such as {"name": "y"}`},
		{`{"outputs": [{}]}`, `outputs[0] has no "name"`},
		{`{"outputs": [{"name": "q"}]}`, `has no output "q"; it has "y", "z"`},
		{`{"outputs": [{"name": "y"}, {"name": "y"}]}`, `output "y" is requested twice`},
		{`{"parameters": {"timeout": "5s"}}`, `in microseconds`},
		{`{"parameters": {"t": NaN}}`, `the parameter "t" holds NaN`},
		{`{"other": ` + strings.Repeat(`{"a":`, 1e5), `nested more than 100 deep`},
	} {
		_, err := codec.DecodeV2(pairModel(), []byte(test[0]))
		requireError(t, err, infer.InvalidInput, test[1])
	}
	_, err := codec.DecodeV2(pairModel(), []byte(`{"parameters": {"a": "`+strings.Repeat("a", infer.MaxParametersSize)+`"}}`))
	requireError(t, err, infer.TooLarge, "the limit is 65536")
}

func TestV2RefusesSharedMemory(t *testing.T) {
	_, err := codec.Decode(pairModel(), "", []byte(withX(`"shape": [1], "parameters": {"shared_memory_region": "r"}`)))
	requireError(t, err, infer.Unsupported, "shared memory")
}

func TestV2AllocatesNothingOnTheShapesWord(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := codec.DecodeV2(pairModel(), []byte(withX(`"shape": [100000000, 2], "data": [1, 2]`)))
	runtime.ReadMemStats(&after)
	requireError(t, err, infer.InvalidInput, `takes 200000000 elements, but "data" has 2`)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
}

func TestV2KeepsSequenceParameters(t *testing.T) {
	for _, id := range []string{`"s"`, `18446744073709551615`, `-9223372036854775807`} {
		parameters := `{"sequence_end":false,"sequence_id":` + id + `,"sequence_start":true}`
		call, err := codec.DecodeV2(pairModel(), []byte(`{"inputs": [], "parameters": `+parameters+`}`))
		require.NoError(t, err)
		require.Equal(t, infer.Parameters(parameters), call.Parameters)
	}
}

func TestV2PointsToPredict(t *testing.T) {
	for _, body := range []string{`{"text": "a"}`, `{"txt": "a"}`, `[{"text": "a"}]`, `["a"]`, "\x89PNG"} {
		_, err := codec.DecodeV2(textModel(), []byte(body))
		requireError(t, err, infer.InvalidInput, "/api/models/m/predict")
	}
	_, err := codec.DecodeV2(model(input("inputs", tensor.Bytes, -1)), []byte(`{"inputs": ["a"]}`))
	requireError(t, err, infer.InvalidInput, "/api/models/m/predict")
	for _, body := range []string{`{"inputs": [{"name": "text"}]}`, `{"id": "a", "inputs`} {
		_, err := codec.DecodeV2(textModel(), []byte(body))
		require.Error(t, err)
		require.NotContains(t, err.Error(), "/predict")
	}
}
