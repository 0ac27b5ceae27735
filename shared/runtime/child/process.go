package child

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv/lines"
)

const (
	// outputWait bounds the wait for a process that left the group and holds the output open.
	outputWait = 500 * time.Millisecond
	// groupWait bounds the wait for killed processes, which a driver can hold up.
	groupWait = 30 * time.Second
	groupPoll = 5 * time.Millisecond
	// maxTail bounds the standard error that is quoted to operators.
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

// startProcess runs host in a group of its own, or in that of guard unless it is nil.
func startProcess(host, guard *exec.Cmd, log *slog.Logger) (*process, error) {
	host.SysProcAttr = hostAttributes(0)
	if guard != nil {
		guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		// guard holds the pipe open until its Wait.
		if _, err := guard.StdinPipe(); err != nil {
			return nil, err
		}
		if err := guard.Start(); err != nil {
			return nil, err
		}
		host.SysProcAttr = hostAttributes(guard.Process.Pid)
	}
	p := &process{host: host, exited: make(chan struct{})}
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
	if guard != nil {
		defer endGroup(guard, log)
	}
	var err error
	p.host.Stdout, _, err = output.add("stdout")
	if err == nil {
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

// endGroup kills the guard's group and waits for its end, since only then is its GPU memory free.
func endGroup(guard *exec.Cmd, log *slog.Logger) {
	// The group's id cannot be reused before the guard has been waited for.
	group := guard.Process.Pid
	_ = syscall.Kill(-group, syscall.SIGKILL)
	_ = guard.Wait()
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

// describeExit says how a process that has exited ended.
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
	return text
}

// lastOutput continues describeExit with the end of the standard error, if the process has ended by itself. It is for the
// log and for a failed load only: once a process has served requests, what it printed may be about any of their callers.
func (p *process) lastOutput() string {
	if p.fault.Load() != nil {
		return ""
	}
	tail := p.stderr.Tail()
	if tail == "" {
		return ""
	}
	return "; its last output:\n" + strings.ToValidUTF8(tail[max(0, len(tail)-maxTail):], "")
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
	sink := lines.NewLevelWriter(func(level slog.Level, text string) { o.log.Log(context.Background(), level, text, "stream", stream) })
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
