package runtimes_test

import (
	"context"
	"encoding/json"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

// dot is a whole runtime, written with only what is exported. Its model is a file
// NAME.dot with a JSON list of weights, and its own key of model.yaml is `bias`.
type dot struct{}

func (dot) Traits() modeldir.Traits {
	return modeldir.Traits{Name: "dot", Services: []spec.Service{spec.ServiceModel}, Extensions: []string{".dot"}, Keys: []string{"bias"}}
}

func (dot) Recognize(b *modeldir.Builder) modeldir.Clue {
	for _, name := range b.Dir.Names() {
		if strings.HasSuffix(name, ".dot") {
			return modeldir.Clue{Evidence: name, Strength: modeldir.Fallback}
		}
	}
	return modeldir.Clue{}
}

func (d dot) Describe(_ context.Context, b *modeldir.Builder) error {
	b.Entry = d.Recognize(b).Evidence
	weights, err := readWeights(b.Dir, b.Entry)
	if err != nil {
		return err
	}
	b.Inputs = []tensor.Info{{Name: "x", Datatype: tensor.FP64, Shape: tensor.Shape{-1, len(weights)}}}
	b.Outputs = []tensor.Info{{Name: "y", Datatype: tensor.FP64, Shape: tensor.Shape{-1}}}
	b.Batch = &spec.Batch{MaxRows: 8}
	var bias float64
	if err := b.Decode("bias", &bias); err != nil {
		return err
	}
	b.With, err = json.Marshal(bias)
	return err
}

func (dot) Prepare(context.Context, load.Request) error { return nil }

func (dot) Load(_ context.Context, r load.Request) ([]infer.Runner, error) {
	weights, err := readWeights(os.DirFS(r.Dir), r.Version.Entry)
	if err != nil {
		return nil, err
	}
	return r.Each(func(load.Device) (infer.Runner, error) {
		runner := &dotRunner{weights: weights}
		return runner, json.Unmarshal(r.Version.With, &runner.bias)
	})
}

func readWeights(dir fs.FS, name string) (weights []float64, err error) {
	text, err := fs.ReadFile(dir, name)
	if err == nil {
		err = json.Unmarshal(text, &weights)
	}
	return weights, err
}

type dotRunner struct {
	weights []float64
	bias    float64
}

func (r *dotRunner) Run(_ context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	y := slices.Repeat([]float64{r.bias}, batch.Inputs[0].Rows())
	for i, x := range batch.Inputs[0].Float64s() {
		y[i/len(r.weights)] += x * r.weights[i%len(r.weights)]
	}
	return []tensor.Tensor{tensor.New("y", tensor.Shape{len(y)}, y)}, nil
}

func (*dotRunner) Close() error { return nil }

// withDot is the one line that adds the runtime.
var withDot = append(runtimes.All(), dot{})

func writeFiles(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func TestAnAddedRuntimeReadsLoadsAndRunsAFolder(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"bare/w.dot":   "[1, 10]",
		"biased/w.dot": "[1, 10]", "biased/model.yaml": "bias: 0.5\ninstances: 2\nbatch: {max_rows: 4}",
		"chain/model.yaml": "inputs: [{name: x, datatype: FP64, shape: [-1, 2]}]\nsteps: {s: {model: bare, inputs: {x: x}}}\noutputs: [{name: y, from: s.y}]",
	})
	folders, err := modeldir.Load(t.Context(), dir, withDot.Readers(), nil, modeldir.Options{})
	require.NoError(t, err)
	require.Len(t, folders, 3)
	require.Equal(t, folders[0].Model.Latest().Outputs, folders[2].Model.Latest().Outputs, "an ensemble can call it")

	for i, want := range []struct {
		instances, maxRows int
		y                  []float64
	}{{1, 8, []float64{21, 43}}, {2, 4, []float64{21.5, 43.5}}} {
		stored, err := json.Marshal(folders[i].Model.Latest())
		require.NoError(t, err)
		var v spec.Version
		require.NoError(t, json.Unmarshal(stored, &v))
		require.Equal(t, want.maxRows, v.Batch.MaxRows)
		request := load.Request{Version: &v, Dir: filepath.Join(dir, v.Model), Log: slog.New(slog.DiscardHandler)}
		runners, err := withDot.Load(t.Context(), request)
		require.NoError(t, err)
		require.Len(t, runners, want.instances)
		outputs, err := runners[0].Run(t.Context(), infer.Batch{Inputs: []tensor.Tensor{tensor.New("x", tensor.Shape{2, 2}, []float64{1, 2, 3, 4})}})
		require.NoError(t, err)
		require.Equal(t, want.y, outputs[0].Float64s())

		_, err = runtimes.All().Load(t.Context(), request)
		require.ErrorContains(t, err, `has runtime "dot", which this jetinfer cannot host`)
	}
}

const pythonSignature = "inputs: [{name: x, datatype: FP32, shape: [1]}]\noutputs: [{name: y, datatype: FP32, shape: [1]}]\n"

func TestAFallbackClueYieldsToOthers(t *testing.T) {
	dir := writeFiles(t, map[string]string{"m/w.dot": "[1]", "m/model.py": "", "m/model.yaml": pythonSignature})
	folders, err := modeldir.Load(t.Context(), dir, withDot.Readers(), nil, modeldir.Options{})
	require.NoError(t, err)
	require.Equal(t, spec.RuntimePython, folders[0].Model.Latest().Runtime)
}

func TestAnAddedRuntimeGetsTheChecksOfModelYAML(t *testing.T) {
	for yaml, want := range map[string]string{
		"bias: much":               "model.yaml:1: bias must be a finite number",
		"bais: 1":                  `model.yaml:1: unknown key "bais"; did you mean "bias"?`,
		"runtime: dots":            `did you mean "dot"?`,
		"runtime: python\nbias: 1": "model.yaml:2: bias belongs to runtime dot, but the runtime is python",
		"streaming: true":          "streaming belongs to runtime python or triton_python, but the runtime is dot",
		"service: preprocess":      "for runtime dot it must be model",
	} {
		dir := writeFiles(t, map[string]string{"m/w.dot": "[1]", "m/model.yaml": yaml})
		_, err := modeldir.Load(t.Context(), dir, withDot.Readers(), nil, modeldir.Options{})
		require.ErrorContains(t, err, want)
	}
}
