package triton

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// spellings all mean the same.
var spellings = []string{
	"name: \"m\"\nmax_batch_size: 8\ninput [\n {\n name: \"a#b\"\n data_type: TYPE_FP32\n dims: [ -1, 3 ]\n },\n { name: \"c\" }\n]\n",
	`name:'m',max_batch_size:8;input:[{name:'a#b',data_type:TYPE_FP32,dims:[-1,3]},{name:'c'}],`,
	`input { name: "a#b" data_type: 11 dims: -1 dims: 3 } name: "m" input: { name: "c" } max_batch_size: 0x8`,
	`name : "m" max_batch_size : 010 input [ < name: "a" '#' "b" , data_type: TYPE_FP32 ; dims: [- 1] dims: [] dims: 3 > , <name: "\x63"> ] ;`,
	"# it's \"odd {\nname: # here\n \"m\"#\n\tmax_batch_size:\n8# }\ninput [ # first\n{name: \"a\\043b\" data_type: TYPE_FP32 dims: [-1, # any\n 3]}] input {name: \"c\"}",
	`name: "m" max_batch_size: 8 input [{name: "a#b" data_type: TYPE_FP32 dims: [-1, 3] format: FORMAT_NONE allow_ragged_batch: false}, {name: "c"}]
	 batch_input [] optimization {} runtime: "" model_transaction_policy { decoupled: False }`,
}

func TestSpellings(t *testing.T) {
	for _, text := range spellings {
		c, err := parse(text)
		require.NoError(t, err, text)
		require.Len(t, c.Inputs, 2, text)
		c.root, c.Inputs[0].Line, c.Inputs[1].Line = nil, 0, 0
		require.Equal(t, &Config{
			Name: "m", MaxBatchSize: 8, Versions: VersionPolicy{Latest: 1}, Instances: 1, GPU: true,
			Inputs: []Tensor{{Name: "a#b", Datatype: tensor.FP32, Dims: tensor.Shape{-1, 3}}, {Name: "c"}},
		}, c, text)
	}
}

func TestIgnoredFields(t *testing.T) {
	c, err := parse(`
		instance_group [{count: 2 kind: KIND_GPU gpus: [0, 1]}, {kind: KIND_CPU}, {count: 1}, {count: 5 passive: true}]
		parameters [{key: "a" value {string_value: "}"}}, {key: "b"}]
		from_a_later_release: -1.5e-3 [an.extension] { x: 1 }
		sequence_batching { oldest { max_candidate_sequences: 4 } }
		dynamic_batching { default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 5 max_queue_size: 7 } }`)
	require.NoError(t, err)
	require.Equal(t, []string{
		"[an.extension]", "dynamic_batching.default_queue_policy.default_timeout_microseconds", "from_a_later_release",
		"instance_group (KIND_CPU beside a GPU group)", "instance_group.gpus", "instance_group.passive", "parameters", "sequence_batching",
	}, c.Ignored)
	require.Equal(t, 3, c.Instances)
	require.Equal(t, Queue{Given: true, MaxSize: 7}, c.Queue)
}

var mistakes = map[string]string{
	"name: \"m\"\ninput [\n{name: \"x\"":             "line 3: invalid protobuf text: unexpected EOF; a brace",
	"\nmax_batch_size: ${size}":                      "fill in the template",
	"\n\n// comment":                                 "line 3: invalid protobuf text",
	"\nname: m":                                      "line 2: name must be text in quotes, not m",
	"max_batch_size: 1\nmax_batch_size: 2":           "line 2: max_batch_size is given twice; it is also on line 1",
	"max_batch_size: \"8\"":                          `max_batch_size must be a whole number, not "8"`,
	"max_batch_size {}":                              "not fields in braces",
	"max_batch_size: -1":                             "is -1; it must be from 0 to 1000000",
	"input: 3":                                       "input needs fields in braces",
	"input {name: 'x'\ndata_type: TYPE_FP23}":        `line 2: data_type cannot be TYPE_FP23; did you mean "TYPE_FP32"?`,
	"input {name: 'x' reshape {}}":                   "needs dims",
	"version_policy {all {} latest {}}":              "has both latest and all",
	"version_policy {specific {}}":                   "names no version",
	"platform: 'ensemble'":                           "at least one step",
	"sequence_batching {\nstate [{input_name: ''}]}": "line 2: a state needs an input_name",
	"input {name: 'x' allow_ragged_batch: true}":     "allow_ragged_batch is not supported",
	"model_transaction_policy {decoupled: true}":     "decoupled is not supported",
	strings.Repeat("a {", 100):                       "nest more than 32 deep",
}

func TestMistakes(t *testing.T) {
	for text, want := range mistakes {
		_, err := parse(text)
		require.ErrorContains(t, err, want, text)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range spellings {
		f.Add(text)
	}
	for text := range mistakes {
		f.Add(text)
	}
	f.Add(`sequence_batching { control_input {name: "s" control {kind: 2 bool_false_true: [false, true]}}
		state {input_name: "a" output_name: "b" data_type: 8 dims: -1 initial_state {data_type: 8 dims: 2 zero_data: true}} }`)
	f.Add(`ensemble_scheduling { step [{model_name: "a" model_version: -1 input_map {key: "x" value: "y"}}] }`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parse(text)
		if err != nil {
			mistake, ok := errors.AsType[*Error](err)
			require.True(t, ok, err)
			require.True(t, mistake.Line >= 1 && mistake.Line <= 1+strings.Count(text, "\n"), err)
			return
		}
		// If the outline lost its place, a field that follows would end up inside another.
		longer, err := parse(text + "\n" + `output {name: "last"}`)
		require.NoError(t, err)
		require.Len(t, longer.Outputs, len(c.Outputs)+1)
	})
}

func parse(text string) (*Config, error) {
	return Parse(text, func(string, string) Backend { return Backend{} })
}
