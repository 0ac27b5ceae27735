// Command jetinfer serves models and pipelines of models over NATS JetStream.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == engine.KeeperCommand {
		os.Exit(engine.Keep(os.Args[2:])) // Its arguments and its status are the engine's.
	}
	if len(os.Args) == 2 && os.Args[1] == gpu.CheckCommand {
		os.Exit(gpu.Check(os.Stdout))
	}
	paceCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal drains. With the handler gone, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "jetinfer:", safe.Lines(err.Error(), "")) // It may quote a model or a caller.
		os.Exit(exitCode(ctx, err))
	}
}

// The exit codes are public; docs/reference/cli.md lists them.
const (
	exitFailed = 1
	// exitUsage means that the command line is wrong, and nothing was done.
	exitUsage = 2
	// exitUnavailable means that the same command may work later.
	exitUnavailable = 3
	// exitRefused means that the mesh has no such model or task, or that the model does not take the input.
	exitRefused = 4
	// exitPartial means that the command ran to its end, and some of its items failed.
	exitPartial     = 5
	exitInterrupted = 130
)

// exitError ends the process with a code other than exitFailed.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

// withExit gives err an exit code. nil stays nil.
func withExit(code int, err error) error {
	if err == nil {
		return nil
	}
	return exitError{err, code}
}

func usagef(format string, args ...any) error {
	return withExit(exitUsage, fmt.Errorf(format, args...))
}

// withMeshExit gives an error from the mesh the exit code that its own code calls for, unless it has one.
func withMeshExit(err error) error {
	coded, ok := errors.AsType[*infer.Error](err)
	if _, decided := errors.AsType[exitError](err); decided || !ok {
		return err
	}
	switch coded.Code {
	case infer.QueueFull, infer.Unavailable, infer.DeadlineExceeded, infer.NotFinished:
		return withExit(exitUnavailable, err)
	case infer.InvalidInput, infer.NotFound, infer.TooLarge, infer.Unsupported:
		return withExit(exitRefused, err)
	default:
		return err
	}
}

// exitCode is for the error that a command ended with. ctx ends with a signal.
func exitCode(ctx context.Context, err error) int {
	if ctx.Err() != nil {
		return exitInterrupted
	}
	return exitCodeOf(err)
}

func exitCodeOf(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	return exitFailed
}
