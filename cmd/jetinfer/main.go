// Command jetinfer serves models and pipelines of models over NATS JetStream.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
)

func main() {
	paceCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal drains. With the handler gone, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "jetinfer:", safe.Lines(err.Error(), "")) // It may quote a model or a caller.
		os.Exit(exitCode(ctx, err))
	}
}
