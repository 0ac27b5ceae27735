package gpu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// CheckCommand is the argument with which this program must call Check.
const CheckCommand = "check-cuda"

// checkTimeout allows for a driver that has to bring up every device of a large host first.
const checkTimeout = 2 * time.Minute

// Capability is a device's compute capability, as 10 * major + minor. It is 0 if the driver does not tell.
type Capability int

func (c Capability) String() string {
	if c == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%d.%d", c/10, c%10)
}

// CUDAVersion is the newest CUDA that a driver supports, as 1000 * major + 10 * minor.
type CUDAVersion int

func (v CUDAVersion) String() string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// startedCUDA is a CUDAVersion once a check has passed. Like the list of devices, it then holds for the life of the process.
var startedCUDA atomic.Int64

// CheckCUDA reports whether programs can start CUDA on the devices, which NVML's listing them does not show: CUDA
// has a library and a kernel module of its own. It asks a new process, since CUDA never gets over a failed start.
func (h *Host) CheckCUDA(ctx context.Context) (CUDAVersion, error) {
	if version := startedCUDA.Load(); version != 0 {
		return CUDAVersion(version), nil
	}
	uuids := make([]string, len(h.devices))
	for i, d := range h.devices {
		uuids[i] = d.uuid
	}
	bounded, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// This is the running binary even after an upgrade has replaced its file. Only Linux has devices.
	check := exec.CommandContext(bounded, "/proc/self/exe", CheckCommand)
	check.Env, check.WaitDelay = append(os.Environ(), visibleVariable+"="+strings.Join(uuids, ",")), time.Second
	output, err := check.Output()
	answer := strings.TrimSpace(string(output))
	switch version, _ := strconv.Atoi(answer); {
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case bounded.Err() != nil:
		return 0, fmt.Errorf("CUDA has not started after %v; look for errors of the NVIDIA driver in `dmesg`", checkTimeout)
	case err == nil && version > 0:
		startedCUDA.Store(int64(version))
		return CUDAVersion(version), nil
	case answer == "":
		return 0, fmt.Errorf("the process that was to start CUDA ended without an answer: %w", err)
	}
	return 0, errors.New(answer)
}

// Check is the process that CheckCUDA starts. It prints the version or the error, and returns the exit code.
func Check(out io.Writer) int {
	version, err := startCUDA()
	if err != nil {
		fmt.Fprintln(out, err)
		return 1
	}
	fmt.Fprintln(out, int(version))
	return 0
}

// cudaFailure explains a CUresult of cuInit.
func cudaFailure(code int, text string) error {
	advice, known := map[int]string{
		34:  "this libcuda.so.1 is the toolkit's stub, so take its folder off LD_LIBRARY_PATH",
		100: "see that this user may open /dev/nvidia*, and that a container has been given the devices",
		802: "a host with NVSwitch needs nvidia-fabricmanager running, in the driver's version",
		803: "the driver's library and its kernel module differ in version, so restart the host if it has been upgraded",
		804: "take CUDA's compat folder off the library path, since this GPU cannot use it",
		999: "see that /dev/nvidia-uvm exists and can be opened, and if not, run `nvidia-modprobe -u -c 0` as root",
	}[code]
	if !known {
		advice = "look for errors of the NVIDIA driver in `dmesg`"
	}
	return fmt.Errorf("CUDA does not start (error %d: %s); %s", code, text, advice)
}
