package mesh

import (
	"bytes"
	"fmt"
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

// reportTime is how long before the timeout of `go test` the running processes' output is printed.
const reportTime = time.Second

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
	p := &Process{t: t, cmd: Tie(t, exec.Command(line[0], line[1:]...)), exited: make(chan struct{}), written: make(chan struct{})}
	p.cmd.Dir, p.cmd.Env, p.cmd.WaitDelay = Path(), env, time.Second
	p.cmd.Stdout, p.cmd.Stderr = sink{p, &p.stdout}, sink{p, nil}
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // Wait reports the exit code.
		close(p.exited)
	}()
	if test, ok := t.(*testing.T); ok {
		p.reportBeforeTimeout(test)
	}
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() || strings.Contains(output, "DATA RACE") || strings.Contains(output, "\ngoroutine ") {
			t.Errorf("output of jetinfer %s (%v):\n%s", strings.Join(args, " "), p.cmd.ProcessState, output)
		}
	})
	return p
}

// reportBeforeTimeout writes past the test's log, since a test binary that times out runs no cleanups and drops its logs.
func (p *Process) reportBeforeTimeout(t *testing.T) {
	deadline, ok := t.Deadline()
	if !ok {
		return
	}
	timer := time.AfterFunc(time.Until(deadline)-reportTime, func() {
		fmt.Fprintf(os.Stderr, "%s is about to time out; output of %s:\n%s\n", t.Name(), p.cmd, p.Output())
	})
	t.Cleanup(func() { timer.Stop() })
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
	expression, timeout := regexp.MustCompile(pattern), p.newTimeout("print "+pattern)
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
		case <-timeout.C:
			timeout.extendOrFail()
		}
	}
}

// timeout ends one wait for a process.
type timeout struct {
	*time.Timer
	process *Process
	what    string
	began   time.Time
	// seen is the length of the output when the timer was last set.
	seen int
}

func (p *Process) newTimeout(what string) *timeout {
	return &timeout{Timer: time.NewTimer(Patience), process: p, what: what, began: time.Now(), seen: len(p.Output())}
}

// extendOrFail fails the test, unless the process has reported a download, an installation or an import since the timer was set.
func (t *timeout) extendOrFail() {
	t.process.t.Helper()
	output, waited := t.process.Output(), time.Since(t.began)
	if waited > installPatience || !installing.MatchString(output[t.seen:]) {
		require.FailNow(t.process.t, fmt.Sprintf("in %s, the process did not %s", waited.Round(time.Second), t.what))
	}
	t.seen = len(output)
	t.Reset(Patience)
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal and does not wait.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Wait waits for the process to end and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	for timeout := p.newTimeout("end"); ; timeout.extendOrFail() {
		select {
		case <-p.exited:
			return p.cmd.ProcessState.ExitCode()
		case <-timeout.C:
		}
	}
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
