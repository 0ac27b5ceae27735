package pyenv

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv/lines"
)

const (
	pythonVariable = "JETINFER_PYTHON"
	// uvVersion is fetched for what only uv can install, on a host that has none.
	uvVersion = "0.13.15"
	// quietPeriod is how often a long installation says that it is still running.
	quietPeriod = 15 * time.Second
	// outputWait bounds the wait for a build tool that outlives the installer and holds its output open.
	outputWait = time.Second
)

// installer runs pip or uv, as its settings call for.
type installer struct {
	settings
	// python is an interpreter that has pip, and uv is that program. Either may be empty.
	python, uv string
	// dir is where they run, and named are variables that they get besides the usual ones.
	dir   string
	named []string
	// uvVariables add to the settings.
	uvVariables map[string]string
	log         *slog.Logger
}

// findUV looks on PATH. If the settings need uv, it is otherwise fetched from where packages come from. hostIndex
// goes before the model's own, which may be meant for a few packages.
func (i *installer) findUV(ctx context.Context, hostIndex string) error {
	i.uv, _ = exec.LookPath("uv")
	if i.uv != "" || i.uvReason() == "" {
		return nil
	}
	area, err := cache.Area(cache.Python)
	if err != nil {
		return err
	}
	dir := filepath.Join(area, "uv-"+uvVersion)
	fetcher := *i
	if hostIndex != "" {
		fetcher.index = hostIndex
	}
	err = cache.Build(ctx, dir, func() error {
		i.log.Info("fetching uv, since pip cannot follow a setting", "setting", i.uvReason())
		return fetcher.runPip(ctx, "--no-deps", "--only-binary=:all:", "--target", dir, "uv=="+uvVersion)
	})
	if err != nil && ctx.Err() == nil {
		// Not wrapped, since no other version of Python would help.
		return fmt.Errorf("%s needs uv, which is not on PATH and could not be fetched; install uv: %s", i.uvReason(), err.Error())
	}
	i.uv = filepath.Join(dir, "bin", "uv")
	return err
}

// install runs `install` of whichever installer is right, with the arguments that are its own and then the common ones.
func (i *installer) install(ctx context.Context, forUV, forPip []string, common ...string) error {
	onlyUV := i.uvReason() != "" || i.python == ""
	if !onlyUV && (i.uv == "" || i.needsPip != "") {
		return i.runPip(ctx, slices.Concat(forPip, common)...)
	}
	err := i.runUV(ctx, []string{"pip", "install"}, slices.Concat(forUV, common)...)
	if err == nil || onlyUV || ctx.Err() != nil || mayFitOther(err) {
		return err
	}
	i.log.Info("uv failed; trying pip, which accepts more")
	err = i.runPip(ctx, slices.Concat(forPip, common)...)
	if failure, ok := errors.AsType[*installError](err); ok {
		failure.unrelated = true
	}
	return err
}

func (i *installer) runPip(ctx context.Context, args ...string) error {
	return i.run(ctx, "pip", i.forPip(), append([]string{i.python, "-m", "pip", "install", "--no-compile"}, args...)...)
}

func (i *installer) runUV(ctx context.Context, verb []string, args ...string) error {
	if i.needsPip != "" {
		i.log.Warn("only uv can install this, and it has no equivalent of a setting", "setting", i.needsPip)
	}
	if i.noIndex {
		args = append([]string{"--no-index"}, args...)
	}
	variables := i.forUV()
	maps.Copy(variables, i.uvVariables)
	return i.run(ctx, "uv", variables, slices.Concat([]string{i.uv}, verb, args)...)
}

// run runs a command, with its output as progress in the log. variables replace the host's, and an empty one is unset.
func (i *installer) run(ctx context.Context, program string, variables map[string]string, words ...string) error {
	output := lines.NewWriter(func(line string) { i.log.Info("installer: " + strings.TrimSpace(line)) })
	cmd := command(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = i.dir, output, output, outputWait
	cmd.Env = slices.DeleteFunc(installerEnviron(i.named), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, replaced := variables[name]
		return replaced
	})
	cmd.Env = append(cmd.Env, "NO_COLOR=1", "PYTHONUNBUFFERED=1", "PYTHONPATH=")
	for name, value := range variables {
		if value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	start := time.Now()
	ticker := time.NewTicker(quietPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			i.log.Info("still installing", "elapsed", time.Since(start).Round(time.Second))
		case err := <-exited:
			output.Flush()
			switch {
			case err == nil:
				return nil
			case ctx.Err() != nil:
				return context.Cause(ctx)
			default:
				return &installError{program: program, cause: err, output: output.Tail()}
			}
		}
	}
}

// command is exec.CommandContext with the variables that an installer gets.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = installerEnviron(nil)
	return cmd
}
