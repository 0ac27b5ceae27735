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
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// Command is the argument with which this program must call Serve.
const Command = "runner"

// hostConfig is what a child is told to load.
type hostConfig struct {
	Model, Dir, Entry string
	// Outputs are the names of those to compute.
	Outputs []string
	// Device without a UUID is the CPU, which is how all but CUDA itself is tested.
	Device child.Device
}

// LoadOn starts one instance of v.Entry in dir, in a child process that computes on device with the CUDA provider.
// If that cannot be used, the load fails. ctx bounds only the load.
func LoadOn(ctx context.Context, v *spec.Version, dir string, device child.Device, log *slog.Logger) (*child.Instance, error) {
	variables, err := findGPULibrary(ctx, log)
	if err != nil {
		return nil, err
	}
	return startChild(ctx, v, dir, device, variables, log)
}

func startChild(ctx context.Context, v *spec.Version, dir string, device child.Device, variables []string, log *slog.Logger) (*child.Instance, error) {
	config := hostConfig{Model: v.Model, Dir: dir, Entry: v.Entry, Device: device, Outputs: tensor.NameList(v.Outputs)}
	variables = append(variables, device.Variable(), "JETINFER_CACHE="+os.Getenv("JETINFER_CACHE"))
	commands := func(context.Context) (host, guard *exec.Cmd, err error) {
		// This is the running binary even after an upgrade has replaced its file.
		self := "/proc/self/exe"
		if runtime.GOOS != "linux" {
			self, err = os.Executable()
		}
		// The model's name is for whoever lists processes.
		return &exec.Cmd{Path: self, Args: []string{os.Args[0], Command, "--", v.Model}, Env: append(pyenv.Environ(), variables...)}, nil, err
	}
	program := child.Program{Name: "ONNX Runtime", Commands: commands, Config: config}
	return child.Start(ctx, v, program, log.With("model", v.Model, "version", v.Number))
}

// Serve is the child that LoadOn starts. When it returns, the process must exit.
func Serve() error {
	return child.Serve(func(body []byte) (infer.Runner, error) {
		var config hostConfig
		if err := json.Unmarshal(body, &config); err != nil {
			return nil, err
		}
		v := &spec.Version{Model: config.Model, Entry: config.Entry}
		for _, name := range config.Outputs {
			v.Outputs = append(v.Outputs, tensor.Info{Name: name})
		}
		s, err := openSession(context.Background(), v, config.Dir, runtime.GOMAXPROCS(0), config.Device, slog.New(slog.DiscardHandler))
		if err != nil {
			return nil, err
		}
		defer s.release()
		r, err := newRunner(s)
		if config.Device.UUID == "" {
			return hosted{r, cpuArena}, err
		}
		return hosted{r, gpuArena}, err
	})
}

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
