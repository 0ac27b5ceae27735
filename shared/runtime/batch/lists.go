package batch

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// answerListed is answerMerged for a version that takes lists. The model may fail some of the members and answer the others.
func (h *Handler) answerListed(members []member) error {
	ctx, release := runContext(members)
	defer release()
	items := make([]infer.Item, len(members))
	for i, m := range members {
		items[i] = infer.Item{Inputs: m.Inputs, Parameters: m.parameters}
	}
	if _, err := h.compute(ctx, infer.Batch{Items: items, Timeout: members[0].RunTimeout}, totalRows(members)); err != nil {
		return err
	}
	for i, m := range members {
		outputs, err := items[i].Outputs, items[i].Err
		if err == nil {
			outputs, err = h.version.CheckOutputs(outputs)
		}
		if err != nil {
			m.Fail(err)
		} else {
			m.Succeed(m.keepWanted(outputs))
		}
	}
	return nil
}

// listsWith is alike for a version that takes lists. Each request keeps its own parameters. The shapes must agree all
// the same, unless the model has said otherwise, since it may join the rows itself.
func (r *Rule) listsWith(a, b member) bool {
	return slices.EqualFunc(a.Inputs, b.Inputs, func(x, y tensor.Tensor) bool {
		return x.Name == y.Name && (x.Stacks(y) || slices.Contains(r.version.Triton.Ragged, x.Name))
	})
}

// batchRows is countRows for a run.
func batchRows(batch infer.Batch) int {
	if batch.Items == nil {
		return countRows(batch.Inputs)
	}
	rows := 0
	for _, item := range batch.Items {
		rows += countRows(item.Inputs)
	}
	return rows
}
