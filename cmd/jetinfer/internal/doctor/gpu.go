package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/picture"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// trialMemory is what a test inference reserves.
const trialMemory = 1 << 30

// System describes the host for a bug report. It names only variables that hold no secret.
func System(release string) Finding {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only on a bad pointer.
	lines := []string{fmt.Sprintf("%s on %s %s %s", release,
		unix.ByteSliceToString(system.Sysname[:]), unix.ByteSliceToString(system.Release[:]), unix.ByteSliceToString(system.Machine[:]))}
	for _, name := range []string{
		"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "NVIDIA_TF32_OVERRIDE", "LD_LIBRARY_PATH", "JETINFER_ONNXRUNTIME",
	} {
		if value, set := os.LookupEnv(name); set {
			lines = append(lines, name+"="+value)
		}
	}
	return Finding{Check: "system", Verdict: Note, Detail: strings.Join(lines, "\n")}
}

// GPUs has a finding for each device, for CUDA, and for whatever keeps a device from being used.
// With try, each device also runs a model, and a host on which none can is a failure.
func GPUs(ctx context.Context, try bool, log *slog.Logger) []Finding {
	const check = "gpu"
	absent, unusable := Note, Warn
	if try {
		absent, unusable = Fail, Fail
	}
	host := gpu.Open()
	if host.Count() == 0 {
		return []Finding{{check, absent, fmt.Sprintf("models that require a GPU will not load: %v", host.Problem()),
			"if this host has one, see that `nvidia-smi` lists it (in Docker: --gpus all), and that CUDA_VISIBLE_DEVICES allows it"}}
	}
	var findings []Finding
	for _, device := range host.Devices() {
		memory := picture.Bytes(device.MemoryTotal)
		if device.MemoryUsed != nil {
			memory = picture.Bytes(device.MemoryTotal-*device.MemoryUsed) + " free of " + memory
		}
		detail := fmt.Sprintf("%s, %s, compute capability %v (%s)", device.Name, memory, device.Capability, device.UUID)
		findings = append(findings, Finding{Check: check, Verdict: OK, Detail: detail})
	}
	if err := host.Problem(); err != nil {
		findings = append(findings, Finding{check, Warn, err.Error(), "set CUDA_VISIBLE_DEVICES to whole GPUs that `nvidia-smi -L` lists"})
	}
	if err := host.CheckLocks(); err != nil {
		findings = append(findings, Finding{check, Fail, err.Error(), "set " + gpu.LocksVariable + " to a folder that all of this host's replicas can write"})
	}
	driver := "driver " + cmp.Or(gpu.DriverVersion(), "of unknown version")
	version, err := host.CheckCUDA(ctx)
	if err != nil {
		return append(findings, explained("cuda", unusable, fmt.Errorf("no model can use a GPU with %s: %w", driver, err)))
	}
	findings = append(findings, Finding{Check: "cuda", Verdict: OK, Detail: fmt.Sprintf("%s starts, and supports CUDA up to %v", driver, version)})
	for _, device := range host.Devices() {
		if err := cmp.Or(onnx.Runtime{}.Suits(device.Capability), onnx.CheckDriver(version)); err != nil {
			findings = append(findings, explained("inference", unusable, fmt.Errorf("ONNX models cannot use %s: %w", device.UUID, err)))
		} else if try {
			findings = append(findings, tryDevice(ctx, host, device.UUID, log))
		}
	}
	return findings
}

// tryDevice reserves room as a model does, so that it takes none from those that are being served.
func tryDevice(ctx context.Context, host *gpu.Host, uuid string, log *slog.Logger) Finding {
	const check = "inference"
	// The reservation is not held through a download.
	if err := onnx.InstallForGPU(ctx, log); err != nil {
		return explained(check, Fail, err)
	}
	one := host.Where(func(d gpu.Device) error {
		if d.UUID != uuid {
			return errors.New("it is another")
		}
		return nil
	})
	reservation := one.NewReservation(gpu.Request{Model: "jetinfer doctor", Need: spec.GPU{Memory: trialMemory}})
	defer reservation.Release()
	if answer, err := reservation.TakeFree(); err != nil {
		return explained(check, Fail, err)
	} else if answer.Device == "" {
		return Finding{check, Warn, fmt.Sprintf("%s was not tried, since it has no %s that is free and not reserved", uuid, picture.Bytes(trialMemory)),
			"stop what is using it, and run this again"}
	}
	began, before, memory := time.Now(), one.Devices()[0].MemoryUsed, ""
	err := onnx.TryGPU(ctx, child.Device{UUID: uuid, Memory: trialMemory}, func() {
		if after := one.Devices()[0].MemoryUsed; before != nil && after != nil && *after > *before {
			memory = ", with " + picture.Bytes(*after-*before) + " more of the device in use"
		}
	}, log)
	if err != nil {
		return Finding{check, Fail, err.Error(), "if the cause is not in that message, report it with all of this output"}
	}
	return Finding{Check: check, Verdict: OK, Detail: fmt.Sprintf("%s gave the right answer with ONNX Runtime, cuBLAS and cuDNN, and refused a bad index, in %v%s",
		uuid, time.Since(began).Round(time.Millisecond), memory)}
}
