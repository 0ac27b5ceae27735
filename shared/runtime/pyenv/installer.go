package pyenv

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv/lines"
)

const (
	pythonVariable = "JETINFER_PYTHON"
	// quietPeriod is how often a long installation says that it is still running.
	quietPeriod = 15 * time.Second
	// outputWait bounds the wait for a build tool that outlives the installer and holds its output open.
	outputWait = time.Second
)

// runInstaller runs a command in dir, with its output as progress in the log. named are variables that it gets besides the usual ones.
func runInstaller(ctx context.Context, dir string, named []string, log *slog.Logger, words ...string) error {
	output := lines.NewWriter(func(line string) { log.Info("installer: " + strings.TrimSpace(line)) })
	cmd := command(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, output, output, outputWait
	// The user's settings for indexes and certificates apply; those that choose where to install do not.
	cmd.Env = append(installerEnviron(named), "NO_COLOR=1", "PYTHONUNBUFFERED=1", "PYTHONPATH=", "PIP_NO_INPUT=1", "PIP_USER=0",
		"PIP_REQUIRE_VIRTUALENV=0", "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_ROOT_USER_ACTION=ignore")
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
			log.Info("still installing", "elapsed", time.Since(start).Round(time.Second))
		case err := <-exited:
			output.Flush()
			switch {
			case err == nil:
				return nil
			case ctx.Err() != nil:
				return context.Cause(ctx)
			default:
				return fmt.Errorf("%s ended with %w:\n%s", filepath.Base(words[0]), err, output.Tail())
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
