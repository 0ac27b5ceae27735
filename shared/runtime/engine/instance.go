package engine

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// An engine that has been neither healthy nor at work for lifelessLimit is replaced.
	healthInterval, lifelessLimit = 10 * time.Second, 2 * time.Minute
	// These slow the restarts of an engine that ends within steadyTime.
	firstBackoff, maxBackoff, steadyTime = 100 * time.Millisecond, 10 * time.Second, time.Minute
)

// instance is the infer.Runner of one engine, which it replaces whenever that ends.
type instance struct {
	*plan
	// places has a token for each request in the engine. A run of several rows takes one for each.
	places  chan struct{}
	current atomic.Pointer[generation]
	cancel  context.CancelFunc
	stopped chan struct{}
}

// generation is the outcome of one launch.
type generation struct {
	// engine is nil if the launch failed.
	engine *process
	// replaced closes when the next launch has its outcome.
	replaced chan struct{}
}

var (
	_ infer.Concurrent    = (*instance)(nil)
	_ infer.CallerWatcher = (*instance)(nil)
)

func startInstance(ctx context.Context, p *plan) (infer.Runner, error) {
	began := time.Now()
	first, err := p.launch(ctx)
	if err != nil {
		return nil, err
	}
	p.noTools = p.dropsTools(first)
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	i := &instance{plan: p, places: make(chan struct{}, p.concurrency(first.slots)), cancel: cancel, stopped: make(chan struct{})}
	i.current.Store(&generation{first, make(chan struct{})})
	p.log.Info("the engine is ready", "engine", p.name(), "concurrency", cap(i.places), "took", time.Since(began).Round(time.Millisecond))
	go i.supervise(ctx)
	return i, nil
}

func (i *instance) Concurrency() int { return cap(i.places) }

func (i *instance) WatchesCallers() bool { return true }

func (i *instance) Stalled() bool {
	e := i.current.Load().engine
	return e == nil || !e.usable()
}

// Restarting implements batch.Restarter. After a launch has failed, requests are taken again, to be told so.
func (i *instance) Restarting() bool {
	e := i.current.Load().engine
	return e != nil && !e.usable()
}

func (i *instance) Close() error {
	i.cancel()
	<-i.stopped
	return nil
}

func (i *instance) supervise(ctx context.Context) {
	defer close(i.stopped)
	var delay time.Duration
	for {
		g, began := i.current.Load(), time.Now()
		if e := g.engine; e != nil {
			e.watch(ctx, i.kind.health)
			e.stop(i.log)
			if ctx.Err() != nil {
				return
			}
			i.log.Warn("replacing the engine, which " + e.describeExit() + e.lastOutput())
		}
		if time.Since(began) > steadyTime {
			delay = 0
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
		delay = min(max(2*delay, firstBackoff), maxBackoff)
		next, err := i.launch(ctx)
		if err != nil && ctx.Err() == nil {
			i.log.Error("the engine could not be replaced", "error", err)
		}
		i.current.Store(&generation{next, make(chan struct{})})
		close(g.replaced)
	}
}

// watch returns when ctx ends, or the engine is not usable any more.
func (e *process) watch(ctx context.Context, health string) {
	for healthy := time.Now(); e.usable(); {
		select {
		case <-time.After(healthInterval):
		case <-e.exited:
			return
		case <-ctx.Done():
			return
		}
		if status := e.ask(ctx, health, nil); status == http.StatusOK {
			healthy = time.Now()
		} else if time.Since(healthy) > lifelessLimit && e.idleFor(lifelessLimit) {
			e.endFor(fmt.Sprintf("had not answered GET %s with 200 for %v", health, lifelessLimit))
		}
	}
}

// idleFor reports whether the engine has sent no part of any answer for so long.
func (e *process) idleFor(limit time.Duration) bool {
	return time.Since(time.Unix(0, e.progressed.Load())) >= limit
}

// acquire returns the engine. If that has ended, it waits for the outcome of the next launch.
func (i *instance) acquire(ctx context.Context) (*process, error) {
	for {
		g := i.current.Load()
		if g.engine == nil {
			return nil, infer.Errorf(infer.Unavailable, "%v failed to load again after its engine ended; the replica's log says why", i.version)
		}
		if g.engine.usable() {
			return g.engine, nil
		}
		select {
		case <-g.replaced:
		case <-i.stopped:
			return nil, infer.Errorf(infer.Unavailable, "%v has been unloaded", i.version)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
