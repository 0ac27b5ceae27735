package engine

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// KeeperCommand is the first argument for which jetinfer must call Keep with the others, and exit with the result.
	KeeperCommand = "keeper"
	// privatePrefix starts the name of an engine's private folder.
	privatePrefix = "jetinfer-engine-"
	// termWait is how long an engine has to end by itself. It has no work left by then.
	termWait = 2 * time.Second

	// The keeper's statuses are a shell's.
	statusNotRun, statusSignal = 127, 128
)

// Keep runs an engine until it ends or this process's input closes, as that does however the replica ends.
// It then ends whatever the engine has started, and removes the engine's private folder, which is the first argument.
//
// The kernel's signal for a parent's death would reach only the engine itself, and a signal to a
// process group misses the workers that have left it. So this takes a process of its own, which inherits all orphans.
func Keep(arguments []string) (status int) {
	if len(arguments) < 2 || !strings.HasPrefix(filepath.Base(arguments[0]), privatePrefix) {
		fmt.Fprintln(os.Stderr, "this command is for jetinfer's own use")
		return statusNotRun
	}
	defer os.RemoveAll(arguments[0])
	runtime.LockOSThread() // The parent-death signal fires when the starting thread ends.
	unwanted := make(chan os.Signal, 1)
	signal.Notify(unwanted, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	engine := exec.Command(arguments[1], arguments[2:]...)
	engine.Stdout, engine.Stderr = os.Stdout, os.Stderr
	err := adopt(engine)
	if err == nil {
		err = engine.Start()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return statusNotRun
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		unwanted <- syscall.SIGHUP
	}()
	go func() {
		<-unwanted
		_ = engine.Process.Signal(syscall.SIGTERM)
		time.Sleep(termWait)
		_ = engine.Process.Kill()
	}()
	ending := awaitChild(engine.Process.Pid)
	endOrphans(engine.Process.Pid)
	if ending.Signaled() {
		return statusSignal + int(ending.Signal())
	}
	return ending.ExitStatus()
}

// awaitChild also collects the orphans that end meanwhile.
func awaitChild(pid int) (ending syscall.WaitStatus) {
	for {
		ended, err := syscall.Wait4(-1, &ending, 0, nil)
		if ended == pid || err != nil && err != syscall.EINTR {
			return ending
		}
	}
}
