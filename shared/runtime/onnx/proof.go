package onnx

import (
	"context"
	_ "embed" // for the model below
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
)

// proofModel looks up rows, and puts them through Conv, MatMul and Mul. So it needs
// ONNX Runtime's own kernels, cuDNN and cuBLAS, none of which a session touches before it runs.
//
//go:embed proof.onnx
var proofModel []byte

// proofAnswer is what proofModel gives for proofInput(2, 0). FP32 holds each step of it exactly.
var proofAnswer = []float64{5.6875, -4.5625, -4.75, 6.125, -4.75, 6.125, -11.25, 13.75}

var proofSignature = onnxfile.Model{
	Inputs:  []tensor.Info{{Name: "ids", Datatype: tensor.Int64, Shape: tensor.Shape{2}}},
	Outputs: []tensor.Info{{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{2, 1, 2, 2}}},
}

func proofInput(first, second int64) infer.Batch {
	return infer.Batch{Inputs: []tensor.Tensor{tensor.New("ids", tensor.Shape{2}, []int64{first, second})}}
}

// prove shows that this process can compute on its GPU. It calls measure while CUDA and its libraries are in use.
func prove(ctx context.Context, api *capi, measure func()) error {
	how := setup{threads: 1, onGPU: true}
	how.Session = map[string]string{"session.disable_cpu_ep_fallback": "1"}
	handle, err := api.openBytes(proofModel, how)
	if err != nil {
		return errors.New(plainReason(err))
	}
	s := &session{api: api, handle: handle, model: "proof", file: proofSignature, outputs: proofSignature.Outputs}
	s.users.Store(1)
	defer s.release()
	r, err := newRunner(s)
	if err != nil {
		return err
	}
	defer r.Close()
	defer measure()
	return checkProof(ctx, r)
}

func checkProof(ctx context.Context, r infer.Runner) error {
	outputs, err := r.Run(ctx, proofInput(2, 0))
	if err != nil {
		return fmt.Errorf("a small test model %s", strings.TrimPrefix(infer.AsError(err).Message, `model "proof" `))
	}
	// Some of cuDNN's algorithms round.
	near := func(want, got float64) bool { return math.Abs(want-got) <= 1e-3 }
	if got := outputs[0].Float64s(); !slices.EqualFunc(proofAnswer, got, near) {
		return fmt.Errorf("a small test model gave %.6g, and the right answer is %.6g", got, proofAnswer)
	}
	return nil
}

// TryGPU serves a small model on a device just as it would any other, and checks an answer and the refusal of
// an index that is out of range. It installs what is needed, and calls loaded while the model has the device.
func TryGPU(ctx context.Context, device child.Device, loaded func(), log *slog.Logger) error {
	dir, err := temporaryFolder()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	v := &spec.Version{Model: "proof", Number: 1, Entry: "proof.onnx", Inputs: proofSignature.Inputs, Outputs: proofSignature.Outputs}
	if err := os.WriteFile(filepath.Join(dir, v.Entry), proofModel, 0o600); err != nil {
		return err
	}
	instance, err := LoadOn(ctx, v, dir, device, log)
	if err != nil {
		return err
	}
	defer instance.Close()
	if err := checkProof(ctx, instance); err != nil {
		return err
	}
	loaded()
	switch _, err := instance.Run(ctx, proofInput(0, 3)); {
	case err == nil:
		return errors.New("an index that is out of range was not refused")
	case !infer.HasCode(err, infer.InvalidInput):
		return fmt.Errorf("an index that is out of range was not refused as such: %w", err)
	}
	return checkProof(ctx, instance)
}
