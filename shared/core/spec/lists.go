package spec

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// RuntimeTritonPython is Triton's Python backend.
const RuntimeTritonPython Runtime = "triton_python"

// TakesLists reports whether a run gets its requests side by side, as infer.Batch.Items. Their rows are then neither joined
// nor split, so Batch only says which may share a run, and nothing rests on the shapes of the outputs.
func (v *Version) TakesLists() bool { return v.Runtime == RuntimeTritonPython }

// ListRows is the most rows that one request of a version with lists may have, or 0 if dimension 0 is no rows.
func (v *Version) ListRows() int {
	if v.Batch != nil {
		return v.Batch.MaxRows
	}
	if v.Triton != nil {
		return v.Triton.MaxBatchSize
	}
	return 0
}

// checkListed refuses a request with more rows than the model was promised.
func (v *Version) checkListed(inputs []tensor.Tensor) error {
	for _, input := range inputs {
		if limit := v.ListRows(); input.Rows() > limit {
			return infer.Errorf(infer.InvalidInput, "model %q takes at most %d rows in a request, but %q has %d", v.Model, limit, input.Name, input.Rows())
		}
	}
	return nil
}

// declaredOnly drops the outputs that the signature lacks, and repeated ones. Like Triton, it asks no more of them:
// many models leave some out, or give other shapes than their config does, and their clients expect just that.
func declaredOnly(infos []tensor.Info, outputs []tensor.Tensor) []tensor.Tensor {
	kept := make([]tensor.Tensor, 0, len(outputs))
	for _, t := range outputs {
		_, declared := tensor.FindInfo(infos, t.Name)
		if declared && !slices.ContainsFunc(kept, func(other tensor.Tensor) bool { return other.Name == t.Name }) {
			kept = append(kept, t)
		}
	}
	return kept
}
