package batch

import (
	"context"
	"errors"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// errCannotCut only makes a batch be halved: a job that runs alone has no padding to cut.
var errCannotCut = errors.New("an output does not have the padded length where it should")

// answerMerged runs members, which are sorted by length, as one batch. It answers
// all of them, or none and returns why.
func (h *Handler) answerMerged(members []member) error {
	ctx, release := runContext(members)
	defer release()
	shortest, longest := members[0], members[len(members)-1]
	outputs, err := h.computeMerged(ctx, members)
	if err != nil {
		return err
	}
	var cuts []axisSet
	if shortest.length != longest.length {
		var ok bool
		if cuts, ok = h.padding.cuts(outputs, longest.length); !ok {
			return errCannotCut
		}
	}

	readers := newRowReaders(outputs)
	free := make([]tensor.Tensor, len(members)*len(outputs))
	for _, m := range members {
		count := 0
		for i := range readers {
			own := readers[i].next(m.rows)
			if !m.wants(own.Name) {
				continue
			}
			if m.length != longest.length {
				own = cut(own, cuts[i], m.length)
			}
			free[count] = own
			count++
		}
		m.Succeed(free[:count:count])
		free = free[count:]
	}
	return nil
}

func (h *Handler) computeMerged(ctx context.Context, members []member) ([]tensor.Tensor, error) {
	shortest, longest := members[0], members[len(members)-1]
	inputs := make([]tensor.Tensor, len(shortest.Inputs))
	defer func() { clear(h.parts) }()
	for i, input := range shortest.Inputs {
		h.parts = h.parts[:0]
		for _, m := range members {
			h.parts = append(h.parts, m.Inputs[i])
		}
		var err error
		if shortest.length != longest.length && h.padding.pads(input) {
			inputs[i] = h.padding.join(h.parts)
		} else if inputs[i], err = tensor.JoinRows(h.parts); err != nil {
			return nil, err
		}
	}
	batch := infer.Batch{Inputs: inputs, Parameters: shortest.parameters, Timeout: shortest.RunTimeout}
	return h.compute(ctx, batch, inputs[0].Rows())
}
