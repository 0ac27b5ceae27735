package onnx

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// Command is the argument with which this program must call Serve.
const Command = "runner"

const (
	// usualOverhead stands for what CUDA's context, cuBLAS and cuDNN take in a process, where the driver does not tell.
	usualOverhead = 512 << 20
	// mostOverhead is more than they ever take. In a container, such a reading is that of a host's process with the same PID.
	mostOverhead = 2 << 30
	// leastArena is kept for the model even if that takes an instance beyond its share.
	leastArena = 128 << 20
)

// hostConfig is what a child is told to load.
type hostConfig struct {
	Model, Dir, Entry string
	// Inputs are the names of those that callers may give, and Outputs of those to compute.
	Inputs, Outputs []string
	Options         modeldir.ONNXOptions
	// Device without a UUID is the CPU.
	Device child.Device
}

// LoadOn starts one instance of v.Entry in dir, in a child process that computes on device with the CUDA provider.
// The load fails unless a small model gives the right answer there first. ctx bounds only the load.
func LoadOn(ctx context.Context, v *spec.Version, dir string, device child.Device, log *slog.Logger) (*child.Instance, error) {
	variables, err := findGPULibrary(ctx, log)
	if err != nil {
		return nil, err
	}
	return startChild(ctx, v, dir, device, variables, log)
}

func startChild(ctx context.Context, v *spec.Version, dir string, device child.Device, variables []string, log *slog.Logger) (*child.Instance, error) {
	options, err := modeldir.ReadONNXOptions(v)
	if err != nil {
		return nil, err
	}
	config := hostConfig{Model: v.Model, Dir: dir, Entry: v.Entry, Device: device, Outputs: tensor.NameList(v.Outputs), Options: options}
	config.Inputs = tensor.NameList(v.Inputs)
	log = log.With("model", v.Model, "version", v.Number)
	if device.Memory > 0 && device.Memory < usualOverhead+leastArena {
		log.Warn("an instance will take more than its share of `gpu.memory`, since CUDA itself needs about 512MiB of that", "share", device.Memory)
	}
	variables = append(variables, device.Variable(), "JETINFER_CACHE="+os.Getenv("JETINFER_CACHE"))
	commands := func(context.Context) (program, guard *exec.Cmd, err error) {
		// This is the running binary even after an upgrade has replaced its file.
		self := "/proc/self/exe"
		if runtime.GOOS != "linux" {
			self, err = os.Executable()
		}
		// The model's name is for whoever lists processes.
		return &exec.Cmd{Path: self, Args: []string{os.Args[0], Command, "--", v.Model}, Env: append(pyenv.Environ(), variables...)}, nil, err
	}
	program := child.Program{Name: "ONNX Runtime", Commands: commands, Config: config}
	return child.Start(ctx, v, program, log)
}

// Serve is the child that LoadOn starts. When it returns, the process must exit.
func Serve() error {
	return child.Serve(func(body []byte) (infer.Runner, error) {
		var config hostConfig
		if err := json.Unmarshal(body, &config); err != nil {
			return nil, err
		}
		v := &spec.Version{Model: config.Model, Entry: config.Entry}
		for _, name := range config.Inputs {
			v.Inputs = append(v.Inputs, tensor.Info{Name: name})
		}
		for _, name := range config.Outputs {
			v.Outputs = append(v.Outputs, tensor.Info{Name: name})
		}
		return host(context.Background(), v, config, slog.New(slog.DiscardHandler))
	})
}

func host(ctx context.Context, v *spec.Version, config hostConfig, log *slog.Logger) (infer.Runner, error) {
	how := setup{ONNXOptions: config.Options, threads: runtime.GOMAXPROCS(0), onGPU: config.Device.UUID != ""}
	arena := cpuArena
	if how.onGPU {
		overhead, err := startGPU(ctx, config.Device.UUID, log)
		if err != nil {
			return nil, err
		}
		arena, how.arena = gpuArena, arenaSize(config.Device.Memory, overhead)
	}
	s, err := openSession(ctx, v, config.Dir, how, log)
	if err != nil && how.arena > 0 && child.OutOfMemory(err.Error()) {
		return nil, fmt.Errorf("%w; raise `gpu.memory`, of which each instance has %dMiB, and %dMiB beside what CUDA itself needs",
			err, config.Device.Memory>>20, how.arena>>20)
	} else if err != nil {
		return nil, err
	}
	defer s.release()
	r, err := newRunner(s)
	return hosted{r, arena}, err
}

// startGPU proves the one device that this process sees, and returns how much of its memory CUDA itself has taken.
func startGPU(ctx context.Context, uuid string, log *slog.Logger) (overhead int64, err error) {
	devices := gpu.Open()
	api, err := startRuntime(ctx, log)
	if err == nil {
		err = prove(ctx, api, func() { overhead = devices.OwnMemory() })
	}
	if err != nil {
		for _, d := range devices.Devices() {
			uuid = fmt.Sprintf("%s (%s, compute capability %v)", d.UUID, d.Name, d.Capability)
		}
		return 0, fmt.Errorf("ONNX Runtime %s %s: %w", child.CannotComputeOn, uuid, err)
	}
	if overhead == 0 || overhead > mostOverhead {
		overhead = usualOverhead
	}
	return overhead, nil
}

// arenaSize is what is left of an instance's share for weights and runs. The provider's limit counts nothing else. 0 is no limit.
func arenaSize(share, overhead int64) int64 { return max(share-overhead, min(share, leastArena)) }

// hosted is the one instance of a child.
type hosted struct {
	*runner
	// arena names the memory that it computes in.
	arena string
}

// Run gives a batch that ran out of memory a second try in an empty arena. The arena never joins
// the blocks that it took for earlier batches, so it can be at its limit with all of them free.
func (h hosted) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	outputs, err := h.runner.Run(ctx, batch)
	if err == nil || !child.OutOfMemory(err.Error()) {
		return outputs, err
	}
	if err := h.session.shrinkArena(h.arena, batch.Inputs); err != nil {
		return nil, fmt.Errorf("emptying the arena: %w", err)
	}
	return h.runner.Run(ctx, batch)
}
