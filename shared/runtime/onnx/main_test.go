package onnx_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// failingModel is hosted by a failer.
const failingModel = "failing"

// failer fails as if ONNX Runtime had said what its input holds, which only a GPU could make it say.
type failer struct{}

func (failer) Run(_ context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	if len(batch.Inputs) == 0 {
		return nil, nil
	}
	return nil, onnx.Explain(string(batch.Inputs[0].Elements()[0]))
}

func (failer) Close() error { return nil }

// TestMain is also the child that a load starts.
func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) < 2 || os.Args[1] != onnx.Command:
		goleak.VerifyTestMain(m)
	case os.Args[len(os.Args)-1] == failingModel:
		err = child.Serve(func([]byte) (infer.Runner, error) { return failer{}, nil })
	default:
		err = onnx.Serve()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}
