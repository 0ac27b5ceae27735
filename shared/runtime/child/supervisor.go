package child

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// These slow the restarts of a child that does not get as far as a call.
const (
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 5 * time.Second
)

// generation is one attempt to have a loaded child.
type generation struct {
	// settled closes when child or err is set.
	settled chan struct{}
	child   *child
	err     error
	// replaced closes when a newer generation is the current one.
	replaced chan struct{}
}

func newGeneration() *generation {
	return &generation{settled: make(chan struct{}), replaced: make(chan struct{})}
}

// supervisor replaces a child that has ended, whatever the reason.
type supervisor struct {
	launcher *launcher
	current  atomic.Pointer[generation]
	// failures counts deaths and failed loads since a child was last given a call. One that dies
	// in a call is replaced at once, since the input may be to blame, and the next caller is not.
	failures atomic.Int64
	cancel   context.CancelFunc
	stopped  chan struct{}
}

func supervise(l *launcher, first *child) *supervisor {
	ctx, cancel := context.WithCancel(context.Background())
	s := &supervisor{launcher: l, cancel: cancel, stopped: make(chan struct{})}
	g := newGeneration()
	g.child = first
	close(g.settled)
	s.current.Store(g)
	go s.run(ctx, g)
	return s
}

func (s *supervisor) run(ctx context.Context, g *generation) {
	defer close(s.stopped)
	log, name := s.launcher.log, s.launcher.program.Name
	for {
		if g.child != nil {
			select {
			case <-g.child.exited:
				g.child.release()
			case <-ctx.Done():
				return
			}
		}
		previous, delay := g, backoff(s.failures.Add(1))
		g = newGeneration()
		s.current.Store(g)
		close(previous.replaced)
		if previous.err == nil {
			log.Warn("replacing the "+name+" process, which "+previous.child.describeExit()+previous.child.lastOutput(), "delay", delay)
		} else {
			// Only now, so that a run which hears of this failure never finds it current again.
			close(previous.settled)
			log.Error("the "+name+" process could not be replaced", "error", previous.err, "delay", delay)
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return
		}
		g.child, g.err = s.launcher.launch(ctx)
		if g.err == nil {
			close(g.settled)
		} else if ctx.Err() != nil {
			return
		}
	}
}

func backoff(failures int64) time.Duration {
	if failures <= 1 {
		return 0
	}
	const enoughDoublings = 16
	return min(firstBackoff<<min(failures-2, enoughDoublings), maxBackoff)
}

// acquire returns the loaded child. If there is none, it waits for the outcome of the next load,
// and tells awaitLoad, which is as in infer.Batch.
func (s *supervisor) acquire(ctx context.Context, awaitLoad func() (loaded func())) (*child, error) {
	if awaitLoad != nil && s.loaded() == nil {
		loaded := awaitLoad()
		defer loaded()
	}
	for {
		g := s.current.Load()
		if err := s.await(ctx, g.settled); err != nil {
			return nil, err
		}
		if g.err != nil {
			return nil, infer.Errorf(infer.Unavailable, "%v failed to load again after its %s process ended; the replica's log says why",
				s.launcher.version, s.launcher.program.Name)
		}
		if g.child.usable() {
			return g.child, nil
		}
		if err := s.await(ctx, g.replaced); err != nil {
			return nil, err
		}
	}
}

// loaded returns the loaded child without waiting, or nil.
func (s *supervisor) loaded() *child {
	g := s.current.Load()
	select {
	case <-g.settled:
		if g.err == nil && g.child.usable() {
			return g.child
		}
	default:
	}
	return nil
}

func (s *supervisor) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return context.Cause(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.stopped:
		return infer.Errorf(infer.Unavailable, "%v has been unloaded", s.launcher.version)
	}
}

// stop ends the supervision and any load in progress. It returns the last child, if there is one.
func (s *supervisor) stop() *child {
	s.cancel()
	<-s.stopped
	return s.current.Load().child
}
