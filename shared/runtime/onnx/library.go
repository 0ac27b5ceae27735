package onnx

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

const (
	// libraryVersion must provide the C API version of capi.h.
	libraryVersion  = "1.31.1"
	libraryVariable = "JETINFER_ONNXRUNTIME"
	cpuPackage      = "onnxruntime"
)

// process is global because ONNX Runtime allows one environment in a process. It is never torn down.
var process struct {
	sync.Mutex
	api *capi
}

// startRuntime loads the library on first use. After a failure, the next call tries again.
func startRuntime(ctx context.Context, log *slog.Logger) (*capi, error) {
	process.Lock()
	api := process.api
	process.Unlock()
	if api != nil {
		return api, nil
	}
	// Installing happens outside the lock, so that each waiting caller can be cancelled.
	path, err := findLibrary(ctx, log)
	if err != nil {
		return nil, err
	}
	process.Lock()
	defer process.Unlock()
	if process.api == nil {
		process.api, err = loadLibrary(path)
		if err != nil {
			return nil, fmt.Errorf("cannot load ONNX Runtime from %s: %w; set %s to the path of %s, or of a later version, for %s/%s",
				path, err, libraryVariable, libraryName(), runtime.GOOS, runtime.GOARCH)
		}
		log.Debug("loaded ONNX Runtime", "version", process.api.version, "path", path)
	}
	return process.api, nil
}

func loadLibrary(path string) (*capi, error) {
	// Official builds report to Microsoft from the moment they start, which is
	// before the C API can turn that off. This stops that too.
	if err := os.Setenv("ORT_DISABLE_TELEMETRY", "1"); err != nil {
		return nil, err
	}
	boundMalloc()
	return openAPI(path)
}

func libraryName() string {
	if runtime.GOOS == "darwin" {
		return "libonnxruntime." + libraryVersion + ".dylib"
	}
	return "libonnxruntime.so." + libraryVersion
}

// findLibrary returns the library that the user named, or else installs one into the cache.
func findLibrary(ctx context.Context, log *slog.Logger) (string, error) {
	if path := os.Getenv(libraryVariable); path != "" {
		return path, nil
	}
	return cached(ctx, cpuPackage, func(dir string) error {
		log.Info("installing ONNX Runtime, which happens once", "version", libraryVersion)
		return unpackRuntime(ctx, cpuPackage, dir, log)
	})
}

// cached returns the path of a package's library, in a folder of the cache that install fills on first need.
func cached(ctx context.Context, name string, install func(dir string) error) (string, error) {
	entry := filepath.Join(name, libraryVersion+"-"+runtime.GOOS+"-"+runtime.GOARCH)
	if dir := cache.Bundled(entry); cache.IsBuilt(dir) {
		return filepath.Join(dir, libraryName()), nil
	}
	dir, err := cache.Dir()
	if err == nil {
		dir = filepath.Join(dir, entry)
		err = cache.Build(ctx, dir, func() error { return install(dir) })
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("cannot install ONNX Runtime; set %s to the path of a copy of %s, "+
			"or PIP_INDEX_URL to a package index that this host can reach: %w",
			libraryVariable, libraryName(), err)
	}
	return filepath.Join(dir, libraryName()), nil
}

// unpackRuntime puts the libraries and the licence from one of Microsoft's Python packages into dir, and its extra files.
func unpackRuntime(ctx context.Context, name, dir string, log *slog.Logger, extra ...string) error {
	wheel := filepath.Join(dir, "wheel")
	if err := pyenv.InstallPackage(ctx, name+"=="+libraryVersion, wheel, log); err != nil {
		return err
	}
	keep := append([]string{"LICENSE", "ThirdPartyNotices.txt", "capi/" + libraryName()}, extra...)
	if runtime.GOOS == "linux" {
		keep = append(keep, "capi/libonnxruntime_providers_shared.so")
	}
	for _, file := range keep {
		if err := os.Rename(filepath.Join(wheel, "onnxruntime", file), filepath.Join(dir, filepath.Base(file))); err != nil {
			return fmt.Errorf("the package lacks a file: %w", err)
		}
	}
	return os.RemoveAll(wheel)
}
