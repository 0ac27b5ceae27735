// Package children keeps replica processes running.
package children

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

const (
	firstRestart = time.Second
	// maxRestart caps the pause between tries. A process that lived this long starts the pauses anew.
	maxRestart = 30 * time.Second
)

// Child is one replica. Whenever its process ends unasked, another takes its place.
type Child struct {
	pid     atomic.Int64
	crashes atomic.Int64
	stop    context.CancelFunc
	done    chan struct{}
}

// Start runs what command makes, which must be this program, from exec.CommandContext with the given context.
// After Stop, a process has patience to drain before it is killed.
func Start(command func(context.Context) *exec.Cmd, patience time.Duration, log *slog.Logger) *Child {
	ctx, stop := context.WithCancel(context.Background())
	c := &Child{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		runtime.LockOSThread() // The kernel signals a child when the thread that started it ends.
		defer runtime.UnlockOSThread()
		for pause := firstRestart; ; pause = min(2*pause, maxRestart) {
			began := time.Now()
			err := c.run(command(ctx), patience)
			if ctx.Err() != nil {
				return
			}
			if time.Since(began) > maxRestart {
				pause = firstRestart
				c.crashes.Store(0)
			}
			c.crashes.Add(1)
			log.Warn("a replica has ended; starting another", "after", pause, "reason", err)
			if broker.Sleep(ctx, pause) != nil {
				return
			}
		}
	}()
	return c
}

func (c *Child) run(cmd *exec.Cmd, patience time.Duration) error {
	cmd.Path, cmd.SysProcAttr, cmd.WaitDelay = ownProgram(cmd.Path), attributes(), patience
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		return err
	}
	c.pid.Store(int64(cmd.Process.Pid))
	defer c.pid.Store(0)
	return cmd.Wait()
}

// ownProgram is the running binary even after an upgrade has replaced or removed its file.
// Until then it is the path, which gives the process its name.
func ownProgram(path string) string {
	const running = "/proc/self/exe"
	own, err := os.Stat(running)
	if err != nil {
		return path // Only Linux has it.
	}
	if file, err := os.Stat(path); err == nil && os.SameFile(own, file) {
		return path
	}
	return running
}

// PID is 0 between processes.
func (c *Child) PID() int { return int(c.pid.Load()) }

// Crashing reports whether its last processes have all ended soon after their start.
func (c *Child) Crashing() bool { return c.crashes.Load() > 1 }

// Stop tells the process to drain, and does not wait.
func (c *Child) Stop() { c.stop() }

// Wait returns once a child that was stopped has ended.
func (c *Child) Wait() { <-c.done }
