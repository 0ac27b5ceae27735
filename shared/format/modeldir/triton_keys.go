package modeldir

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir/internal/triton"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// leastTimeout leaves a request time to compute, which Triton's timeout does not count and ours does.
const leastTimeout = time.Second

func (p position) scalar(value any) *node {
	return &node{position: p, kind: kindScalar, text: fmt.Sprint(value), quoted: true}
}

func (p position) mapping(pairs ...pair) *node {
	return &node{position: p, kind: kindMapping, pairs: pairs}
}

func (p position) key(key string, value *node) pair { return pair{position: p, key: key, value: value} }

func (p position) shape(shape tensor.Shape) *node {
	list := &node{position: p, kind: kindList}
	for _, dim := range shape {
		list.items = append(list.items, p.scalar(dim))
	}
	return list
}

// onnxKeys completes the config from the model's file, as Triton does.
func (t *tritonModel) onnxKeys(b *Builder) ([]pair, error) {
	model, err := onnxfile.Read(b.Dir.byName[b.Entry].local)
	if err == nil {
		b.onnxSequence, err = t.onnxSequence(b, model)
	}
	if err != nil {
		return nil, err
	}
	model.Inputs = b.onnxSequence.forCallers(model.InputsWith(func(name string) bool {
		return slices.ContainsFunc(t.Inputs, func(given triton.Tensor) bool { return given.Name == name })
	}))
	batched := t.MaxBatchSize > 0
	if !batched && t.Sequences == nil && (len(t.Inputs) == 0 || len(t.Outputs) == 0) {
		batched = leavesRows(t.Inputs, model.Inputs) && leavesRows(t.Outputs, model.Outputs)
	}
	inputs, outputs := slices.Clone(t.Inputs), slices.Clone(t.Outputs)
	for _, info := range model.Inputs {
		if !slices.ContainsFunc(t.Inputs, func(given triton.Tensor) bool { return given.Name == info.Name }) {
			inputs = append(inputs, triton.Tensor{Line: 1, Name: info.Name})
		}
	}
	if len(outputs) == 0 {
		for _, info := range model.Outputs {
			outputs = append(outputs, triton.Tensor{Line: 1, Name: info.Name})
		}
	}
	if err := cmp.Or(t.complete("input", inputs, model.Inputs, batched), t.complete("output", outputs, model.Outputs, batched)); err != nil {
		return nil, err
	}
	return t.sessionKeys(t.modelKeys(inputs, outputs, batched)), nil
}

// leavesRows reports whether every tensor of the file has a dynamic dimension 0 that the config does not count among its dims.
func leavesRows(given []triton.Tensor, actual []tensor.Info) bool {
	return !slices.ContainsFunc(actual, func(info tensor.Info) bool {
		return info.AnyRank || !info.HasRows() || slices.ContainsFunc(given, func(t triton.Tensor) bool {
			return t.Name == info.Name && t.Dims != nil && len(modelDims(t)) == len(info.Shape)
		})
	})
}

func modelDims(t triton.Tensor) tensor.Shape {
	if t.Reshape != nil {
		return t.Reshape
	}
	return t.Dims
}

// complete fills in what the file knows about tensors. Names and datatypes are checked later, as for any model.
func (t *tritonModel) complete(kind string, tensors []triton.Tensor, actual []tensor.Info, batched bool) error {
	for i := range tensors {
		given := &tensors[i]
		info, ok := tensor.FindInfo(actual, given.Name)
		if ok && given.Optional && !info.Optional {
			t.ignore(fmt.Sprintf("optional on %q (the ONNX file requires it)", given.Name))
			given.Optional = false
		}
		if !ok || info.AnyRank {
			continue
		}
		dims := info.Shape
		if batched {
			if len(dims) == 0 || dims[0] != -1 && (dims[0] != 1 || t.MaxBatchSize != 1) {
				return t.at(t.Line("max_batch_size")).errorf("max_batch_size is %d, so dimension 0 must be -1, but in the ONNX file %s %q has shape %v",
					t.MaxBatchSize, kind, info.Name, info.Shape)
			}
			dims = dims[1:]
		}
		switch {
		case len(dims) == 0 && given.Reshape == nil && !slices.ContainsFunc(given.Dims, func(dim int) bool { return dim != 1 }):
			// Triton has no empty dims, so its callers send and get one element.
			given.Reshape = tensor.Shape{}
			if given.Dims == nil {
				given.Dims = tensor.Shape{1}
			}
		case given.Dims == nil:
		case !modelDims(*given).Fits(dims):
			return t.at(given.Line).errorf("with max_batch_size %d, %s %q has shape %v, but in the ONNX file it has %v",
				t.MaxBatchSize, kind, given.Name, withRows(modelDims(*given), batched), info.Shape)
		case given.Reshape == nil:
			given.Dims = slices.Clone(given.Dims)
			for axis, dim := range dims {
				given.Dims[axis] = max(given.Dims[axis], dim)
			}
		}
	}
	return nil
}

func withRows(dims tensor.Shape, batched bool) tensor.Shape {
	if batched {
		return append(tensor.Shape{-1}, dims...)
	}
	return dims
}

