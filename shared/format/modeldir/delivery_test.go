package modeldir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestDeliveryKeys(t *testing.T) {
	for yaml, want := range map[string]*spec.Sequence{
		"sequence: false":                   nil,
		"sequence: true\nbatch: false":      {Idle: time.Minute, MaxOpen: 1000},
		"sequence: {idle: 5s, max_open: 2}": {Idle: 5 * time.Second, MaxOpen: 2},
	} {
		require.Equal(t, want, python(signature+yaml).version(t).Sequence, yaml)
	}
	require.True(t, python(signature+"streaming: true\nwarmup: model.py").version(t).Streaming)

	onnx := func(yaml string) tree { return tree{"m/model.onnx": dynamicONNX(), "m/model.yaml": yaml} }
	require.True(t, onnx("ordered: true").version(t).Ordered)
	for _, key := range []string{"streaming", "sequence"} {
		require.Equal(t, "m/model.yaml:1: "+key+" belongs to runtime python or triton_python, but the runtime is onnx", onnx(key+": true").failure(t))
	}
}

func TestEnsemblesInheritDelivery(t *testing.T) {
	files := python(signature + "ordered: true\nstreaming: true\nsequence: true")
	files["inner/model.yaml"], files["outer/model.yaml"] = calling("m"), calling("inner")
	folders := load(t, files.write(t))
	require.Equal(t, []string{"m", "inner", "outer"}, modelNames(folders))
	for _, folder := range folders[1:] {
		v := folder.Model.Latest()
		require.True(t, v.Ordered && v.Streaming)
		require.Equal(t, &spec.Sequence{}, v.Sequence)
	}

	files["outer/model.yaml"] += "tasks: {attempts: 1}"
	require.Contains(t, files.failure(t), "outer/model.yaml:5: tasks does not apply to a streaming model")
}

func TestBranchKeys(t *testing.T) {
	files := python(signature)
	files["e/model.yaml"] = ensemble(
		"last:", "  model: m", "  inputs: {x: x}", "  when: parameters.mode == \"fast\" && x[0] > 1",
		"  timeout: 2s", "  retries: 10",
		"both: {combine: vote, of: [last.y, last.y], quorum: 2, wait: 200ms, when: 'any(x, # > 0)'}",
	) + "ordered: true\nadmit: {max_bytes: 1MiB}"
	v := load(t, files.write(t))[1].Model.Latest()
	require.Equal(t, []spec.Step{
		{Name: "last", Model: "m", Inputs: map[string]string{"x": "x"}, When: `parameters.mode == "fast" && x[0] > 1`, Timeout: 2 * time.Second, Retries: 10},
		{Name: "both", Combine: spec.CombineVote, Of: []string{"last.y", "last.y"}, Quorum: 2, Wait: 200 * time.Millisecond, When: "any(x, # > 0)"},
	}, v.Ensemble.Steps)
	require.Equal(t, spec.Admit{MaxBytes: 1 << 20}, v.Ensemble.Admit)
	require.True(t, v.Ordered)
	require.True(t, v.Outputs[0].Optional)
}

// A revision that changed would reload every model of a mesh at its next push.
func TestRevisionsAreStable(t *testing.T) {
	const attempts = "\ntasks: {attempts: 3}" // The revisions date from when this was the default.
	files := python(signature + attempts)
	files["e/model.yaml"] = ensemble("last: {model: m, inputs: {x: both.output}}", "both: {combine: mean, of: [x, x]}") + attempts
	folders := load(t, files.write(t))
	require.Equal(t, []string{"1c2867dab3904af17a21750a4c5fd643", "483332acc8cc5eba67b568e7b992b5ca"},
		[]string{folders[0].Model.Latest().Revision, folders[1].Model.Latest().Revision})
}
