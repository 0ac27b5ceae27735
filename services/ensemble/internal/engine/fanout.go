package engine

import (
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// maxCallsOut bounds the share of a model's queue that one step of one request takes.
	maxCallsOut = 64
	// maxFanBytes bounds the answers to one step, whose small rows may each give a large one.
	maxFanBytes = 512 << 20
)

// fan is the calls of one step. The first failure ends them all.
type fan struct {
	models Models
	step   int
	calls  [][]tensor.Tensor
	done   func([][]tensor.Tensor, error)

	mu         sync.Mutex // guards the rest
	answers    [][]tensor.Tensor
	cancels    []func(error)
	next, left int
	bytes      int
	over       bool
}

func fanOut(models Models, step int, calls [][]tensor.Tensor, done func([][]tensor.Tensor, error)) (cancel func(error)) {
	f := &fan{
		models: models, step: step, calls: calls, done: done, left: len(calls),
		answers: make([][]tensor.Tensor, len(calls)), cancels: make([]func(error), len(calls)),
	}
	for range min(len(calls), maxCallsOut) {
		f.sendNext()
	}
	return f.end
}

func (f *fan) sendNext() {
	f.mu.Lock()
	var err error
	if part := f.next; !f.over && part < len(f.calls) {
		f.next++
		f.cancels[part], err = f.models.Call(f.step, f.calls[part], func(outputs []tensor.Tensor, err error) { f.receive(part, outputs, err) })
	}
	f.mu.Unlock()
	if err != nil {
		f.end(err)
	}
}

func (f *fan) receive(part int, outputs []tensor.Tensor, err error) {
	f.mu.Lock()
	f.answers[part], f.cancels[part] = outputs, nil
	f.bytes += tensor.DataSize(outputs)
	if err == nil && f.bytes > maxFanBytes {
		err = infer.Errorf(infer.TooLarge, "its outputs take more than %d bytes", maxFanBytes)
	}
	if err == nil {
		f.left--
	}
	last := f.left == 0
	f.mu.Unlock()
	if err != nil || last {
		f.end(err)
	} else {
		f.sendNext()
	}
}

func (f *fan) end(err error) {
	f.mu.Lock()
	if f.over {
		f.mu.Unlock()
		return
	}
	f.over = true
	cancels := append([]func(error){}, f.cancels...)
	f.mu.Unlock()
	for _, cancel := range cancels {
		if cancel != nil {
			cancel(errWithdrawn)
		}
	}
	f.done(f.answers, err)
}
