package modeldir

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	defaultMaxRows = 32
	mostRows       = 1_000_000
)

// setBatch lays the declared `batch` over the runtime's default in b.Batch.
func (b *Builder) setBatch() error {
	declared := b.config.Batch
	switch {
	case declared == nil || b.draft.Unchecked[b.Number] != "":
		return nil
	case !declared.enabled:
		b.Batch = nil
		return nil
	}
	batch := spec.Batch{MaxRows: defaultMaxRows}
	if b.Batch != nil {
		batch = *b.Batch
	}
	batch.Probe, b.Batch = false, &batch
	if b.Typed != nil && len(declared.Pad) > 0 {
		return failf(at("batch", "pad"), "does not apply to a typed model, whose lists keep their lengths; pad them in predict_batch")
	}
	if len(declared.Pad) > 0 {
		batch.Pad = declared.Pad
	}
	if len(declared.Trim) > 0 {
		batch.Trim = declared.Trim
	}
	return cmp.Or(
		setWithin(&batch.MaxRows, declared.MaxRows, at("batch", "max_rows"), 1, mostRows),
		setWithin(&batch.MaxWait, declared.MaxWait, at("batch", "max_wait"), 0, time.Hour),
		b.checkRows("input", b.Inputs),
		b.checkRows("output", b.Outputs),
		b.checkPad(),
		b.checkTrim(),
	)
}

func (b *Builder) checkRows(kind string, infos []tensor.Info) error {
	if len(infos) == 0 {
		return failf(at("batch"), "needs rows to count, but the model has no %s", kind)
	}
	for _, info := range infos {
		if info.HasRows() {
			continue
		}
		fix := "set batch: false"
		if b.Runtime == spec.RuntimeONNX {
			fix = "export the model with a dynamic dimension 0, or " + fix
			if len(info.Shape) > 0 && info.Shape[0] == 1 {
				fix = "set batch: {max_rows: 1} to have it fed row by row, " + fix
			}
		}
		return failf(at("batch"), "needs dimension 0 to be -1 everywhere, but %s %q has shape %v; %s", kind, info.Name, info.Shape, fix)
	}
	return nil
}

func (b *Builder) checkPad() error {
	for _, name := range slices.Sorted(maps.Keys(b.Batch.Pad)) {
		path, value := at("batch", "pad", name), b.Batch.Pad[name]
		info, ok := tensor.FindInfo(b.Inputs, name)
		switch {
		case !ok:
			return failf(path, "is not an input; %s", suggest.Hint(name, tensor.NameList(b.Inputs)))
		case info.Datatype == tensor.Bytes:
			return failf(path, "is BYTES; only numeric inputs can be padded")
		case len(info.Shape) < 2 || info.Shape[1] != -1:
			return failf(path, "needs dimension 1 to be -1, but the input has shape %v", info.Shape)
		case !holds(info.Datatype, value):
			return failf(path, "is %v, which %v cannot hold", value, info.Datatype)
		}
	}
	return nil
}

func (b *Builder) checkTrim() error {
	for _, name := range slices.Sorted(maps.Keys(b.Batch.Trim)) {
		path := at("batch", "trim", name)
		info, ok := tensor.FindInfo(b.Outputs, name)
		switch {
		case len(b.Batch.Pad) == 0:
			return failf(at("batch", "trim"), "says how to remove padding, but batch.pad names no input")
		case !ok:
			return failf(path, "is not an output; %s", suggest.Hint(name, tensor.NameList(b.Outputs)))
		}
		for _, axis := range b.Batch.Trim[name] {
			if axis < 1 || axis >= tensor.MaxRank || !info.AnyRank && (axis >= len(info.Shape) || info.Shape[axis] != -1) {
				return failf(path, "lists dimension %d, but needs dimensions after 0 that are -1, and the output has shape %v", axis, info.Shape)
			}
		}
	}
	return nil
}

// holds reports whether an element of a numeric datatype can have the value.
func holds(datatype tensor.Datatype, value float64) bool {
	if datatype.IsFloat() {
		return !math.IsInf(tensor.FromFloat64s("", datatype, tensor.Shape{1}, []float64{value}).Float64s()[0], 0)
	}
	least, limit := 0.0, math.Ldexp(1, 8*datatype.Size())
	switch datatype {
	case tensor.Bool:
		limit = 2
	case tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64:
		least, limit = -limit/2, limit/2
	}
	return value == math.Trunc(value) && value >= least && value < limit
}
