package python

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
)

const (
	typedKey = "typed"
	// batchRows and tableRows are the default batch.max_rows of predict_batch. A DataFrame costs much the same for any few rows.
	batchRows, tableRows = 32, 256
	// sharedBatchWait is the default batch.max_wait of a predict_batch that has many runs at once. Rows otherwise
	// gather only while a model is busy, and one with a free place never is, so each would run alone.
	sharedBatchWait = 5 * time.Millisecond
)

// typedOptions is the With of a typed version.
type typedOptions struct {
	// DeclaredOutputs means that the version's outputs stand in for the hint of what the method gives.
	DeclaredOutputs bool `json:"declared_outputs,omitempty"`
}

// typedConfig is what the host needs, besides a class, to read its signature and to serve it.
type typedConfig struct {
	// Inputs give the columns of a DataFrame, and the dtypes and shapes of arrays. Outputs, if any, are used in place of a hint.
	Inputs      []tensor.Info `json:"inputs"`
	Outputs     []tensor.Info `json:"outputs"`
	Streaming   bool          `json:"streaming"`
	Sequences   bool          `json:"sequences"`
	Concurrency int           `json:"concurrency"`
	MaxReply    int           `json:"max_reply"`
}

// configureTyped returns nil for a version that is not typed.
func configureTyped(v *spec.Version) *typedConfig {
	if v.Typed == nil {
		return nil
	}
	config := &typedConfig{
		Inputs: v.Inputs, Streaming: v.Streaming, Sequences: v.Sequence != nil,
		Concurrency: cmp.Or(v.Concurrency, defaultConcurrency), MaxReply: child.MaxReply,
	}
	var options typedOptions
	if json.Unmarshal(v.With, &options) == nil && options.DeclaredOutputs {
		config.Outputs = v.Responses()
	}
	return config
}

// isTyped reports whether a class is served by its hints: if model.yaml says so, or nothing declares a signature.
func isTyped(b *modeldir.Builder) (bool, error) {
	typed := len(b.Inputs) == 0 && len(b.Outputs) == 0
	return typed, b.Decode(typedKey, &typed)
}

// describeTyped completes a version from the hints of its class.
func describeTyped(ctx context.Context, b *modeldir.Builder) error {
	if err := cmp.Or(completeDeclared("inputs", b.Inputs), completeDeclared("outputs", b.Outputs)); err != nil {
		return err
	}
	if b.NoCode {
		b.LeaveUnchecked("its signature is read by importing " + b.Entry)
		return nil
	}
	config := typedConfig{Inputs: b.Inputs, Outputs: b.Outputs, Streaming: b.Streaming, Sequences: b.Sequence != nil}
	d, err := inspect(ctx, b, config)
	if err != nil {
		return err
	}
	if err := checkDeclared(b.Inputs, d.Inputs); err != nil {
		return err
	}
	if len(b.Outputs) > 0 {
		b.With, _ = json.Marshal(typedOptions{DeclaredOutputs: true}) // A bool always encodes.
	}
	b.Typed, b.Inputs, b.Outputs, b.Yields = d.Typed, d.Inputs, d.Outputs, d.Yields
	if d.Typed.Table {
		b.Batch = &spec.Batch{MaxRows: tableRows}
	} else if d.Batched {
		b.Batch = &spec.Batch{MaxRows: batchRows}
	}
	if d.Batched && (b.Concurrency > 1 || d.Async && b.Concurrency == 0) {
		b.Batch.MaxWait = sharedBatchWait
	}
	return nil
}

// completeDeclared gives a tensor without a shape one value for each row.
func completeDeclared(key string, infos []tensor.Info) error {
	for i := range infos {
		info := &infos[i]
		if info.Shape == nil {
			info.Shape = tensor.Shape{-1}
		}
		var problem string
		switch {
		case info.Datatype == 0:
			problem = "needs a datatype, such as FP64, INT64, or BYTES for text"
		case !info.HasRows():
			problem = fmt.Sprintf("has shape %v, but dimension 0 of a typed model counts calls, so it must be -1", info.Shape)
		default:
			continue
		}
		return &spec.FieldError{Path: []string{key, strconv.Itoa(i)}, Message: fmt.Sprintf("%s[%d] (%q) %s", key, i, info.Name, problem)}
	}
	return nil
}

// checkDeclared refuses an input of model.yaml that the hints contradict, since it would be ignored.
func checkDeclared(declared, found []tensor.Info) error {
	for i, info := range declared {
		var problem string
		switch hinted, ok := tensor.FindInfo(found, info.Name); {
		case !ok:
			problem = "is no argument of the model's method; " + suggest.Hint(info.Name, tensor.NameList(found))
		case hinted.Datatype != info.Datatype || !hinted.Shape.Within(info.Shape):
			problem = fmt.Sprintf("is %v %v, but its hint makes it %v %v; remove it here", info.Datatype, info.Shape, hinted.Datatype, hinted.Shape)
		default:
			continue
		}
		return &spec.FieldError{Path: []string{"inputs", strconv.Itoa(i)}, Message: fmt.Sprintf("inputs[%d] (%q) %s", i, info.Name, problem)}
	}
	return nil
}
