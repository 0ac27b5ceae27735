package tritonpython

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// runner makes one call of the host for each list of requests.
//
// The call has the tensors of all requests in a row. In place of its parameters it has an array with an entry for each
// request: [number of tensors, the caller's id, parameters, names of the wanted outputs, timeout]. A lone request that has only
// tensors needs none. It is answered as any model's is. The answer to several has all their outputs in a row, and then one
// tensor whose bytes are an index as JSON. A response's outputs may end in a note.
type runner struct {
	python.Runner
	version *spec.Version
	paces   bool
}

var _ infer.Pacer = (*runner)(nil)

// index says how many outputs each request has, and which have failed instead.
type index struct {
	Counts []int
	Errors map[int]*infer.Error
}

// noteName is that of a tensor whose bytes are a note as JSON. No config can give it to an output.
const noteName = "\x00"

// note is what a response has besides its outputs.
type note struct {
	Parameters infer.Parameters
	Last       bool
}

// takeNote moves the note, if there is one, from the outputs to the job that they are for.
func takeNote(outputs []tensor.Tensor, jobs []*infer.Job, place int) []tensor.Tensor {
	var n note
	if last := len(outputs) - 1; last >= 0 && outputs[last].Name == noteName {
		_ = json.Unmarshal(outputs[last].Data, &n) // The host has checked it.
		outputs = outputs[:last]
	}
	if place < len(jobs) {
		jobs[place].Calls.Parameters, jobs[place].Calls.Last = n.Parameters, n.Last
	}
	return outputs
}

// Paces is true of a decoupled model, whose execute may work to the end of a stream or may leave that to a thread.
func (r *runner) Paces() bool { return r.paces }

// Run implements infer.Runner.
func (r *runner) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	jobs := batch.Jobs
	batch.Parameters, batch.Progress = describe(&batch), nil
	for _, item := range batch.Items {
		batch.Inputs = append(batch.Inputs, item.Inputs...)
	}
	if len(jobs) > 0 && jobs[0].Released != nil {
		released := jobs[0].Released
		batch.Progress = func(float64) { released() } // The host reports progress when execute returns.
	}
	if yield := batch.Yield; yield != nil {
		batch.Yield = func(outputs []tensor.Tensor) error { return yield(takeNote(outputs, jobs, 0)) }
	}
	outputs, err := r.Runner.Run(ctx, batch)
	if err != nil || batch.Items == nil {
		return takeNote(outputs, jobs, 0), err
	}
	if !divide(outputs, batch.Items) {
		return nil, infer.Errorf(infer.ModelFailed, "%v sent a broken reply", r.version)
	}
	for i := range batch.Items {
		batch.Items[i].Outputs = takeNote(batch.Items[i].Outputs, jobs, i)
	}
	return nil, nil
}

// describe gives the array of a batch's requests.
func describe(batch *infer.Batch) infer.Parameters {
	items := batch.Items
	if items == nil {
		if batch.Parameters == "" && !slices.ContainsFunc(batch.Jobs, isDescribed) {
			return ""
		}
		items = []infer.Item{{Inputs: batch.Inputs, Parameters: batch.Parameters}}
	}
	list := append(make([]byte, 0, 32*len(items)), '[')
	for i, item := range items {
		request := &infer.Request{}
		if i < len(batch.Jobs) {
			request = &batch.Jobs[i].Request
		}
		list = append(appendEntry(list, item, request), ',')
	}
	list[len(list)-1] = ']'
	return infer.Parameters(list)
}

func isDescribed(j *infer.Job) bool {
	return len(j.Outputs) > 0 || j.Headers[infer.HeaderCallerID] != "" || j.Headers[infer.HeaderCallerTimeout] != ""
}

func appendEntry(list []byte, item infer.Item, request *infer.Request) []byte {
	id, outputs := []byte(`""`), []byte("[]")
	// Strings always encode.
	if given := request.Headers[infer.HeaderCallerID]; given != "" {
		id, _ = json.Marshal(given)
	}
	if len(request.Outputs) > 0 {
		outputs, _ = json.Marshal(request.Outputs)
	}
	list = append(strconv.AppendInt(append(list, '['), int64(len(item.Inputs)), 10), ',')
	list = append(append(list, id...), ',')
	list = append(append(list, cmp.Or(item.Parameters, "{}")...), ',')
	timeout, _ := strconv.ParseUint(request.Headers[infer.HeaderCallerTimeout], 10, 64) // Most have none.
	return append(strconv.AppendUint(append(append(list, outputs...), ','), timeout, 10), ']')
}

// divide gives each item its part of an answer, and reports whether that was well formed.
func divide(outputs []tensor.Tensor, items []infer.Item) bool {
	var parts index
	last := len(outputs) - 1
	if last < 0 || json.Unmarshal(outputs[last].Data, &parts) != nil || len(parts.Counts) != len(items) {
		return false
	}
	rest := outputs[:last]
	for i, count := range parts.Counts {
		if count < 0 || count > len(rest) {
			return false
		}
		items[i].Outputs, rest = rest[:count:count], rest[count:]
		if failure := parts.Errors[i]; failure != nil {
			items[i].Err = failure
		}
	}
	return len(rest) == 0
}
