package batch

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// Try returns an error for an ONNX model, loaded from dir, that is certain to fail every request. merge is what Decide gave.
//
// That a made-up input fails proves nothing in general, since a valid one may look quite different. It does where
// the signature leaves no size open, and the graph shows that values make no difference.
func Try(ctx context.Context, v *spec.Version, dir string, merge *spec.Batch, runner infer.Runner, log *slog.Logger) error {
	probed := merge != nil && merge.Probe
	if v.Runtime != spec.RuntimeONNX || v.Warmup != "" || probed {
		return nil
	}
	inputs, openRows, ok := plainInputs(v.Inputs)
	if !ok || !ignoresValues(filepath.Join(dir, filepath.FromSlash(v.Entry)), tensor.NameList(v.Inputs)) {
		return nil
	}
	_, err := New(v, nil, runner, log).probeRun(ctx, inputs)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil:
	case openRows && merge == nil || outOfMemory(err) || !infer.HasCode(err, infer.ModelFailed) && !infer.HasCode(err, infer.InvalidInput):
		log.Warn("the model failed on a made-up input, and may fail on all; name a real request as `warmup` in model.yaml to find out at load",
			"input", describe(inputs), "error", err)
	default:
		return fmt.Errorf("every request would fail, since %s did and other values would make no difference: %w", describe(inputs), err)
	}
	return nil
}

// plainInputs makes up a request of one row, for a signature of required floats in which only dimension 0 may be open.
func plainInputs(infos []tensor.Info) (inputs []tensor.Tensor, openRows, ok bool) {
	elements := 0
	for _, info := range infos {
		shape := info.Shape
		if info.HasRows() {
			shape, openRows = shape.WithRows(1), true
		}
		if info.AnyRank || info.Optional || !info.Datatype.IsFloat() || shape.Validate() != nil {
			return nil, false, false
		}
		elements += shape.Elements()
		if elements > maxProbeElements {
			return nil, false, false
		}
		inputs = append(inputs, tensor.FromFloat64s(info.Name, info.Datatype, shape, slices.Repeat([]float64{0.5}, shape.Elements())))
	}
	return inputs, openRows, true
}

func ignoresValues(path string, inputs []string) (ignores bool) {
	err := onnxfile.Inspect(path, func(file onnxfile.File) error {
		ignores = file.Graph().IgnoresValues(inputs)
		return nil
	})
	return ignores && err == nil
}
