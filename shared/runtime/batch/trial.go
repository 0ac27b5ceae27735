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

// These bound the runs of a trial, and their inputs together.
const maxTrialRows, maxTrialElements = 1024, 1 << 27

// Try returns an error for an ONNX model, loaded from dir, that is certain to fail every request. merge is what Decide gave.
//
// That a made-up input fails proves nothing in general, since a valid one may look quite different. It does where
// the signature leaves no size open but rows that can all be tried, and the graph shows that values make no difference.
func Try(ctx context.Context, v *spec.Version, dir string, merge *spec.Batch, runner infer.Runner, log *slog.Logger) error {
	probed := merge != nil && merge.Probe
	if v.Runtime != spec.RuntimeONNX || v.Warmup != "" || probed || v.Sequence != nil {
		return nil
	}
	inputs, elements, ok := plainInputs(v.Inputs, 1)
	if !ok || !ignoresValues(filepath.Join(dir, filepath.FromSlash(v.Entry)), tensor.NameList(v.Inputs)) {
		return nil
	}
	h := New(v, nil, runner, log)
	_, err := h.probeRun(ctx, inputs)
	certain := refused(err)
	if certain && slices.ContainsFunc(v.Inputs, func(info tensor.Info) bool { return info.HasRows() }) {
		certain = merge != nil && h.refusesMoreRows(ctx, merge.MaxRows, elements)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case certain:
		return fmt.Errorf("every request would fail, since %s did and other values would make no difference: %w", describe(inputs), err)
	case err != nil:
		log.Warn("the model failed on a made-up input, and may fail on all; name a real request as `warmup` in model.yaml to find out at load",
			"input", describe(inputs), "error", err)
	}
	return nil
}

// refused reports whether a run failed in a way that it would again.
func refused(err error) bool {
	return (infer.HasCode(err, infer.ModelFailed) || infer.HasCode(err, infer.InvalidInput)) && !outOfMemory(err)
}

// refusesMoreRows reports whether every number of rows from 2 to most fails too. A graph that squeezes its rows away
// fails only on one, and one that was traced may work only on its own number. It answers no if there is too much to try.
func (h *Handler) refusesMoreRows(ctx context.Context, most, rowElements int) bool {
	if most > maxTrialRows || most*(most+1)/2*rowElements > maxTrialElements {
		return false
	}
	for rows := 2; rows <= most; rows++ {
		inputs, _, ok := plainInputs(h.version.Inputs, rows)
		if !ok || ctx.Err() != nil {
			return false
		}
		if _, err := h.probeRun(ctx, inputs); !refused(err) {
			return false
		}
	}
	return true
}

// plainInputs makes up a request, for a signature of required floats in which only dimension 0 may be open.
func plainInputs(infos []tensor.Info, rows int) (inputs []tensor.Tensor, elements int, ok bool) {
	for _, info := range infos {
		shape := info.Shape
		if info.HasRows() {
			shape = shape.WithRows(rows)
		}
		if info.AnyRank || info.Optional || !info.Datatype.IsFloat() || shape.Validate() != nil {
			return nil, 0, false
		}
		elements += shape.Elements()
		if elements > maxProbeElements {
			return nil, 0, false
		}
		inputs = append(inputs, tensor.FromFloat64s(info.Name, info.Datatype, shape, slices.Repeat([]float64{0.5}, shape.Elements())))
	}
	return inputs, elements, true
}

func ignoresValues(path string, inputs []string) (ignores bool) {
	err := onnxfile.Inspect(path, func(file onnxfile.File) error {
		ignores = file.Graph().IgnoresValues(inputs)
		return nil
	})
	return ignores && err == nil
}
