//go:build cgo

package gpu

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// driverDevices lists the devices in NVML's order. The library stays loaded
// for good, since go-nvml keeps its state in globals that are not all locked.
var driverDevices = sync.OnceValues(func() ([]device, error) {
	switch ret := nvml.Init(); ret {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return nil, errors.New("no NVIDIA driver was found (libnvidia-ml.so.1 cannot be loaded)")
	default:
		return nil, fmt.Errorf("the NVIDIA driver does not start: %w", ret)
	}
	count, ret := nvml.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return nil, fmt.Errorf("the NVIDIA driver cannot count its GPUs: %w", ret)
	}
	devices := make([]device, count)
	for i := range devices {
		devices[i] = openDevice(i)
	}
	return devices, nil
})

// DriverVersion is that of NVIDIA's driver, such as "580.65.06", or empty if it is not known.
func DriverVersion() string {
	if _, err := driverDevices(); err != nil || !offers("nvmlSystemGetDriverVersion") {
		return ""
	}
	version, _ := nvml.SystemGetDriverVersion()
	return version
}

// offers must be asked before any call that a driver may lack: the dynamic linker would end the process.
func offers(function string) bool { return nvml.Extensions().LookupSymbol(function) == nil }

func openDevice(index int) (d device) {
	handle, ret := nvml.DeviceGetHandleByIndex(index)
	if ret == nvml.SUCCESS {
		d.uuid, ret = handle.GetUUID()
	}
	if ret == nvml.SUCCESS && offers("nvmlDeviceGetMigMode") {
		if mode, _, ret := handle.GetMigMode(); ret == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
			d.unusable = fmt.Errorf("%s is in MIG mode, which jetinfer does not support", d.uuid)
			return d
		}
	}
	var memory nvml.Memory
	if ret == nvml.SUCCESS {
		memory, ret = handle.GetMemoryInfo()
	}
	if ret != nvml.SUCCESS {
		d.unusable = fmt.Errorf("GPU %d cannot be read: %w", index, ret)
		return d
	}
	if offers("nvmlDeviceGetName") {
		d.name, _ = handle.GetName()
	}
	if offers("nvmlDeviceGetCudaComputeCapability") {
		if major, minor, ret := handle.GetCudaComputeCapability(); ret == nvml.SUCCESS {
			d.capability = Capability(10*major + minor)
		}
	}
	d.total, d.sensors = int64(memory.Total), nvmlSensors{handle}
	return d
}

type nvmlSensors struct{ handle nvml.Device }

func (s nvmlSensors) used() (int64, error) {
	memory, ret := s.handle.GetMemoryInfo()
	if ret != nvml.SUCCESS {
		return 0, ret
	}
	return int64(memory.Total - memory.Free), nil // This includes what the driver keeps for itself.
}

func (s nvmlSensors) processes() map[int]int64 {
	if !offers("nvmlDeviceGetComputeRunningProcesses_v3") {
		return nil
	}
	list, _ := s.handle.GetComputeRunningProcesses()
	bytes := map[int]int64{}
	for _, process := range list {
		if process.UsedGpuMemory > math.MaxInt64 { // The mark for "not available".
			return nil
		}
		bytes[int(process.Pid)] += int64(process.UsedGpuMemory)
	}
	return bytes
}

func (s nvmlSensors) activity(into *Device) {
	if offers("nvmlDeviceGetUtilizationRates") {
		if rates, ret := s.handle.GetUtilizationRates(); ret == nvml.SUCCESS {
			into.Utilization = new(float64(rates.Gpu) / 100)
		}
	}
	if offers("nvmlDeviceGetPowerUsage") {
		if milliwatts, ret := s.handle.GetPowerUsage(); ret == nvml.SUCCESS {
			into.Power = new(float64(milliwatts) / 1000)
		}
	}
	if offers("nvmlDeviceGetTemperature") {
		if celsius, ret := s.handle.GetTemperature(nvml.TEMPERATURE_GPU); ret == nvml.SUCCESS {
			into.Temperature = new(float64(celsius))
		}
	}
}
