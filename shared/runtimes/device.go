package runtimes

// Device is where a version's instances compute. The zero value is the CPU.
type Device struct {
	// UUID names a GPU as NVML does.
	UUID string
	// Memory is how many bytes of it all instances may use together. 0 means no limit.
	Memory int64
}
