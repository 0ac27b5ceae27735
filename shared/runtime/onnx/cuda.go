package onnx

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

const (
	gpuPackage = "onnxruntime-gpu"
	// cudaMajor is the version of CUDA that gpuPackage is built for, and oldestDriver the first to have it.
	cudaMajor, oldestDriver = 13, 580
	// cudaPackages are the cuda and cudnn extras of gpuPackage, with what they depend on.
	cudaPackages = "nvidia-cuda-runtime==13.5.76 nvidia-cuda-nvrtc==13.5.79 nvidia-nvjitlink==13.5.79 nvidia-cublas==13.11.0.59 " +
		"nvidia-cufft==12.5.0.65 nvidia-curand==10.4.5.76 nvidia-cudnn-cu13==9.29.0.40"
)

// kernels are the compute capabilities that gpuPackage is built for, by processor. It has no PTX, from which a driver could make others.
var kernels = map[string][]gpu.Capability{"amd64": {75, 80, 86, 89, 90, 120}}

// findGPULibrary returns the variables with which a child finds ONNX Runtime and CUDA.
// Unless the user named a library, it installs both into the cache.
func findGPULibrary(ctx context.Context, log *slog.Logger) ([]string, error) {
	if path := os.Getenv(libraryVariable); path != "" {
		return []string{libraryVariable + "=" + path}, nil
	}
	// Before gigabytes are fetched in vain.
	version, err := gpu.Open().CheckCUDA(ctx)
	if err == nil {
		err = CheckDriver(version)
	}
	if err != nil {
		return nil, err
	}
	return installGPULibrary(ctx, log)
}

// InstallForGPU fetches what the first model on a GPU would.
func InstallForGPU(ctx context.Context, log *slog.Logger) error {
	_, err := findGPULibrary(ctx, log)
	return err
}

// CheckDriver refuses a driver that is too old for the build that jetinfer installs. Of a user's own, only a run tells.
func CheckDriver(version gpu.CUDAVersion) error {
	if os.Getenv(libraryVariable) != "" || version >= cudaMajor*1000 {
		return nil
	}
	return fmt.Errorf("%s %s needs CUDA %d, but the NVIDIA driver has %v; install driver %d or later, or set %s to a build for CUDA %d",
		gpuPackage, libraryVersion, cudaMajor, version, oldestDriver, libraryVariable, version/1000)
}

// Suits refuses a device for which the build that jetinfer installs has no kernels. A session would
// open on it all the same. A kernel also runs on the later minor versions of its compute capability.
func (Runtime) Suits(device gpu.Capability) error {
	built := kernels[runtime.GOARCH]
	runs := func(kernel gpu.Capability) bool { return kernel/10 == device/10 && kernel <= device }
	if os.Getenv(libraryVariable) != "" || device == 0 || built == nil || slices.ContainsFunc(built, runs) {
		return nil
	}
	return fmt.Errorf("its compute capability is %v, and %s %s has kernels only for %s; set %s to a build for this GPU",
		device, gpuPackage, libraryVersion, strings.Trim(fmt.Sprint(built), "[]"), libraryVariable)
}

func installGPULibrary(ctx context.Context, log *slog.Logger) ([]string, error) {
	path, err := cached(ctx, gpuPackage, func(dir string) error {
		log.Info("installing ONNX Runtime with CUDA and cuDNN, which happens once and takes 2.3 GB", "version", libraryVersion)
		if err := unpackRuntime(ctx, gpuPackage, dir, log, "capi/libonnxruntime_providers_cuda.so"); err != nil {
			return err
		}
		for requirement := range strings.FieldsSeq(cudaPackages) {
			if err := unpackCUDA(ctx, requirement, dir, log); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// The provider asks for NVIDIA's libraries by name alone.
	search := append([]string{filepath.Dir(path)}, filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	return []string{libraryVariable + "=" + path, "LD_LIBRARY_PATH=" + strings.Join(search, ":")}, nil
}

// unpackCUDA puts the libraries and the licence of one of NVIDIA's packages into dir.
func unpackCUDA(ctx context.Context, requirement, dir string, log *slog.Logger) error {
	wheel := filepath.Join(dir, "wheel")
	if err := pyenv.InstallPackage(ctx, requirement, wheel, log); err != nil {
		return err
	}
	name, _, _ := strings.Cut(requirement, "==")
	for pattern, prefix := range map[string]string{"nvidia/*/lib/*.so*": "", "*.dist-info/licenses/*": name + "-"} {
		files, _ := fs.Glob(os.DirFS(wheel), pattern) // fails only on a bad pattern
		if len(files) == 0 {
			return fmt.Errorf("%s has no %s", requirement, pattern)
		}
		for _, file := range files {
			if err := os.Rename(filepath.Join(wheel, file), filepath.Join(dir, prefix+filepath.Base(file))); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(wheel)
}
