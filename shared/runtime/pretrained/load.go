package pretrained

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"runtime"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

//go:embed classes/jetinfer_pretrained/*.py
var classes embed.FS

// requirements are the same for all kinds, so that a host's models share one environment for each of the two engines.
// A folder's own requirements.txt may name other versions.
func requirements(r load.Request, s settings, gpu bool) pyenv.Requirements {
	packages := []string{"transformers==5.27.1", "pillow==13.0.0", "sentencepiece>=0.2,<0.3", "protobuf>=5"}
	switch {
	case !isONNX(s.Weights):
		packages = append(packages, "torch==2.16.0", "torchvision==0.29.2", "timm==1.0.32", "av==18.1.1")
	case gpu:
		packages = append(packages, "onnxruntime-gpu[cuda,cudnn]==1.31.1")
	default:
		packages = append(packages, "onnxruntime==1.31.1")
	}
	return pyenv.Requirements{Dir: r.Dir, Python: r.Version.Python, Defaults: packages, CPUTorch: !gpu && !isONNX(s.Weights)}
}

func readSettings(r load.Request) (s settings, err error) {
	if err := json.Unmarshal(r.Version.With, &s); err != nil {
		return s, fmt.Errorf("reading the settings of %v: %w", r.Version, err)
	}
	if s.class().class == "" {
		return s, fmt.Errorf("%v is of kind %q, which this jetinfer does not know; upgrade it", r.Version, s.Kind)
	}
	return s, nil
}

// Prepare builds the environment for a GPU. That for the CPU has other packages, and may succeed where this fails.
func (Runtime) Prepare(ctx context.Context, r load.Request) error {
	s, err := readSettings(r)
	if err != nil {
		return err
	}
	if _, err := pyenv.Interpreter(ctx, requirements(r, s, true), r.Log); err != nil {
		return &load.GPUError{Err: err}
	}
	return nil
}

// Load starts a Python process for each instance.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	s, err := readSettings(r)
	if err != nil {
		return nil, err
	}
	own, err := infer.NewParameters(map[string]any{"settings": s, "threads": max(1, runtime.GOMAXPROCS(0)/r.Instances())})
	if err != nil {
		return nil, err
	}
	class := python.Shipped{
		Module: "jetinfer_pretrained." + s.class().module, Class: s.class().class, Requirements: requirements(r, s, r.Device.UUID != ""),
	}
	class.Files, _ = fs.Sub(classes, "classes") // The name is valid.
	class.Parameters, err = r.Version.Parameters.Overlay(own)
	if err != nil {
		return nil, err
	}
	return class.Load(ctx, r)
}
