package onnx

import (
	"context"
	"log/slog"
)

// InstallWithoutDriver is InstallForGPU for a host that will not itself use a GPU, as where an image is built.
func InstallWithoutDriver(ctx context.Context, log *slog.Logger) error {
	_, err := installGPULibrary(ctx, log)
	return err
}