// tensorsKey makes inputs or outputs, with one item for each tensor.
func (t *tritonModel) tensorsKey(kind string, tensors []triton.Tensor, batched bool) pair {
	list := &node{position: t.at(t.Line(kind)), kind: kindList}
	for _, given := range tensors {
		p := t.at(given.Line)
		item := p.mapping(p.key("name", p.scalar(given.Name)), p.key("optional", p.scalar(given.Optional)))
		if given.Datatype != 0 {
			item.pairs = append(item.pairs, p.key("datatype", p.scalar(given.Datatype)))
		}
		if given.Dims != nil {
			item.pairs = append(item.pairs, p.key("shape", p.shape(withRows(given.Dims, batched))))
		}
		if given.Reshape != nil {
			item.pairs = append(item.pairs, p.key("reshape", p.shape(withRows(given.Reshape, batched))))
		}
		if given.LabelFile != "" {
			item.pairs = append(item.pairs, p.key("labels", p.scalar(given.LabelFile)))
		}
		list.items = append(list.items, item)
	}
	return list.key(kind+"s", list)
}

func (t *tritonModel) modelKeys(inputs, outputs []triton.Tensor, batched bool) []pair {
	groups, size, scheduler := t.at(t.Line("instance_group")), t.at(t.Line("max_batch_size")), t.at(t.Line("dynamic_batching"))
	keys := []pair{
		t.tensorsKey("input", inputs, batched),
		t.tensorsKey("output", outputs, batched),
		groups.key("instances", groups.scalar(t.Instances)),
		scheduler.key("ordered", scheduler.scalar(t.Queue.Ordered)),
	}
	delay := min(t.Queue.Delay, time.Hour/2)
	// Batching that only the file suggests is left to the probe.
	if t.MaxBatchSize > 0 {
		keys = append(keys, size.key("batch", size.mapping(
			size.key("max_rows", size.scalar(t.MaxBatchSize)), scheduler.key("max_wait", scheduler.scalar(delay)))))
	} else if !batched {
		keys = append(keys, size.key("batch", size.scalar(false)))
	}
	if t.MaxBatchSize == 0 && delay > 0 {
		t.ignore("dynamic_batching.max_queue_delay_microseconds (max_batch_size is not set)")
		delay = 0
	}

	queue := scheduler.mapping()
	if t.Queue.MaxSize > 0 {
		// Requests stay in our queue while they run.
		running := t.Instances * max(t.MaxBatchSize, 1)
		queue.pairs = append(queue.pairs, scheduler.key("max_requests", scheduler.scalar(min(t.Queue.MaxSize+running, maxCount))))
	}
	if t.Queue.Timeout > 0 || delay > defaultQueueTimeout/2 {
		timeout := min(max(cmp.Or(t.Queue.Timeout, defaultQueueTimeout), delay+leastTimeout), time.Hour)
		queue.pairs = append(queue.pairs, scheduler.key("timeout", scheduler.scalar(timeout)))
		// A short wait in the queue says nothing about when a run has hung.
		keys = append(keys, scheduler.key("timeout", scheduler.scalar(max(timeout, defaultQueueTimeout))))
	}
	return append(keys, scheduler.key("queue", queue))
}

// ensembleKeys replaces the names that Triton's steps share with sources.
func (t *tritonModel) ensembleKeys() ([]pair, error) {
	names, sources := t.stepNames(), map[string]string{}
	for _, input := range t.Inputs {
		sources[input.Name] = input.Name
	}
	for i, step := range t.Steps {
		for _, link := range step.Outputs {
			if other, taken := sources[link.Ensemble]; taken {
				return nil, t.at(link.Line).errorf("output_map gives %q a second source; it already comes from %q", link.Ensemble, other)
			}
			sources[link.Ensemble] = names[i] + "." + link.Model
		}
	}
	const orphan = "%q is neither an input of the ensemble nor a value in any output_map"

	steps := t.at(t.Line("ensemble_scheduling")).mapping()
	for i, step := range t.Steps {
		p := t.at(step.Line)
		inputs := p.mapping()
		for _, link := range step.Inputs {
			where := t.at(link.Line)
			if sources[link.Ensemble] == "" {
				return nil, where.errorf(orphan, link.Ensemble)
			}
			inputs.pairs = append(inputs.pairs, where.key(link.Model, where.scalar(sources[link.Ensemble])))
		}
		keys := p.mapping(p.key("model", p.scalar(step.Model)), p.key("inputs", inputs))
		if step.Version > 0 {
			keys.pairs = append(keys.pairs, p.key("version", p.scalar(step.Version)))
		}
		steps.pairs = append(steps.pairs, p.key(names[i], keys))
	}

	outputs := t.tensorsKey("output", t.Outputs, t.MaxBatchSize > 0)
	for i, item := range outputs.value.items {
		name := t.Outputs[i].Name
		if sources[name] == "" {
			return nil, item.errorf(orphan, name)
		}
		item.pairs = append(item.pairs, item.key("from", item.scalar(sources[name])))
	}
	return []pair{t.tensorsKey("input", t.Inputs, t.MaxBatchSize > 0), outputs, steps.key("steps", steps)}, nil
}

// stepNames calls each step after its model, in a way that no source can be read as another.
func (t *tritonModel) stepNames() (names []string) {
	taken := map[string]bool{}
	for _, input := range t.Inputs {
		if prefix, _, dotted := strings.Cut(input.Name, "."); dotted {
			taken[prefix] = true
		}
	}
	for _, step := range t.Steps {
		base := strings.ReplaceAll(step.Model, ".", "_")
		name := base
		for n := 2; taken[name]; n++ {
			name = fmt.Sprintf("%s-%d", base, n)
		}
		taken[name], names = true, append(names, name)
	}
	return names
}
