package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// result is the answer to one row.
type result struct {
	text, finishReason string
	usage              infer.Usage
	// answer is nil unless the row passes through.
	answer []byte
}

// Run makes a request of each row.
func (i *instance) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	if slices.ContainsFunc(batch.Inputs, isTritonInput) {
		return i.runTriton(ctx, batch)
	}
	ctx, release := infer.WhileWanted(ctx, batch.Jobs)
	defer release()
	rows, err := newRows(batch)
	if err != nil {
		return nil, err
	}
	if batch.Yield != nil {
		return nil, i.stream(ctx, rows, batch)
	}
	job := &infer.Job{}
	if len(batch.Jobs) > 0 {
		job = batch.Jobs[0]
	}
	if job.Lane == infer.Tasks && batch.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, batch.Timeout, infer.Errorf(infer.ModelHung, "%v did not answer within its tasks.timeout of %v", i.version, batch.Timeout))
		defer cancel()
	}
	results, err := i.answerAll(ctx, rows, batch)
	switch {
	case infer.HasCode(err, infer.ModelCrashed) && job.Returnable:
		return nil, infer.Errorf(infer.Unavailable, "%v", err) // Another replica may be free long before this one has restarted.
	case err != nil:
		return nil, err
	case len(results) == 0:
		return tensor.Empty(i.version.Outputs[:len(i.version.Outputs)-1]), nil
	}
	return outputsOf(results), nil
}

// answerAll has as many rows in the engine as there are places. The first error stops them all.
func (i *instance) answerAll(ctx context.Context, rows *rows, batch infer.Batch) ([]result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var mu sync.Mutex // guards results, and orders the reports of progress
	results := make([]result, rows.count)
	var next atomic.Int64
	var done, size int
	work := func() {
		for row := int(next.Add(1)) - 1; row < rows.count && ctx.Err() == nil; row = int(next.Add(1)) - 1 {
			r, err := i.answer(ctx, rows, row, batch)
			if err != nil && rows.count > 1 {
				err = fmt.Errorf("row %d: %w", row, err)
			}
			mu.Lock()
			results[row], done, size = r, done+1, size+len(r.text)+len(r.answer)
			if size > 2*openai.MaxEngineAnswer {
				err = cmp.Or[error](err, openai.ErrAnswerTooLarge)
			}
			if err != nil {
				cancel(err)
			} else if batch.Progress != nil && done < rows.count {
				batch.Progress(float64(done) / float64(rows.count))
			}
			mu.Unlock()
		}
	}
	var workers sync.WaitGroup
	for range min(rows.count, cap(i.places)) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	return results, context.Cause(ctx)
}

func (i *instance) answer(ctx context.Context, rows *rows, row int, batch infer.Batch) (result, error) {
	r, err := rows.request(row, &i.settings)
	if err != nil {
		return result{}, err
	}
	var text strings.Builder
	gatherer := openai.NewGatherer(r.route)
	whole, err := i.exchange(ctx, r, i.patience(batch), func(data []byte, event openai.EngineEvent) error {
		text.WriteString(event.Text)
		switch {
		case text.Len() > openai.MaxEngineAnswer:
			return openai.ErrAnswerTooLarge
		case r.passes:
			return gatherer.Add(data)
		}
		return nil
	})
	whole.text = text.String()
	if err == nil && r.passes {
		whole.answer, err = gatherer.Answer()
	}
	return whole, err
}

// patience is how long the engine may send nothing. A warm-up has no limit.
func (i *instance) patience(batch infer.Batch) time.Duration {
	if batch.Timeout == 0 {
		return 0
	}
	return i.version.Timeout
}

// stream yields each event of a request that passes through, and otherwise each piece of text. The last response has the counts.
func (i *instance) stream(ctx context.Context, rows *rows, batch infer.Batch) error {
	if rows.count != 1 {
		return infer.Errorf(infer.InvalidInput, "a stream answers one call, but the request has %d; send one object", rows.count)
	}
	r, err := rows.request(0, &i.settings)
	if err != nil {
		return err
	}
	// last is an event that may be the stream's last. It waits for the next, so that the counts need no response of their own.
	var last *result
	whole, err := i.exchange(ctx, r, i.patience(batch), func(data []byte, event openai.EngineEvent) error {
		if !r.passes {
			if event.Text == "" {
				return nil
			}
			return batch.Yield(result{text: event.Text}.response())
		}
		if last != nil {
			if err := batch.Yield(last.response()); err != nil {
				return err
			}
		}
		last = &result{text: event.Text, answer: data}
		if event.Ends || event.UsageOnly {
			return nil
		}
		response := last.response()
		last = nil
		return batch.Yield(response)
	})
	if err != nil {
		return err
	}
	if last != nil {
		whole.text, whole.answer = last.text, last.answer
	}
	return batch.Yield(outputsOf([]result{whole}))
}

// response is for all but the last of a stream.
func (r result) response() []tensor.Tensor {
	outputs := []tensor.Tensor{tensor.NewBytes(spec.EngineText, tensor.Shape{1}, []string{r.text})}
	if r.answer != nil {
		outputs = append(outputs, tensor.NewBytes(spec.EngineAnswer, tensor.Shape{1}, [][]byte{r.answer}))
	}
	return outputs
}

func outputsOf(results []result) []tensor.Tensor {
	var texts, reasons []string
	var read, written []int64
	var answers []tensor.Cell
	var passes bool
	for _, r := range results {
		texts, reasons = append(texts, r.text), append(reasons, r.finishReason)
		read, written = append(read, r.usage.InputTokens), append(written, r.usage.OutputTokens)
		cell := tensor.Cell{Data: r.answer}
		if r.answer == nil {
			cell.Kind = tensor.CellAbsent
		}
		answers, passes = append(answers, cell), passes || r.answer != nil
	}
	shape := tensor.Shape{len(results)}
	outputs := []tensor.Tensor{
		tensor.NewBytes(spec.EngineText, shape, texts), tensor.NewBytes(spec.EngineFinishReason, shape, reasons),
		tensor.New(spec.InputTokenCount, shape, read), tensor.New(spec.OutputTokenCount, shape, written),
	}
	if passes {
		outputs = append(outputs, tensor.Box(spec.EngineAnswer, answers))
	}
	return outputs
}
