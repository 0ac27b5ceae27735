package onnx

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

// RuntimeVersion is the release of ONNX Runtime that is installed on first use.
const RuntimeVersion = libraryVersion

// WouldInstall reports whether the first model to load has to fetch ONNX Runtime.
func WouldInstall() bool {
	if os.Getenv(libraryVariable) != "" {
		return false
	}
	dir, err := cache.Dir()
	if err == nil {
		_, err = os.Stat(filepath.Join(dir, "onnxruntime", libraryVersion+"-"+runtime.GOOS+"-"+runtime.GOARCH+".complete"))
	}
	return err != nil
}

// Start loads ONNX Runtime as a first model would, and says which one that is.
func Start(ctx context.Context, log *slog.Logger) (version, path string, err error) {
	api, err := startRuntime(ctx, log)
	if err != nil {
		return "", "", err
	}
	path, err = findLibrary(ctx, log)
	return api.version, path, err
}
