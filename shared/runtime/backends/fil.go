package backends

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// FIL is the load.Runtime of XGBoost and LightGBM files in a Triton repository. They run on the CPU, in their own libraries.
type FIL struct{}

const (
	filInput, filOutput, filContributions = "input__0", "output__0", "treeshap_output"
	// oldXGBoost is the model_type of XGBoost's binary format, and the default.
	oldXGBoost, lightGBM, treelite = "xgboost", "lightgbm", "treelite_checkpoint"
)

// filFiles has the file of each model_type.
var filFiles = map[string]string{
	oldXGBoost: "xgboost.model", "xgboost_json": "xgboost.json", "xgboost_ubj": "xgboost.ubj", lightGBM: "model.txt", treelite: "checkpoint.tl",
}

type filSettings struct {
	Type          string  `json:"type"`
	Classifier    bool    `json:"classifier"`
	Probabilities bool    `json:"probabilities"`
	Threshold     float64 `json:"threshold"`
	Threads       int     `json:"threads"`
}

// Traits implements load.Runtime.
func (FIL) Traits() modeldir.Traits {
	return traits("triton_fil", modeldir.TritonBackend{Name: "fil", Files: slices.Sorted(maps.Values(filFiles)), ChoosesDevice: true})
}

// Recognize finds nothing, since only a config.pbtxt chooses this runtime.
func (FIL) Recognize(*modeldir.Builder) modeldir.Clue { return modeldir.Clue{} }

// Describe implements load.Runtime.
func (FIL) Describe(_ context.Context, b *modeldir.Builder) error {
	var s filSettings
	if err := describe(b, func(p *parameters) any { s = readFIL(p); return s }); err != nil {
		return err
	}
	if s.Type == treelite {
		return errors.New("a Treelite checkpoint is not supported; serve the scikit-learn, XGBoost or LightGBM file that it was made from")
	}
	if b.TritonConfig.Filename == "" {
		b.Entry = filFiles[s.Type]
	}
	if !b.Dir.Has(b.Entry) {
		return fmt.Errorf("config.pbtxt: the parameter model_type is %s, but there is no %s; name the file's type there", s.Type, b.Entry)
	}
	b.Triton.Merges = true // A forest's rows never affect each other.
	return checkFILTensors(spec.Inside(b.Inputs, b.Reshapes.Inputs), spec.Inside(b.Outputs, b.Reshapes.Outputs))
}

func readFIL(p *parameters) filSettings {
	// The first is the earlier name of the second, and wins over it.
	const oldKey, key = "output_class", "is_classifier"
	if cmp.Or(p.left[oldKey], p.left[key]) == "" {
		p.err = fmt.Errorf("config.pbtxt: the fil backend needs the parameter %s or %s, as true or false", key, oldKey)
	}
	return filSettings{
		Type: parameter(p, "model_type", "xgboost, xgboost_json, xgboost_ubj or lightgbm", oldXGBoost, func(text string) (string, error) {
			if filFiles[text] == "" {
				return "", strconv.ErrSyntax
			}
			return text, nil
		}),
		Classifier: p.flag(oldKey, p.flag(key, false)), Probabilities: p.flag("predict_proba", false), Threads: p.threads("cpu_nthread"),
		Threshold: parameter(p, "threshold", "a number", 0.5, func(text string) (float64, error) {
			value, err := strconv.ParseFloat(text, 32)
			if math.IsNaN(value) || math.IsInf(value, 0) {
				return 0, strconv.ErrRange
			}
			return value, err
		}),
	}
}

func checkFILTensors(inputs, outputs []tensor.Info) error {
	if input := inputs[0]; len(inputs) > 1 || input.Name != filInput || input.Optional || input.Datatype != tensor.FP32 || len(input.Shape) != 2 {
		return fmt.Errorf("config.pbtxt: the fil backend takes one input, %s, of TYPE_FP32, with a row of features for each sample", filInput)
	}
	for _, output := range outputs {
		if output.Name != filOutput && output.Name != filContributions || output.Datatype != tensor.FP32 || len(output.Shape) == 0 {
			return fmt.Errorf("config.pbtxt: output %q is not one of the fil backend's, which are %s and %s, of TYPE_FP32", output.Name, filOutput, filContributions)
		}
	}
	return nil
}

// filPackages prefers XGBoost's build without CUDA, which is hundreds of megabytes smaller.
func filPackages(kind string) []string {
	version := ">=3.1"
	switch kind {
	case lightGBM:
		return []string{"lightgbm>=4"}
	case oldXGBoost:
		version = ">=3,<3.1" // The last to read that format.
	}
	return []string{
		"xgboost-cpu" + version + `; sys_platform == "linux" and platform_machine == "x86_64"`,
		"xgboost" + version + `; sys_platform != "linux" or platform_machine != "x86_64"`,
	}
}

// Prepare has nothing to do, since these models use no GPU.
func (FIL) Prepare(context.Context, load.Request) error { return nil }

// Load starts a Python process for each instance.
func (FIL) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	var s filSettings
	if err := json.Unmarshal(r.Version.With, &s); err != nil {
		return nil, fmt.Errorf("reading the settings of %v: %w", r.Version, err)
	}
	class, err := shipped(r, "forest", pyenv.Requirements{Defaults: filPackages(s.Type)})
	if err != nil {
		return nil, err
	}
	return class.Load(ctx, r)
}
