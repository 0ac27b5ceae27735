package batchrun

import (
	"context"
	"sync"
	"time"
)

// All batches of one model together have only a window of lines in its queue: enough to keep every replica busy, and
// too few to be in the way of other users' tasks. The rest stay in their files, so a batch of any size takes the same memory.
const (
	// queueShare is the part of a model's tasks.max_queued that a window may take.
	queueShare = 4
	// A window has twice as many lines as the model's replicas work on at once, within these bounds.
	narrowest, widest = 256, 4096
	// windowBytes bounds the bodies of those lines, which stay in memory. One line always fits.
	windowBytes = 32 << 20
)

func width(maxQueued int64, atOnce int) int {
	lines := min(max(2*atOnce, narrowest), widest)
	if maxQueued > 0 {
		lines = min(lines, int(max(maxQueued/queueShare, 1)))
	}
	return lines
}

// turn is a lock that is granted in the order of asking, and can be waited for with a context.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) leave() { <-t }

// window hands out one model's places. Keys take turns at them, and each key's batches take turns at its share.
type window struct {
	// measure gives the width, which follows pushes and replicas.
	measure func(context.Context) int
	// owners has a turn for each key.
	owners sync.Map
	// head is held by the one batch that waits for the next place, and guards width and measuredAt. freed wakes that batch.
	head       turn
	freed      chan struct{}
	width      int
	measuredAt time.Time

	mu    sync.Mutex // guards taken, and each share's held
	taken load
}

type load struct{ lines, bytes int }

func newWindow(measure func(context.Context) int) *window {
	return &window{measure: measure, head: make(turn, 1), freed: make(chan struct{}, 1)}
}

func (t *term) window(model string) *window {
	w, _ := t.windows.LoadOrStore(model, newWindow(func(ctx context.Context) int { return width(t.API.Capacity(ctx, model)) }))
	return w.(*window)
}

// share is what one run holds of a window.
type share struct {
	window *window
	// owner is its key's turn.
	owner turn
	held  load
}

func (w *window) share(owner string) *share {
	own, _ := w.owners.LoadOrStore(owner, make(turn, 1))
	return &share{window: w, owner: own.(turn)}
}

// take waits for a place for a line of size bytes.
func (s *share) take(ctx context.Context, size int) error {
	w := s.window
	for _, t := range []turn{s.owner, w.head} {
		if err := t.take(ctx); err != nil {
			return err
		}
		defer t.leave()
	}
	for {
		if time.Since(w.measuredAt) >= retryPause {
			w.width, w.measuredAt = w.measure(ctx), time.Now()
		}
		if s.tryTake(size) {
			return nil
		}
		select {
		case <-w.freed:
		case <-time.After(retryPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *share) tryTake(size int) bool {
	w := s.window
	w.mu.Lock()
	defer w.mu.Unlock()
	fits := w.taken.lines == 0 || w.taken.lines < w.width && w.taken.bytes+size <= windowBytes
	if fits {
		s.add(load{1, size})
	}
	return fits
}

// force takes a place without waiting, for a line that is in the queue already.
func (s *share) force(size int) {
	s.window.mu.Lock()
	defer s.window.mu.Unlock()
	s.add(load{1, size})
}

func (s *share) add(change load) {
	for _, total := range []*load{&s.held, &s.window.taken} {
		total.lines += change.lines
		total.bytes += change.bytes
	}
}

// giveBack frees the place of one line.
func (s *share) giveBack(size int) {
	s.window.mu.Lock()
	defer s.window.mu.Unlock()
	s.add(load{-1, -size})
	signal(s.window.freed)
}

// close frees all that is still held.
func (s *share) close() {
	s.window.mu.Lock()
	defer s.window.mu.Unlock()
	s.add(load{-s.held.lines, -s.held.bytes})
	signal(s.window.freed)
}
