package onnx

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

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

// findGPULibrary returns the variables with which a child finds ONNX Runtime and CUDA.
// Unless the user named a library, it installs both into the cache.
func findGPULibrary(ctx context.Context, log *slog.Logger) ([]string, error) {
	if path := os.Getenv(libraryVariable); path != "" {
		return []string{libraryVariable + "=" + path}, nil
	}
	// Before gigabytes are fetched in vain.
	if err := checkDriver(driverVersion()); err != nil {
		return nil, err
	}
	return installGPULibrary(ctx, log)
}

func checkDriver(version int) error {
	switch major, minor := version/1000, version%1000/10; {
	case version == 0:
		return errors.New("ONNX Runtime cannot use the GPU, since the NVIDIA driver's libcuda.so.1 was not found; " +
			"in a container, NVIDIA_DRIVER_CAPABILITIES must include compute")
	case major < cudaMajor:
		return fmt.Errorf("%s %s needs CUDA %d, but the NVIDIA driver has %d.%d; install driver %d or later, or set %s to a build for CUDA %d",
			gpuPackage, libraryVersion, cudaMajor, major, minor, oldestDriver, libraryVariable, major)
	}
	return nil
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
