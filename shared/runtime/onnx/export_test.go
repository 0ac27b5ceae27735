package onnx

import (
	"context"
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
)

// LoadInChild is LoadOn with the library for the CPU.
func LoadInChild(ctx context.Context, v *spec.Version, dir string, device child.Device, log *slog.Logger) (*child.Instance, error) {
	path, err := findLibrary(ctx, log)
	if err != nil {
		return nil, err
	}
	return startChild(ctx, v, dir, device, []string{libraryVariable + "=" + path}, log)
}

// Explain is the error of a run for which ONNX Runtime gave message.
func Explain(message string) error { return explain("m", &statusError{message: message}) }

// ArenaSize is the memory that ONNX Runtime keeps for an instance's runs.
func ArenaSize(instance infer.Runner) (int, error) { return instance.(*runner).session.touchArena() }

// Parked counts the helper threads that sleep in an instance of LoadConcurrent.
func Parked(instance infer.Runner) int { return instance.(*concurrent).helpers.parked() }

var LoadConcurrent = loadConcurrent

const LargeRun = largeRun

var InstallGPULibrary, StartChild, ArenaFor, WithIndexChecks = installGPULibrary, startChild, arenaSize, gather

var ProofModel, CheckProof, Kernels = proofModel, checkProof, kernels
