package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/jetinfer/jetinfer/services/gateway"    //nolint:depguard // The examples run against the real services.
	"github.com/jetinfer/jetinfer/services/preprocess" //nolint:depguard // As above.
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

func TestMain(m *testing.M) {
	if err := runWithMesh(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runWithMesh serves testdata/models at $GATEWAY_URL while the examples run.
func runWithMesh(m *testing.M) error {
	dir, err := os.MkdirTemp("", "jetinfer-client-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.Setenv("JETINFER_CACHE", filepath.Join(dir, "cache")); err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	server, err := natsserver.Start(ctx, natsserver.Config{Listen: "127.0.0.1:0", DataDir: dir, Sync: natsserver.SyncInterval}, log)
	if err != nil {
		return err
	}
	defer server.Close()
	conn, err := broker.Connect(ctx, server.Address(), "examples", log)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := rollout.Push(ctx, conn, "testdata/models", rollout.Options{NewBroker: true, Log: log}); err != nil {
		return err
	}

	var services sync.WaitGroup
	defer services.Wait()
	defer stop(nil)
	config, urls := node.Config{Broker: server.Address(), DrainTimeout: time.Second, Log: log}, make(chan string, 1)
	services.Go(func() { stop(preprocess.Run(ctx, replica.Config{Config: config})) })
	services.Go(func() {
		stop(gateway.Run(ctx, gateway.Config{Config: config, HTTP: "127.0.0.1:0", Ready: func(url string) { urls <- url }}))
	})
	select {
	case url := <-urls:
		if err := os.Setenv("GATEWAY_URL", url); err != nil {
			return err
		}
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if m.Run() != 0 {
		return errors.Join(errors.New("the tests failed"), context.Cause(ctx))
	}
	return nil
}
