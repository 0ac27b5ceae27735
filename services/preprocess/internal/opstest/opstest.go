// Package opstest runs operations in tests the way that a push and a replica do.
package opstest

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/ops"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Model is what a model's folder says.
type Model struct {
	// With is the options of Op, in JSON.
	Op, With        string
	Inputs, Outputs []tensor.Info
	// Dir is needed only if the options name files.
	Dir string
	// Log takes what the operation logs, unless it is nil.
	Log io.Writer
}

// Version completes the options, which must be valid.
func (m Model) Version(t testing.TB) *spec.Version {
	t.Helper()
	v := &spec.Version{Model: "test", Number: 1, Op: m.Op, With: json.RawMessage(m.With), Inputs: m.Inputs, Outputs: m.Outputs}
	options, err := v.Operation()
	require.NoError(t, err)
	require.NoError(t, options.Complete(v, os.DirFS(m.Dir)))
	v.With, err = json.Marshal(options)
	require.NoError(t, err)
	return v
}

// Instance is a loaded operation.
type Instance struct {
	version *spec.Version
	runner  infer.Runner
}

// Load returns an instance that is closed when the test ends.
func (m Model) Load(t testing.TB) Instance {
	t.Helper()
	v := m.Version(t)
	runner, err := ops.Load(t.Context(), v, m.Dir, slog.New(slog.NewTextHandler(cmp.Or(m.Log, io.Discard), nil)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runner.Close()) })
	return Instance{v, runner}
}

// Run computes one request, and holds both it and the outputs to the signature.
func (i Instance) Run(ctx context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error) {
	request := infer.Request{Inputs: inputs}
	if err := i.version.CheckRequest(&request); err != nil {
		return nil, err
	}
	outputs, err := i.runner.Run(ctx, infer.Batch{Inputs: request.Inputs})
	if err != nil {
		return nil, err
	}
	return i.version.CheckOutputs(outputs)
}

// Outputs is Run for a request that must succeed.
func (i Instance) Outputs(t testing.TB, inputs ...tensor.Tensor) []tensor.Tensor {
	t.Helper()
	outputs, err := i.Run(t.Context(), inputs...)
	require.NoError(t, err)
	return outputs
}

// Failure is Run for a request that must fail with the code. It returns the message.
func (i Instance) Failure(t testing.TB, code infer.Code, inputs ...tensor.Tensor) string {
	t.Helper()
	_, err := i.Run(t.Context(), inputs...)
	require.Error(t, err)
	require.Equal(t, code, infer.AsError(err).Code, err.Error())
	return err.Error()
}

// Texts returns the elements of a BYTES tensor.
func Texts(t tensor.Tensor) []string {
	var texts []string
	for _, element := range t.Elements() {
		texts = append(texts, string(element))
	}
	return texts
}
