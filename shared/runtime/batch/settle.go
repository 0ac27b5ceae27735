package batch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// errCannotCut only makes a batch be halved: a job that runs alone has no padding to cut.
var errCannotCut = errors.New("an output does not have the padded length where it should")

// settle ends or defers every member of one batch, halving it until each failure belongs
// to one job. It returns an error only if the instance is unavailable.
func (h *Handler) settle(members []member) error {
	members = dropUnwanted(members)
	if len(members) == 0 {
		return nil
	}
	if len(members) > 1 && (totalRows(members) > h.limit.rows || h.outgrows(members)) {
		// The limit may have fallen since this batch was formed.
		return h.settleHalves(members)
	}
	err := h.answer(members, h.allowance(members))
	if errors.Is(err, errOverran) {
		return h.breakUp(members)
	}
	return h.blame(members, err)
}

// answer answers all of the members, or none and returns why. Unless allowed is 0, no run may take longer.
func (h *Handler) answer(members []member, allowed time.Duration) error {
	h.watch.allowed, h.watch.lane = allowed, members[0].Lane
	h.running = h.running[:0]
	for _, m := range members {
		h.running = append(h.running, m.Job)
	}
	defer clear(h.running)
	if len(members) == 1 {
		return h.answerAlone(members[0])
	}
	if h.version.TakesLists() {
		return h.answerListed(members)
	}
	return h.answerMerged(members)
}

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
		cuts, ok = h.rule.padding.cuts(outputs, longest.length)
		if !ok {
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
	if shortest.length == longest.length && tensor.DataSize(shortest.Inputs) >= minPiece && infer.Gathers(h.runner) {
		return h.compute(ctx, inPieces(members), totalRows(members))
	}
	inputs := make([]tensor.Tensor, len(shortest.Inputs))
	defer func() { clear(h.parts) }()
	for i, input := range shortest.Inputs {
		h.parts = h.parts[:0]
		for _, m := range members {
			h.parts = append(h.parts, m.Inputs[i])
		}
		var err error
		if shortest.length != longest.length && h.rule.padding.pads(input) {
			inputs[i] = h.rule.padding.join(h.parts)
		} else {
			inputs[i], err = tensor.JoinRows(h.parts)
		}
		if err != nil {
			return nil, err
		}
	}
	batch := infer.Batch{Inputs: inputs, Parameters: shortest.parameters, Timeout: shortest.RunTimeout}
	return h.compute(ctx, batch, inputs[0].Rows())
}

// minPiece is the size from which a request is not copied into its batch, if the runner can do without.
const minPiece = 16 << 10

// inPieces is the batch of members whose rows stack, for an infer.Gatherer.
func inPieces(members []member) infer.Batch {
	first, rows := members[0], totalRows(members)
	batch := infer.Batch{Parameters: first.parameters, Timeout: first.RunTimeout}
	for i, input := range first.Inputs {
		pieces := make([][]byte, len(members))
		for k, m := range members {
			pieces[k] = m.Inputs[i].Data
		}
		input.Shape, input.Data = input.Shape.WithRows(rows), nil
		batch.Inputs, batch.Pieces = append(batch.Inputs, input), append(batch.Pieces, pieces)
	}
	return batch
}

// blame ends the members of a run that gave err, if that is not nil. Its own error is as for settle.
func (h *Handler) blame(members []member, err error) error {
	switch {
	case err == nil:
		return nil
	case infer.HasCode(err, infer.Unavailable):
		failAll(dropUnwanted(members), err)
		return err
	case slices.ContainsFunc(members, func(m member) bool { return m.Context.Err() != nil }):
		// The run was interrupted, so its failure says nothing about the others.
		return h.settle(members)
	case len(members) == 1:
		members[0].Fail(err)
		return nil
	}
	return h.settleHalves(members)
}

func (h *Handler) settleHalves(members []member) error {
	half := len(members) / 2
	if err := h.settle(members[:half]); err != nil {
		failAll(dropUnwanted(members[half:]), err)
		return err
	}
	return h.settle(members[half:])
}

func totalRows(members []member) (rows int) {
	for _, m := range members {
		rows += m.rows
	}
	return rows
}

func failAll(members []member, err error) {
	for _, m := range members {
		m.Fail(err)
	}
}

// dropUnwanted fails the members that nobody waits for, and returns the others in place.
func dropUnwanted(members []member) []member {
	now := time.Now()
	wanted := members[:0]
	for _, m := range members {
		if err := m.unwanted(now); err != nil {
			m.Fail(err)
		} else {
			wanted = append(wanted, m)
		}
	}
	return wanted
}

func (m member) unwanted(now time.Time) error {
	if m.Context.Err() != nil {
		return context.Cause(m.Context)
	}
	if m.Wanted != nil && m.Wanted.Err() != nil {
		return context.Cause(m.Wanted)
	}
	if m.Expired(now) {
		return infer.ErrDeadlinePassed
	}
	return nil
}

func (m member) wants(output string) bool {
	return len(m.Outputs) == 0 || slices.Contains(m.Outputs, output)
}

// keepWanted removes, in place, the outputs that the job did not ask for.
func (m member) keepWanted(outputs []tensor.Tensor) []tensor.Tensor {
	return slices.DeleteFunc(outputs, func(t tensor.Tensor) bool { return !m.wants(t.Name) })
}

// runContext ends when the context of any member does. It costs nothing when
// they all have the same, as most live jobs do.
func runContext(members []member) (ctx context.Context, release func()) {
	first := members[0].Context
	differs := func(m member) bool { return m.Context.Done() != first.Done() }
	if !slices.ContainsFunc(members, differs) {
		return first, func() {}
	}
	ctx, cancel := context.WithCancelCause(first)
	var stops []func() bool
	for _, m := range members {
		if other := m.Context; differs(m) {
			stops = append(stops, context.AfterFunc(other, func() { cancel(context.Cause(other)) }))
		}
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

// compute runs the model once and checks its outputs, whose slice is the
// caller's to change. Unless rows is uncounted, each output must have that many.
func (h *Handler) compute(ctx context.Context, batch infer.Batch, rows int) ([]tensor.Tensor, error) {
	outputs, err := h.runGuarded(ctx, batch)
	h.limit.record(rows, err)
	if outOfMemory(err) || errors.Is(err, errOverran) {
		return nil, err
	} else if err != nil {
		return nil, infer.Classify(err, infer.ModelFailed)
	}
	outputs, err = h.version.CheckOutputs(outputs)
	if err != nil || rows == uncounted || h.version.TakesLists() {
		return outputs, err
	}
	for _, output := range outputs {
		if len(output.Shape) == 0 || output.Rows() != rows {
			return nil, infer.Errorf(infer.ModelFailed,
				"model %q was given %d rows, but its output %q has shape %v; return one row for each input row, or set `batch: false`",
				h.version.Model, rows, output.Name, output.Shape)
		}
	}
	return outputs, nil
}

func (h *Handler) runGuarded(ctx context.Context, batch infer.Batch) (outputs []tensor.Tensor, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = infer.Errorf(infer.ModelFailed, "model %q panicked: %v", h.version.Model, cause)
		}
	}()
	rows := 1
	if counted := batchRows(batch); h.rule.maxRows > 0 && counted != uncounted {
		rows = counted
	}
	batch.Jobs = h.running
	outputs, err = h.runWithin(ctx, batch)
	if err == nil && h.rule.maxRows > 0 && rows > 0 {
		h.History.record(h.watch.lane, rows, time.Since(h.watch.began))
	}
	if h.OnRun != nil {
		h.OnRun(rows, time.Since(h.watch.began))
	}
	return outputs, err
}
