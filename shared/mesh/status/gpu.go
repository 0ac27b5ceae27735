package status

// GPU is one device as a process on its host sees it. Its JSON form is public.
// A reading that the device does not give is nil.
type GPU struct {
	UUID string `json:"uuid"`
	Name string `json:"name"`
	Host string `json:"host"`
	// MemoryUsed is what the driver reports, whoever uses it.
	MemoryTotal int64  `json:"memory_total_bytes"`
	MemoryUsed  *int64 `json:"memory_used_bytes,omitempty"`
	// Utilization is the share of time in which any kernel ran, from 0 to 1.
	Utilization *float64 `json:"utilization,omitempty"`
	Power       *float64 `json:"power_watts,omitempty"`
	Temperature *float64 `json:"temperature_celsius,omitempty"`
	// Holders are all of the host's reservations, not only the reporting process's.
	Holders []GPUHolder `json:"holders"`
}

// GPUHolder is one reservation on a device.
type GPUHolder struct {
	Model   string `json:"model"`
	Version int    `json:"version"`
	// Replica is the ID in the holder's reports.
	Replica   string `json:"replica"`
	Reserved  int64  `json:"reserved_bytes"`
	Exclusive bool   `json:"exclusive,omitempty"`
}
