package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv/lines"
)

const (
	// loadLimit allows for very large weights on a slow disk, and for compiling kernels.
	loadLimit = time.Hour
	// The pause between looks at a loading engine grows with the time that it has taken.
	leastPoll, mostPoll = 5 * time.Millisecond, 250 * time.Millisecond
	loadNotice          = 30 * time.Second
	askTimeout          = 10 * time.Second
	// stopWait bounds the wait for killed processes, which a driver can hold up.
	stopWait = 30 * time.Second
	// outputWait bounds the wait for the output of a process whose keeper was killed.
	outputWait = 500 * time.Millisecond
	// maxTail bounds the output that is quoted to operators, and maxSmallAnswer an error or a description.
	maxTail, maxSmallAnswer = 3000, 1 << 20
)

// process is one run of an engine, under its keeper.
type process struct {
	address
	keeper *exec.Cmd
	// leash is the keeper's input. Closing it ends the engine.
	leash  io.Closer
	output *lines.Writer
	client *http.Client
	// exited closes once the keeper has ended, and with it all of the engine.
	exited chan struct{}
	// model is the engine's name for the model, and slots how many requests it says that it runs at once, or 0.
	model string
	slots int
	// templates has its chat templates, if it tells them.
	templates string
	// progressed is when the engine last sent a part of an answer, in Unix nanoseconds.
	progressed atomic.Int64
	// fault is why the engine is being ended, if that is for a fault.
	fault atomic.Pointer[string]
}

// launch returns an engine that is ready.
func (p *plan) launch(ctx context.Context) (*process, error) {
	a, err := p.newAddress()
	if err != nil {
		return nil, err
	}
	e, err := p.start(a)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(a.private))
	}
	if err := e.awaitReady(ctx, p); err != nil {
		e.stop(p.log)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, fmt.Errorf("%s %w%s", p.name(), err, e.lastOutput())
	}
	e.introduce(ctx, p)
	return e, nil
}

func (p *plan) start(a address) (*process, error) {
	arguments, variables, workDir, err := p.command(a)
	if err != nil {
		return nil, err
	}
	self, err := selfPath()
	if err != nil {
		return nil, err
	}
	// The engines that we name write many lines for each request.
	level := slog.LevelDebug
	if p.Engine == "" {
		level = slog.LevelInfo
	}
	e := &process{address: a, client: a.newClient(), exited: make(chan struct{})}
	e.output = lines.NewWriter(func(line string) { p.log.Log(context.Background(), level, line, "engine", p.name()) })
	e.keeper = &exec.Cmd{
		Path: self, Args: slices.Concat([]string{os.Args[0], KeeperCommand, a.private}, arguments), Env: variables, Dir: workDir,
		Stdout: e.output, Stderr: e.output, WaitDelay: outputWait,
		// A group of its own spares it the terminal's Ctrl-C, after which the replica still has requests to finish.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	e.leash, err = e.keeper.StdinPipe()
	if err == nil {
		err = e.keeper.Start()
	}
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(e.exited)
		_ = e.keeper.Wait() // describeExit reads the state.
		if !e.keeper.ProcessState.Exited() {
			e.killGroup()
			_ = os.RemoveAll(a.private)
		}
		e.output.Flush()
	}()
	return e, nil
}

// newClient has a connection for each request. Closing that is how a request is cancelled, and an idle
// one would hold a thread of llama.cpp's, or be closed by the engine just as it is used again.
func (a address) newClient() *http.Client {
	network, target := "unix", a.socket
	if a.socket == "" {
		network, target = "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(a.port))
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, target)
	}
	return &http.Client{
		Transport:     &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// send posts a body, or gets the path if there is none.
func (e *process) send(ctx context.Context, path string, body []byte) (*http.Response, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+e.key)
	request.Header.Set("Content-Type", "application/json")
	return e.client.Do(request)
}

// ask gets a path, and decodes the answer if into is not nil and it can. The status is 0 if there was no answer.
func (e *process) ask(ctx context.Context, path string, into any) (status int) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	response, err := e.send(ctx, path, nil)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if into != nil && response.StatusCode == http.StatusOK {
		_ = json.NewDecoder(io.LimitReader(response.Body, maxSmallAnswer)).Decode(into)
	}
	return response.StatusCode
}

