// Package lookup is the http operation: it asks a store, such as a feature store,
// about each key, and makes tensors of the JSON answers.
package lookup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxKeySize keeps a URL, after escaping, within what servers commonly accept.
const maxKeySize = 2048

type runner struct {
	options *spec.HTTPOptions
	outputs []tensor.Info
	// defaults has a nil entry for each output without one.
	defaults record
	store    *store
}

// record is one key's row of tensor data for each output.
type record [][]byte

// New returns an instance of the operation for completed options. getenv supplies
// the variables that headers refer to.
func New(options *spec.HTTPOptions, outputs []tensor.Info, getenv func(string) string, log *slog.Logger) (infer.Runner, error) {
	defaults := make(record, len(outputs))
	for i, output := range outputs {
		var err error
		defaults[i], err = options.DefaultRow(output)
		if err != nil {
			return nil, fmt.Errorf("the default of %q %w", output.Name, err)
		}
	}
	store, err := newStore(options, getenv, log)
	if err != nil {
		return nil, err
	}
	return &runner{options: options, outputs: outputs, defaults: defaults, store: store}, nil
}

func (r *runner) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	input := batch.Inputs[0]
	if input.Rows() > r.options.MaxKeys {
		return nil, infer.Errorf(infer.TooLarge, "the request has %d keys; the model's max_keys is %d", input.Rows(), r.options.MaxKeys)
	}
	keys := keyTexts(input)
	for i, key := range keys {
		// An empty key would turn /users/{key} into the list of all users.
		if key == "" {
			return nil, infer.Errorf(infer.InvalidInput, "key %d is empty", i)
		}
		if len(key) > maxKeySize {
			return nil, infer.Errorf(infer.TooLarge, "key %d has %d bytes; the limit is %d", i, len(key), maxKeySize)
		}
	}
	if batch.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, batch.Timeout,
			infer.Errorf(infer.Unavailable, "the store did not answer for %d keys within the model's timeout of %v", len(keys), batch.Timeout))
		defer cancel()
	}
	records, err := r.lookUpAll(ctx, keys)
	if err != nil {
		return nil, err
	}
	outputs := make([]tensor.Tensor, len(r.outputs))
	for i, output := range r.outputs {
		outputs[i] = tensor.Tensor{Name: output.Name, Datatype: output.Datatype, Shape: output.Shape.WithRows(len(keys))}
		for _, record := range records {
			outputs[i].Data = append(outputs[i].Data, record[i]...)
		}
	}
	return outputs, nil
}

func (r *runner) Close() error {
	r.store.client.CloseIdleConnections()
	return nil
}

// lookUpAll returns a record for each key, asking once for a key that repeats. The
// first failure stops the other calls.
func (r *runner) lookUpAll(ctx context.Context, keys []string) ([]record, error) {
	rowsOf := make(map[string][]int, len(keys))
	for row, key := range keys {
		rowsOf[key] = append(rowsOf[key], row)
	}
	records := make([]record, len(keys))
	var size atomic.Int64
	calls, callCtx := errgroup.WithContext(ctx)
	calls.SetLimit(r.options.Concurrency)
	for row, key := range keys {
		rows := rowsOf[key]
		if rows[0] != row || callCtx.Err() != nil {
			continue
		}
		calls.Go(func() error {
			found, err := r.lookUp(callCtx, key)
			if err != nil {
				return fmt.Errorf("key %.100q: %w", key, err)
			}
			for _, data := range found {
				if size.Add(int64(len(data)*len(rows))) > spec.MaxHTTPOutput {
					return infer.Errorf(infer.TooLarge, "the answers for %d keys take more than %d bytes; send fewer at once", len(keys), spec.MaxHTTPOutput)
				}
			}
			for _, row := range rows {
				records[row] = found
			}
			return nil
		})
	}
	err := calls.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return records, err
}

func (r *runner) lookUp(ctx context.Context, key string) (record, error) {
	answer, err := r.store.get(ctx, key)
	unknown := errors.Is(err, errUnknownKey)
	if err != nil && !unknown {
		return nil, err
	}
	found := make(record, len(r.outputs))
	for i, output := range r.outputs {
		path := r.options.Paths[output.Name]
		if !unknown {
			found[i], err = r.options.AnswerRow(output, answer)
			if err != nil {
				return nil, infer.Errorf(infer.ModelFailed, "the store's answer does not suit output %q: %q %v", output.Name, path, err)
			}
		}
		switch {
		case found[i] != nil:
		case r.defaults[i] != nil:
			found[i] = r.defaults[i]
		case unknown:
			return nil, infer.Errorf(infer.InvalidInput, "the store does not know it (404), and output %q has no default", output.Name)
		default:
			// Some stores answer 200 for an unknown key. As the model's failure, that
			// would let one caller's keys make a healthy replica back off.
			return nil, infer.Errorf(infer.InvalidInput, "the store's answer has nothing at %q, and output %q has no default", path, output.Name)
		}
	}
	return found, nil
}

// keyTexts returns BYTES keys as they are, and integers in decimal.
func keyTexts(input tensor.Tensor) []string {
	keys := make([]string, input.Rows())
	switch input.Datatype {
	case tensor.Bytes:
		for i, key := range input.Elements() {
			keys[i] = string(key)
		}
	case tensor.Int64:
		for i, key := range tensor.Values[int64](input) {
			keys[i] = strconv.FormatInt(key, 10)
		}
	case tensor.Uint64:
		for i, key := range tensor.Values[uint64](input) {
			keys[i] = strconv.FormatUint(key, 10)
		}
	default: // float64 holds the narrower integers exactly
		for i, key := range input.Float64s() {
			keys[i] = strconv.FormatInt(int64(key), 10)
		}
	}
	return keys
}
