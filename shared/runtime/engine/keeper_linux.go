package engine

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// selfPath is the running binary, even after an upgrade has replaced its file.
func selfPath() (string, error) { return "/proc/self/exe", nil }

// adopt makes this process the parent of all that the engine leaves behind.
// The engine stays in this process's group, which the replica kills should this process be killed.
func adopt(engine *exec.Cmd) error {
	engine.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// endOrphans kills this process's children until it has none. Each that ends leaves its own children to it.
// Only then is the memory of their GPUs free.
func endOrphans(int) {
	self := strconv.Itoa(os.Getpid())
	for {
		ended, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if ended > 0 {
			continue
		}
		paths, _ := filepath.Glob("/proc/[0-9]*/stat")
		for _, path := range paths {
			stat, _ := os.ReadFile(path)
			// The state and the parent follow the name, which may hold anything.
			if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && string(fields[1]) == self {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))) // It matched the pattern.
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		time.Sleep(5 * time.Millisecond)
	}
}
