package child

import (
	"regexp"
	"slices"
)

// Libraries have no common type for these failures, but they pass on the words of CUDA and of their allocators.
var (
	// fatalCUDA matches the errors after which CUDA fails every call until the process ends, as the runtime describes
	// them, as it names them (CuPy), and as the driver names them (TensorFlow, JAX, Numba). cuBLAS and cuDNN
	// report a kernel's fault only as a failed execution.
	fatalCUDA = regexp.MustCompile(`an illegal (memory access|instruction) was encountered|device-side assert triggered|` +
		`unspecified launch failure|the launch timed out and was terminated|uncorrectable (ECC|NVLink) error|` +
		`(?i:cuda).*(misaligned address|hardware stack error|invalid program counter|not supported on global/shared address space|` +
		`Invalid access of peer GPU memory)|CUDA (error|failure 999): unknown error|` +
		`cudaError(IllegalAddress|IllegalInstruction|Assert|LaunchFailure|LaunchTimeout|ECCUncorrectable|NvlinkUncorrectable|` +
		`MisalignedAddress|HardwareStackError|InvalidPc|InvalidAddressSpace|Contained)\b|` +
		`CUDA_ERROR_(ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|ASSERT|LAUNCH_FAILED|LAUNCH_TIMEOUT|ECC_UNCORRECTABLE|NVLINK_UNCORRECTABLE|` +
		`MISALIGNED_ADDRESS|HARDWARE_STACK_ERROR|INVALID_PC|INVALID_ADDRESS_SPACE|CONTAINED)\b|` +
		`CU(BLAS|DNN)_STATUS_EXECUTION_FAILED`)
	// outOfMemory matches the exceptions of PyTorch, CuPy and TensorFlow by type, and then JAX, CUDA, its libraries
	// and ONNX Runtime's arena by text.
	outOfMemory = regexp.MustCompile(`^(OutOfMemoryError|ResourceExhaustedError): |` +
		`RESOURCE_EXHAUSTED: .*([Oo]ut of memory|[Ff]ailed to allocate)|(?i:cuda).*out of memory|CUDA_ERROR_OUT_OF_MEMORY|` +
		`CU(BLAS|DNN)_STATUS_\w*ALLOC(ATION)?_FAILED|CUFFT_ALLOC_FAILED|` +
		`Failed to allocate memory for requested buffer|Available memory of \d+ is smaller than requested bytes`)
	// unusableGPU matches what CUDA, PyTorch and ONNX Runtime say when they, the driver and the device do not go together.
	unusableGPU = regexp.MustCompile(CannotComputeOn + ` GPU-|no kernel image is available|cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU|` +
		`CUDA driver version is insufficient|cudaErrorInsufficientDriver|NVIDIA driver on your system is too old|Found no NVIDIA driver|` +
		`no CUDA-capable device is detected|No CUDA GPUs are available|CUDA-capable device\(s\) is/are busy or unavailable|` +
		`PTX was compiled with an unsupported toolchain|CU(BLAS|DNN)_STATUS_\w*ARCH_MISMATCH|Torch not compiled with CUDA enabled|` +
		`on a CUDA device but torch\.cuda\.is_available\(\) is False`)
)

// CannotComputeOn is what a host of jetinfer's own puts before a device's UUID, for UnusableGPU to find.
const CannotComputeOn = "cannot compute on"

// UnusableGPU reports whether the message of a failed load says that its library cannot use the device at all.
func UnusableGPU(message string) bool { return unusableGPU.MatchString(message) }

// OutOfMemory reports whether a library's message says that an allocation on the device failed.
func OutOfMemory(message string) bool { return outOfMemory.MatchString(message) }

// cause returns the first of the failure's causes that matches, if any does.
func (f failure) cause(pattern *regexp.Regexp) (string, bool) {
	if i := slices.IndexFunc(f.Causes, pattern.MatchString); i >= 0 {
		return f.Causes[i], true
	}
	return "", false
}

// fatalCause returns the fatal CUDA error that an answer reports, and is empty if it reports none.
func (f frame) fatalCause() string {
	if f.kind != kindFailed && f.kind != kindRefused {
		return ""
	}
	cause, _ := f.failure().cause(fatalCUDA)
	return cause
}
