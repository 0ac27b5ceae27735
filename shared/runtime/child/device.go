package child

// Device is where a model computes. The zero value is the CPU.
type Device struct {
	// UUID names a GPU as NVML does, or for `gpu.count` several, separated by commas.
	UUID string
	// Memory is how many bytes of each may be used. 0 means no limit.
	Memory int64
}

// Share is the device as one of n instances may use it.
func (d Device) Share(n int) Device {
	if d.Memory > 0 {
		d.Memory = max(d.Memory/int64(n), 1)
	}
	return d
}

// Variable is the environment variable that makes CUDA show a process these devices alone, and for the CPU none.
func (d Device) Variable() string { return "CUDA_VISIBLE_DEVICES=" + d.UUID }
