package load

import (
	"context"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// reshaping loads v's instances with the signature that the model's file has, and gives them the one that callers see.
func reshaping(v *spec.Version, load func(*spec.Version) ([]infer.Runner, error)) ([]infer.Runner, error) {
	if len(v.Reshapes.Inputs)+len(v.Reshapes.Outputs) == 0 {
		return load(v)
	}
	inner := *v
	inner.Inputs, inner.Outputs = spec.Inside(v.Inputs, v.Reshapes.Inputs), spec.Inside(v.Outputs, v.Reshapes.Outputs)
	inner.Reshapes = spec.Reshapes{}
	runners, err := load(&inner)
	for i, runner := range runners {
		runners[i] = &reshaper{Runner: runner, outer: v, inner: &inner}
	}
	return runners, err
}

// reshaper passes on all that a runner may be besides.
type reshaper struct {
	infer.Runner
	outer, inner *spec.Version
}

func (r *reshaper) Concurrency() int { return infer.Concurrency(r.Runner) }

func (r *reshaper) Overlaps() bool { return infer.Overlaps(r.Runner) }

func (r *reshaper) Stalled() bool {
	concurrent, ok := r.Runner.(infer.Concurrent)
	return ok && concurrent.Stalled()
}

func (r *reshaper) Paces() bool { return infer.Paces(r.Runner) }

func (r *reshaper) WatchesCallers() bool {
	watcher, ok := r.Runner.(infer.CallerWatcher)
	return ok && watcher.WatchesCallers()
}

func (r *reshaper) TakesProgress() bool {
	reporter, ok := r.Runner.(interface{ TakesProgress() bool })
	return ok && reporter.TakesProgress()
}

func (r *reshaper) Forget(handle uint64) {
	if forgetter, ok := r.Runner.(infer.Forgetter); ok {
		forgetter.Forget(handle)
	}
}

func (r *reshaper) Run(ctx context.Context, batch infer.Batch) (outputs []tensor.Tensor, err error) {
	batch.Inputs, err = reshapeAll(batch.Inputs, r.outer.Inputs, r.inner.Inputs)
	for i := 0; err == nil && i < len(batch.Items); i++ {
		batch.Items[i].Inputs, err = reshapeAll(batch.Items[i].Inputs, r.outer.Inputs, r.inner.Inputs)
	}
	if err != nil {
		return nil, infer.Errorf(infer.InvalidInput, "model %q: input %v", r.outer.Model, err)
	}
	if yield := batch.Yield; yield != nil {
		batch.Yield = func(outputs []tensor.Tensor) error {
			outputs, err := r.toCaller(outputs)
			if err != nil {
				return err
			}
			return yield(outputs)
		}
	}
	outputs, err = r.Runner.Run(ctx, batch)
	if err != nil {
		return nil, err
	}
	for i := range batch.Items {
		if item := &batch.Items[i]; item.Err == nil {
			item.Outputs, item.Err = r.toCaller(item.Outputs)
		}
	}
	return r.toCaller(outputs)
}

func (r *reshaper) toCaller(outputs []tensor.Tensor) ([]tensor.Tensor, error) {
	outputs, err := reshapeAll(outputs, r.inner.Outputs, r.outer.Outputs)
	if err != nil {
		return nil, infer.Errorf(infer.ModelFailed, "model %q: output %v", r.outer.Model, err)
	}
	return outputs, nil
}

// reshapeAll takes tensors from one signature to another that differs only in shapes. It copies no data.
func reshapeAll(tensors []tensor.Tensor, from, to []tensor.Info) (reshaped []tensor.Tensor, err error) {
	reshaped = slices.Clone(tensors)
	for i, t := range tensors {
		source, _ := tensor.FindInfo(from, t.Name)
		target, _ := tensor.FindInfo(to, t.Name)
		if slices.Equal(source.Shape, target.Shape) {
			continue
		}
		reshaped[i], err = spec.Reshape(t, source.Shape, target.Shape)
		if err != nil {
			return nil, err
		}
	}
	return reshaped, nil
}