// awaitReady gives an error that continues the engine's name.
func (e *process) awaitReady(ctx context.Context, p *plan) error {
	began, notices := time.Now(), 1
	for {
		status := e.ask(ctx, p.kind.health, nil)
		if where := exposedAt(e.port); where != "" {
			return fmt.Errorf("listens on %s, where other hosts can reach it; give it an argument that makes it listen on 127.0.0.1 alone", where)
		}
		waited := time.Since(began)
		switch {
		case status == http.StatusOK:
			return nil
		case status == http.StatusNotFound:
			return fmt.Errorf("answers GET %s with 404; set `%s` in model.yaml to a path that gives 200 once it is ready", p.kind.health, healthKey)
		case waited > loadLimit:
			return fmt.Errorf("did not answer GET %s with 200 within %v", p.kind.health, loadLimit)
		case waited > time.Duration(notices)*loadNotice:
			notices *= 2
			p.log.Info("the engine is still loading; --log-level debug shows its output", "waited", waited.Round(time.Second))
		}
		select {
		case <-time.After(min(max(waited/20, leastPoll), mostPoll)):
		case <-e.exited:
			return errors.New(e.describeExit())
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// introduce asks the engine what it calls the model, and how many requests it runs at once. It need not tell.
func (e *process) introduce(ctx context.Context, p *plan) {
	type model struct{ ID string }
	var told struct {
		Data       []model
		TotalSlots int    `json:"total_slots"`
		Running    int    `json:"max_running_requests"`
		Template   string `json:"chat_template"`
		ForTools   string `json:"chat_template_tool_use"`
	}
	e.ask(ctx, "/v1/models", &told)
	e.model = p.version.Model
	if len(told.Data) == 1 && told.Data[0].ID != "" {
		e.model = told.Data[0].ID
	}
	switch p.Engine {
	case llamaCpp, "":
		e.ask(ctx, "/props", &told)
	case sglang:
		e.ask(ctx, "/server_info", &told)
	}
	e.slots = max(told.TotalSlots, told.Running)
	if p.Engine == llamaCpp {
		e.templates = told.Template + told.ForTools
	}
}

// usable reports whether the engine runs, and is to go on.
func (e *process) usable() bool {
	select {
	case <-e.exited:
		return false
	default:
		return e.fault.Load() == nil
	}
}

// endFor has the engine ended, and does not wait.
func (e *process) endFor(fault string) {
	e.fault.CompareAndSwap(nil, &fault)
	_ = e.leash.Close()
}

// stop returns once the engine has ended.
func (e *process) stop(log *slog.Logger) {
	_ = e.leash.Close()
	select {
	case <-e.exited:
	case <-time.After(stopWait):
		log.Warn("the engine's processes were killed but have not ended", "keeper", e.keeper.Process.Pid, "waited", stopWait)
		e.killGroup()
	}
}

func (e *process) killGroup() { _ = syscall.Kill(-e.keeper.Process.Pid, syscall.SIGKILL) }

// describeExit says how an engine that is not usable has ended.
func (e *process) describeExit() string {
	if fault := e.fault.Load(); fault != nil {
		return *fault
	}
	status := e.keeper.ProcessState.ExitCode()
	signal := unix.SignalName(syscall.Signal(status - statusSignal))
	switch {
	case status == statusNotRun:
		return "could not be run"
	case status < 0:
		return "was killed with its keeper"
	case signal == "SIGKILL":
		return "was killed by SIGKILL, which often means that the machine or container ran out of memory"
	case status > statusSignal && signal != "":
		return "was killed by " + signal
	}
	return fmt.Sprintf("exited with status %d", status)
}

// lastOutput is for the log and for a failed load only, since it may be about any caller.
func (e *process) lastOutput() string {
	tail := strings.ReplaceAll(e.output.Tail(), e.key, "...")
	if tail == "" {
		return ""
	}
	return "; its last output:\n" + strings.ToValidUTF8(tail[max(0, len(tail)-maxTail):], "")
}
