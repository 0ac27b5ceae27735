package doctor

import (
	"fmt"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/picture"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
)

// GPUs has a finding for each device, and one for whatever keeps a device from being used.
func GPUs() []Finding {
	const check = "gpu"
	host := gpu.Open()
	if host.Count() == 0 {
		return []Finding{{check, Note, fmt.Sprintf("models that require a GPU will not load: %v", host.Problem()),
			"if this host has one, see that `nvidia-smi` lists it (in Docker: --gpus all), and that CUDA_VISIBLE_DEVICES allows it"}}
	}
	var findings []Finding
	for _, device := range host.Devices() {
		memory := picture.Bytes(device.MemoryTotal)
		if device.MemoryUsed != nil {
			memory = picture.Bytes(device.MemoryTotal-*device.MemoryUsed) + " free of " + memory
		}
		findings = append(findings, Finding{Check: check, Verdict: OK, Detail: fmt.Sprintf("%s, %s (%s)", device.Name, memory, device.UUID)})
	}
	if err := host.Problem(); err != nil {
		findings = append(findings, Finding{check, Warn, err.Error(), "set CUDA_VISIBLE_DEVICES to whole GPUs that `nvidia-smi -L` lists"})
	}
	if err := host.CheckLocks(); err != nil {
		findings = append(findings, Finding{check, Fail, err.Error(), "set " + gpu.LocksVariable + " to a folder that all of this host's replicas can write"})
	}
	return findings
}
