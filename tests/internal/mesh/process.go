package mesh

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait for an event. It allows for installing a library on a slow, busy machine.
const Patience = 5 * time.Minute

// Process is a running jetinfer command. It is killed when the test ends.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}

	mu      sync.Mutex // guards the rest
	output  bytes.Buffer
	stdout  bytes.Buffer
	written chan struct{}
}

// Start runs jetinfer in the repository's root. Leading arguments of the form NAME=value are variables.
func Start(t testing.TB, args ...string) *Process {
	t.Helper()
	return startUnder(t, nil, args...)
}

// startUnder is Start through a command that ends by executing its further arguments.
func startUnder(t testing.TB, wrapper []string, args ...string) *Process {
	t.Helper()
	env := os.Environ()
	for ; len(args) > 0 && strings.Contains(args[0], "=") && !strings.HasPrefix(args[0], "-"); args = args[1:] {
		env = append(env, args[0])
	}
	line := slices.Concat(wrapper, []string{Binary()}, args)
	p := &Process{t: t, cmd: exec.Command(line[0], line[1:]...), exited: make(chan struct{}), written: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.WaitDelay = Path(), env, time.Second
	p.cmd.Stdout, p.cmd.Stderr = sink{p, &p.stdout}, sink{p, nil}
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit code.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() || strings.Contains(output, "DATA RACE") || strings.Contains(output, "\ngoroutine ") {
			t.Errorf("output of jetinfer %s (%v):\n%s", strings.Join(args, " "), p.cmd.ProcessState, output)
		}
	})
	return p
}

// Run is Start for a command that ends by itself.
func Run(t testing.TB, args ...string) (output string, exitCode int) {
	t.Helper()
	p := Start(t, args...)
	exitCode = p.Wait()
	return p.Output(), exitCode
}

type sink struct {
	process *Process
	also    *bytes.Buffer
}

func (s sink) Write(text []byte) (int, error) {
	p := s.process
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.also != nil {
		s.also.Write(text)
	}
	close(p.written)
	p.written = make(chan struct{})
	return p.output.Write(text)
}

// Output is all that the process has printed so far, on both streams.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Stdout is the part of Output that went to standard output.
func (p *Process) Stdout() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stdout.String()
}

// Await waits until the output matches pattern, and returns the last group of the match.
func (p *Process) Await(pattern string) string {
	p.t.Helper()
	return p.AwaitNth(1, pattern)
}

// AwaitNth is Await for the nth match, counted from 1.
func (p *Process) AwaitNth(n int, pattern string) string {
	p.t.Helper()
	expression, timeout := regexp.MustCompile(pattern), time.After(Patience)
	for exited := false; ; {
		p.mu.Lock()
		matches, written := expression.FindAllStringSubmatch(p.output.String(), n), p.written
		p.mu.Unlock()
		if len(matches) == n {
			return matches[n-1][expression.NumSubexp()]
		}
		require.False(p.t, exited, "the process ended without printing %q", pattern)
		select {
		case <-written:
		case <-p.exited:
			exited = true
		case <-timeout:
			require.FailNow(p.t, "the process did not print "+pattern)
		}
	}
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Wait waits for the process to end and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		require.FailNow(p.t, "the process did not end")
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and requires a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	require.Zero(p.t, p.Wait())
}

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}
