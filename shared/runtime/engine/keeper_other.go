//go:build !linux

package engine

import (
	"os"
	"os/exec"
	"syscall"
)

func selfPath() (string, error) { return os.Executable() }

// adopt gives the engine a process group, which is all that ties its own children to it here.
func adopt(engine *exec.Cmd) error {
	engine.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return nil
}

func endOrphans(group int) { _ = syscall.Kill(-group, syscall.SIGKILL) }
