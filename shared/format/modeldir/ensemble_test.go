package modeldir_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// ensemble has its steps from line 4 on. The one called last gives its output.
func ensemble(steps ...string) string {
	return "inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]\noutputs: [{name: y, from: last.y}]\nsteps:\n  " + strings.Join(steps, "\n  ") + "\n"
}

func calling(model string) string { return ensemble("last: {model: " + model + ", inputs: {x: x}}") }

func TestEnsemblesLoadAfterTheirSteps(t *testing.T) {
	folders := load(t, tree{
		"a/model.yaml": calling("b"),
		"b/model.yaml": ensemble(
			"last: {model: c, version: 1, inputs: {x: both.output}}",
			"both: {combine: mean, of: [x, first.z], weights: [1, 3]}",
			"first: {model: c, inputs: {x: x}}"),
		"c/model.onnx": dynamicONNX(),
	}.write(t))
	require.Equal(t, []string{"c", "b", "a"}, modelNames(folders))

	outer := folders[2].Model.Latest()
	require.Equal(t, []tensor.Info{fp32("y", -1, 4)}, outer.Outputs)
	require.Equal(t, spec.ServiceEnsemble, outer.Service)
	require.Nil(t, outer.Batch)
	require.Equal(t, 1, outer.Instances)
	resealed := *outer
	require.NoError(t, resealed.Seal())
	require.Equal(t, outer.Revision, resealed.Revision)

	require.Equal(t, &spec.Ensemble{From: map[string]string{"y": "last.y"}, Steps: []spec.Step{
		{Name: "last", Model: "c", Version: 1, Inputs: map[string]string{"x": "both.output"}},
		{Name: "both", Combine: spec.CombineMean, Of: []string{"x", "first.z"}, Weights: []float64{1, 3}},
		{Name: "first", Model: "c", Inputs: map[string]string{"x": "x"}},
	}}, folders[1].Model.Latest().Ensemble)
}

func TestStepsMayBeInTheMesh(t *testing.T) {
	pushed := load(t, python(signature).write(t))[0].Model
	existing := func(name string) (*spec.Model, bool) { return pushed, name == "m" }
	dir := tree{"e/model.yaml": calling("m")}.write(t)
	folders, err := modeldir.Load(t.Context(), dir, readers, existing, modeldir.Options{})
	require.NoError(t, err)
	require.Equal(t, []tensor.Info{fp32("y", -1, 3)}, folders[0].Model.Latest().Outputs)

	folders, err = modeldir.Load(t.Context(), tree{"m/model.onnx": dynamicONNX()}.writeTo(t, dir), readers, existing, modeldir.Options{})
	require.NoError(t, err)
	require.Equal(t, []tensor.Info{fp32("y", -1, 4)}, folders[1].Model.Latest().Outputs, "the folder's model replaces the mesh's")
}

func TestEnsembleErrors(t *testing.T) {
	const last = "last: {model: forest, inputs: {x: x}}"
	for yaml, want := range map[string]string{
		calling("forrest"): `4: step "last": unknown model "forrest"; did you mean "forest"?`,
		calling("e"):       `4: step "last": ensemble "e" contains itself: e -> e`,
		ensemble("last:", "  model: forest", "  inputs:", "    X: x"):        `7: step "last": model "forest" version 1 has no input "X"; did you mean "x"?`,
		ensemble("last:", "  model: forest", "  version: 2"):                 `6: step "last": model "forest" has no version 2`,
		ensemble("last: {model: forest, version: 0}"):                        "4: steps.last.version is 0; it must be from 1",
		ensemble("last: {model: forest, input: {x: x}}"):                     `4: unknown key "input" in steps.last; did you mean "inputs"?`,
		ensemble("other: {model: forest, inputs: {x: x}}"):                   `2: output "y": "last.y" comes from unknown step "last"`,
		ensemble("- model: forest"):                                          "3: steps must be a mapping from names to steps",
		ensemble(last, "v: {combine: vote, of: [x], quorum: 0}"):             "5: steps.v.quorum is 0; it must be from 1 to 1",
		ensemble(last, "v: {combine: first, of: [x], wait: 1s}"):             `5: step "v": wait needs a quorum`,
		ensemble(last, "v: {combine: first, of: [x], wait: -1s}"):            "5: steps.v.wait is -1s; it must be from 0s to 1h",
		ensemble(last, "v: {model: forest, timeout: 0s}"):                    "5: steps.v.timeout is 0s; it must be from 1ms to 1h",
		ensemble(last, "v: {model: forest, retries: -1}"):                    `5: step "v": retries is -1; it must be from 0 to 10`,
		ensemble(last, "v: {model: forest, when: ' '}"):                      "5: steps.v.when is empty",
		ensemble(last, "v:", "  model: forest", "  when: max(last.Y) > 1"):   `7: step "v": when: step "last" (model "forest" version 1) has no output "Y"`,
		ensemble(last) + "admit: {max_requests: 0}":                          "5: admit.max_requests is 0; it must be from 1 to",
		ensemble(last) + "admit: {max_bytes: 1KiB}":                          "5: admit.max_bytes is 1024 bytes; it must be from 1MiB to",
		ensemble(last) + "streaming: true":                                   "5: streaming is not declared for an ensemble",
		ensemble(last) + "sequence: true":                                    "5: sequence is not declared for an ensemble",
		ensemble(last) + "batch: true":                                       "5: batch does not apply to an ensemble",
		ensemble(last) + "instances: 2":                                      "5: instances does not apply to an ensemble",
		ensemble(last) + "warmup: request.json":                              "5: warmup does not apply to an ensemble",
		"steps: {" + last + "}":                                              "1: inputs must be declared for an ensemble",
		strings.Replace(ensemble(last), ", from: last.y", "", 1):             `2: outputs[0] ("y") needs its source`,
		strings.Replace(ensemble(last), "from:", "shape: [-1, 9], from:", 1): `2: output "y": the ensemble promises FP32 [-1, 9]`,
	} {
		require.Contains(t, tree{"e/model.yaml": yaml, "forest/model.onnx": dynamicONNX()}.failure(t), "e/model.yaml:"+want)
	}
}

func TestOnlyTheCauseIsReported(t *testing.T) {
	require.Equal(t, `c/model.yaml:1: unknown key "oops"`, strings.Split(
		tree{"a/model.yaml": calling("b"), "b/model.yaml": calling("c"), "c/model.yaml": "oops: 1"}.failure(t), ";")[0])
	require.Equal(t, `b/model.yaml:4: step "last": ensemble "b" contains itself: b -> a -> b`,
		tree{"a/model.yaml": calling("b"), "b/model.yaml": calling("a")}.failure(t))
}
