package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// Cache checks that the cache folder can be written, or made.
func Cache() Finding {
	const check, fix = "cache", "set JETINFER_CACHE to a folder that this user can write"
	dir, err := cache.Dir()
	if err != nil {
		return Finding{check, Fail, err.Error(), fix}
	}
	existing := dir
	info, err := os.Stat(existing)
	for errors.Is(err, os.ErrNotExist) && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
		info, err = os.Stat(existing)
	}
	if err == nil && !info.IsDir() {
		err = unix.ENOTDIR
	}
	if err == nil {
		err = unix.Access(existing, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return Finding{check, Fail, fmt.Sprintf("%s cannot be written: %v", dir, err), fix}
	}
	return Finding{Check: check, Verdict: OK, Detail: dir}
}

// ONNXRuntime loads the library if it is there, and otherwise checks that it could be fetched.
func ONNXRuntime(ctx context.Context, log *slog.Logger) Finding {
	if !onnx.WouldInstall() {
		return InstallONNXRuntime(ctx, log)
	}
	if err := pyenv.CheckInstaller(ctx); err != nil {
		return explained("onnxruntime", Fail, fmt.Errorf("not installed, and %w, or set JETINFER_ONNXRUNTIME to a copy of the library", err))
	}
	return Finding{
		"onnxruntime", Note, onnx.RuntimeVersion + " is not installed yet; the first ONNX model fetches it from the Python package index",
		"`jetinfer doctor --install` fetches it now",
	}
}

// InstallONNXRuntime loads the library, after fetching it if need be.
func InstallONNXRuntime(ctx context.Context, log *slog.Logger) Finding {
	version, path, err := onnx.Start(ctx, log)
	if err != nil {
		return explained("onnxruntime", Fail, err)
	}
	return Finding{Check: "onnxruntime", Verdict: OK, Detail: version + " loads from " + path}
}

// Python only warns of a missing one, since ONNX models need none, unless the user has named it.
func Python(ctx context.Context) Finding {
	found, err := pyenv.CheckPython(ctx)
	if err == nil {
		return Finding{Check: "python", Verdict: OK, Detail: found}
	}
	finding := explained("python", Warn, err)
	finding.Detail = strings.Replace(finding.Detail, "this model needs", "Python models need", 1)
	if os.Getenv("JETINFER_PYTHON") != "" {
		finding.Verdict, finding.Fix = Fail, cmp.Or(finding.Fix, "correct JETINFER_PYTHON, or unset it")
	}
	return finding
}

// Llama only notes a missing one, since only GGUF files need it, unless the user has named it.
func Llama() Finding {
	const check = "llama.cpp"
	path, err := engine.FindLlama()
	switch named := os.Getenv(engine.LlamaVariable); {
	case err == nil:
		return Finding{Check: check, Verdict: OK, Detail: path}
	case named != "":
		return Finding{check, Fail, named + " is no program that this user can run", "correct " + engine.LlamaVariable + ", or unset it"}
	}
	return Finding{check, Note, "llama-server is not on the PATH, so GGUF files will not load", engine.LlamaAdvice}
}
