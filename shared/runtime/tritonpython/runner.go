package tritonpython

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// runner makes one call of the host for each list of requests.
//
// The call has the tensors of all requests in a row. In place of its parameters it has an array with an entry for each
// request: [number of tensors, the caller's id, parameters, names of the wanted outputs]. A lone request is answered as any
// model's is. The answer to several has all their outputs in a row, and then one tensor whose bytes are an index as JSON.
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

// Paces is true of a decoupled model, whose execute may work to the end of a stream or may leave that to a thread.
func (r *runner) Paces() bool { return r.paces }

// Run implements infer.Runner.
func (r *runner) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	items := batch.Items
	if items == nil {
		items = []infer.Item{{Inputs: batch.Inputs, Parameters: batch.Parameters}}
	}
	list := append(make([]byte, 0, 32*len(items)), '[')
	for i, item := range items {
		var request infer.Request
		if i < len(batch.Jobs) {
			request = batch.Jobs[i].Request
		}
		list = append(appendEntry(list, item, &request), ',')
		if batch.Items != nil {
			batch.Inputs = append(batch.Inputs, item.Inputs...)
		}
	}
	list[len(list)-1] = ']'
	batch.Parameters, batch.Progress = infer.Parameters(list), nil
	if len(batch.Jobs) > 0 && batch.Jobs[0].Released != nil {
		released := batch.Jobs[0].Released
		batch.Progress = func(float64) { released() } // The host reports progress when execute returns.
	}
	outputs, err := r.Runner.Run(ctx, batch)
	if err != nil || batch.Items == nil {
		return outputs, err
	}
	if !divide(outputs, items) {
		return nil, infer.Errorf(infer.ModelFailed, "%v sent a broken reply", r.version)
	}
	return nil, nil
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
	return append(append(list, outputs...), ']')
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
