package replica

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica/callees"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// Batching returns a Loader that loads a version's instances on a device, gives each a batching handler, and warms it up.
func Batching(runtimes load.List, device load.Device) Loader {
	return func(ctx context.Context, n *node.Node, v *spec.Version, dir string) (*worker.Target, func(), error) {
		workspace := n.Workspace
		if workspace.Dir != "" {
			workspace.Origins = modeldir.Origins(ctx, workspace.Dir, runtimes.Readers(), v)
		}
		link := callees.NewLink(n, v)
		runners, err := runtimes.Load(ctx, load.Request{Version: v, Dir: dir, Device: device, Workspace: workspace, Mesh: link, Log: n.Log})
		if err != nil {
			link.Close()
			return nil, nil, err
		}
		log := n.Log.With("model", v.Model, "version", v.Number)
		unload := func() {
			defer link.Close()
			for _, runner := range runners {
				if err := runner.Close(); err != nil {
					log.Warn("unloading", "error", err)
				}
			}
		}
		target := &worker.Target{Version: v, Batch: batch.Decide(ctx, v, dir, runners[0], log), StraySources: link.StraySources}
		if err := batch.Try(ctx, v, dir, target.Batch, runners[0], log); err != nil {
			unload()
			return nil, nil, err
		}
		handlers := addHandlers(target, runners, log)
		if err := warmUp(ctx, target, dir); err != nil {
			unload()
			return nil, nil, fmt.Errorf("warming up with %s: %w", v.Warmup, err)
		}
		link.Loaded()
		gauges := n.Announcer.Gauges(v.Model)
		for _, handler := range handlers { // Only now, so that the warm-up does not count.
			handler.OnRun = func(rows int, took time.Duration) { gauges.Ran(v.Number, rows, took) }
		}
		return target, unload, nil
	}
}

// addHandlers gives the target a handler for each runner. It returns those that do the runs, of which a pool has many.
func addHandlers(target *worker.Target, runners []infer.Runner, log *slog.Logger) (handlers []*batch.Handler) {
	v, concurrency := target.Version, infer.Concurrency(runners[0])
	if _, restarts := runners[0].(batch.Restarter); concurrency > 1 || restarts {
		target.Admits, target.Pooled = concurrency*len(runners), true
	}
	for _, runner := range runners {
		if target.Pooled {
			pool := batch.NewPool(v, target.Batch, runner, log)
			target.Handlers, handlers = append(target.Handlers, pool), append(handlers, pool.Handlers...)
		} else {
			handler := batch.New(v, target.Batch, runner, log)
			target.Handlers, handlers = append(target.Handlers, handler), append(handlers, handler)
		}
		if infer.Overlaps(runner) && !v.RunsOnce() && !v.CanStream() && !v.Ordered {
			spare := batch.New(v, target.Batch, runner, log)
			target.Spares, handlers = append(target.Spares, spare), append(handlers, spare)
		}
	}
	for _, handler := range handlers {
		handler.History = handlers[0].History
	}
	target.WatchesCallers = func() bool {
		return slices.ContainsFunc(runners, func(runner infer.Runner) bool {
			watcher, ok := runner.(infer.CallerWatcher)
			return ok && watcher.WatchesCallers()
		})
	}
	return handlers
}

func warmUp(ctx context.Context, target *worker.Target, dir string) error {
	v := target.Version
	if v.Warmup == "" {
		return nil
	}
	body, err := os.ReadFile(filepath.Join(dir, v.Warmup))
	if err != nil {
		return err
	}
	call, err := codec.Decode(v, "", body)
	if err != nil {
		return err
	}
	request := infer.Request{Inputs: call.Inputs, Parameters: call.Parameters}
	if err := v.CheckRequest(&request); err != nil {
		return err
	}
	for _, handler := range target.Handlers {
		// A first run may compile kernels, so it has no timeout.
		ended := make(chan *infer.Error, 1)
		handler.Handle([]*infer.Job{{Request: request, Context: ctx, Lane: infer.Live, Emit: func(reply infer.Reply) {
			if reply.Final {
				ended <- reply.Err
			}
		}}})
		if failure := <-ended; failure != nil {
			return failure
		}
	}
	return nil
}
