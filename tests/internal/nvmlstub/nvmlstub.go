// Package nvmlstub compiles a stand-in for NVIDIA's libnvidia-ml.so.1 and libcuda.so.1, so that
// tests drive the real go-nvml path on a machine that has no GPU.
//
//	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
//	m.Start(gpus.With("model", "big")...)
//
// A Python model whose folder has VRAM as vram.py calls vram.allocate(6), and the
// device then has 6 GiB in use until that process ends.
package nvmlstub

import (
	"cmp"
	_ "embed" // for the sources below
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
)

// GiB is in bytes.
const GiB = 1 << 30

// What every device reports, unless it has NoSensors.
const (
	Name        = "Stand-in GPU"
	Utilization = 0.4
	Watts       = 75.0
	Celsius     = 55.0
)

//go:embed testdata/nvml.c
var source string

// VRAM is the source of the Python module vram, with allocate(gibibytes).
//
//go:embed testdata/vram.py
var VRAM string

// Device is one GPU.
type Device struct {
	Memory int64
	MIG    bool
	// ForeignPIDs lists processes under PIDs that mean nothing here, as a driver does in a container.
	ForeignPIDs bool
	// NoSensors makes utilisation, power and temperature unsupported.
	NoSensors bool
	// Capability is 8.6 unless it is set.
	Capability gpu.Capability
}

// Host is a set of devices, with a folder of reservations of its own.
type Host struct {
	t       testing.TB
	dir     string
	devices int
}

// UUID names the device with an index, on any Host.
func UUID(index int) string { return fmt.Sprintf("GPU-%04d0000-0000-4000-8000-000000000000", index) }

// New compiles a library that has the devices.
func New(t testing.TB, devices ...Device) *Host {
	t.Helper()
	h := &Host{t: t, dir: t.TempDir(), devices: len(devices)}
	var rows strings.Builder
	for i, d := range devices {
		fmt.Fprintf(&rows, "{%q, %q, %d, %t, %t, %t, %d},", UUID(i), Name, d.Memory, d.MIG, d.ForeignPIDs, d.NoSensors, cmp.Or(d.Capability, 86))
		require.NoError(t, os.WriteFile(filepath.Join(h.dir, "total."+UUID(i)), []byte(strconv.FormatInt(d.Memory, 10)), 0o644))
	}
	library := h.compile("libnvidia-ml.so.1", source, "-DDEVICES="+rows.String())
	require.NoError(t, os.Symlink(library, filepath.Join(h.dir, "libcuda.so.1")))
	return h
}

// compile makes a library in the host's folder, and returns its path.
func (h *Host) compile(name, source, define string) string {
	h.t.Helper()
	path := filepath.Join(h.dir, name)
	compile := exec.Command(cmp.Or(os.Getenv("CC"), "cc"), "-shared", "-fPIC", "-w", "-include", "stdbool.h",
		"-DSTATE="+strconv.Quote(h.dir), define, "-o", path, "-x", "c", "-", "-ldl")
	compile.Stdin = strings.NewReader(source)
	output, err := compile.CombinedOutput()
	require.NoError(h.t, err, "%s", output)
	return path
}

// CUDAFails is the variable with which CUDA's start fails with a CUresult. Without it, the driver has
// CUDA 12.8, which is too old for the ONNX Runtime that jetinfer would otherwise download.
func CUDAFails(code int) string { return "NVMLSTUB_CUDA_ERROR=" + strconv.Itoa(code) }

// With puts the variables that give a process these devices before the arguments of mesh.Start.
func (h *Host) With(args ...string) []string {
	uuids := make([]string, h.devices)
	for i := range uuids {
		uuids[i] = UUID(i)
	}
	return append([]string{
		"LD_LIBRARY_PATH=" + strings.TrimSuffix(h.dir+":"+os.Getenv("LD_LIBRARY_PATH"), ":"),
		"CUDA_VISIBLE_DEVICES=" + strings.Join(uuids, ","),
		"NVMLSTUB_STATE=" + h.dir,
		gpu.LocksVariable + "=" + filepath.Join(h.dir, "locks"),
	}, args...)
}

// Occupy takes memory on a device as another program would, until free is called or the test ends.
func (h *Host) Occupy(index int, bytes int64) (free func()) {
	h.t.Helper()
	file, err := os.CreateTemp(h.dir, fmt.Sprintf("%s.%d.", UUID(index), os.Getpid()))
	require.NoError(h.t, err)
	require.NoError(h.t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	_, err = fmt.Fprint(file, bytes)
	require.NoError(h.t, err)
	free = func() { _ = file.Close() }
	h.t.Cleanup(free)
	return free
}

// Exhausted reports whether a model has ever asked a device for more than it had.
func (h *Host) Exhausted() bool {
	_, err := os.Stat(filepath.Join(h.dir, "exhausted"))
	return err == nil
}
