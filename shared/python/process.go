package python

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jetinfer/jetinfer/shared/pyenv"
	"github.com/jetinfer/jetinfer/shared/pyenv/lines"
)

const (
	// guardScript leads the host's process group, and kills the group when its input
	// closes, as it does however this process ends. Being a process of its own, it
	// works while the model holds the GIL.
	guardScript = "import os; os.read(0, 1); os.killpg(0, 9)"
	// outputWait bounds the wait for a process that left the group and holds the output open.
	outputWait = 500 * time.Millisecond
	// groupWait bounds the wait for killed processes, which a driver can hold up.
	groupWait = 30 * time.Second
	groupPoll = 5 * time.Millisecond
	// maxTail bounds the standard error that is quoted in an error.
	maxTail = 2000
)

// process is a running host, with its guard and whatever the model starts.
type process struct {
	host   *exec.Cmd
	stderr *lines.Writer
	// exited closes when the host has ended, its group has too, and its output is in the log.
	exited chan struct{}
	// fault is why this process killed the host, if it did.
	fault atomic.Pointer[string]
}

// startProcess runs script with files as its descriptors from 3 on.
func startProcess(python, script string, variables []string, files []*os.File, log *slog.Logger) (*process, error) {
	guard := exec.Command(python, "-I", "-S", "-c", guardScript)
	guard.Env, guard.SysProcAttr = pyenv.Environ(), &syscall.SysProcAttr{Setpgid: true}
	// guard holds the pipe open until its Wait.
	if _, err := guard.StdinPipe(); err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, err
	}
	p := &process{host: exec.Command(python, "-u", script), exited: make(chan struct{})}
	// The host moves to the model's folder only after its own imports.
	p.host.Dir, p.host.Env, p.host.ExtraFiles = filepath.Dir(script), append(environment(python), variables...), files
	p.host.SysProcAttr = hostAttributes(guard.Process.Pid)
	started := make(chan error)
	go p.run(guard, started, log)
	if err := <-started; err != nil {
		<-p.exited
		return nil, err
	}
	return p, nil
}

// run starts the host, waits for its end and cleans up after it.
func (p *process) run(guard *exec.Cmd, started chan<- error, log *slog.Logger) {
	// The parent-death signal fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)

	output := outputs{log: log}
	defer output.drain()
	defer func() {
		// The group's id cannot be reused before the guard has been waited for.
		_ = syscall.Kill(-guard.Process.Pid, syscall.SIGKILL)
		_ = guard.Wait()
		awaitGroup(guard.Process.Pid, log)
	}()
	var err error
	if p.host.Stdout, _, err = output.add("stdout"); err == nil {
		p.host.Stderr, p.stderr, err = output.add("stderr")
	}
	if err == nil {
		err = p.host.Start()
	}
	started <- err
	if err == nil {
		_ = p.host.Wait()
	}
}

// awaitGroup waits for the end of a killed group, since only then is its GPU memory free.
func awaitGroup(group int, log *slog.Logger) {
	for deadline := time.Now().Add(groupWait); syscall.Kill(-group, 0) == nil && groupRuns(group); time.Sleep(groupPoll) {
		if time.Now().After(deadline) {
			log.Warn("processes that the model started were killed but have not ended", "group", group, "waited", groupWait)
			return
		}
	}
}

func (p *process) kill() { _ = p.host.Process.Kill() }

// killFor keeps the log from blaming the kill on a lack of memory.
func (p *process) killFor(fault string) {
	p.fault.Store(&fault)
	p.kill()
}

// awaitExit reports whether the process ends within patience.
func (p *process) awaitExit(patience time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(patience):
		return false
	}
}

// describeExit says how a process that has exited ended, with its last words.
func (p *process) describeExit() string {
	if fault := p.fault.Load(); fault != nil {
		return *fault
	}
	text := fmt.Sprintf("exited with status %d", p.host.ProcessState.ExitCode())
	if status, ok := p.host.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		text = "was killed by " + unix.SignalName(status.Signal())
		if status.Signal() == syscall.SIGKILL {
			text += ", which often means that the machine or container ran out of memory"
		}
	}
	if tail := p.stderr.Tail(); tail != "" {
		text += "; its last output:\n" + strings.ToValidUTF8(tail[max(0, len(tail)-maxTail):], "")
	}
	return text
}

func environment(python string) []string {
	env := append(pyenv.Environ(), "PYTHONIOENCODING=utf-8:backslashreplace")
	// As activating a virtual environment does, so that the model finds its packages' programs.
	bin := filepath.Dir(python)
	if _, err := os.Stat(filepath.Join(bin, "..", "pyvenv.cfg")); err == nil {
		env = append(env, "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	}
	return env
}

// outputs copies a process's output to the log. With exec's own pipes, Wait would
// not return while a process that the model started was still running.
type outputs struct {
	log              *slog.Logger
	readers, writers []*os.File
	copying          sync.WaitGroup
}

func (o *outputs) add(stream string) (*os.File, *lines.Writer, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	o.readers, o.writers = append(o.readers, reader), append(o.writers, writer)
	sink := lines.NewWriter(func(line string) { o.log.Info(line, "stream", stream) })
	o.copying.Go(func() {
		defer reader.Close()
		_, _ = io.Copy(sink, reader)
		sink.Flush()
	})
	return writer, sink, nil
}

func (o *outputs) drain() {
	for i, reader := range o.readers {
		_ = o.writers[i].Close()
		_ = reader.SetReadDeadline(time.Now().Add(outputWait))
	}
	o.copying.Wait()
}
