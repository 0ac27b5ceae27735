package onnx

import (
	"context"
	"log/slog"
)

// PrepareGPU installs what LoadOn needs, so that no device is held meanwhile.
func PrepareGPU(ctx context.Context, log *slog.Logger) error {
	_, err := findGPULibrary(ctx, log)
	return err
}
