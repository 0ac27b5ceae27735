package task

import (
	"context"
	"sync"
	"time"
)

// An ensemble task needs room for the inputs and results of its steps before it can finish and free any. If many began
// at once in little room, each would hold some and none could finish. So a task waits before its first step until
// there is room for all that it is expected to store, and after that nothing of it waits. One task of each ensemble may
// always be under way. On a crowded broker a task that has finished gives the room of its steps back at once.
const (
	// admissionShare is the part of the free storage that one ensemble's tasks in one replica may expect to take.
	admissionShare = 4
	// firstGuess is what a task is taken to store until one has been seen to finish.
	firstGuess = 4 << 20
)

type stepsKey struct{}

// Steps accounts for the steps of one attempt at an ensemble task.
type Steps struct {
	store     *Store
	entry     *document
	admission *admission

	mu           sync.Mutex // guards the rest
	begun, ended bool
	// bytes is what the steps have stored so far.
	bytes int64
	// finished has their records, without content.
	finished []document
}

// StepsOf returns the Steps of the attempt that ctx comes from, which must be at an ensemble task.
func StepsOf(ctx context.Context) *Steps { return ctx.Value(stepsKey{}).(*Steps) }

func (s *Store) newSteps(entry *document) *Steps {
	shared, _ := s.admissions.LoadOrStore(entry.Model, &admission{line: make(chan struct{}, 1), left: make(chan struct{}, 1)})
	return &Steps{store: s, entry: entry, admission: shared.(*admission)}
}

// Begin comes before a step is submitted with inputs of size bytes. For a task's first step it waits for room, until ctx ends.
func (p *Steps) Begin(ctx context.Context, size int) error {
	if p.add(int64(size)) {
		return nil
	}
	f := p.admission
	// A step of another ensemble must not stand in line behind a task that waits for results to expire.
	if p.entry.Parent == "" {
		select {
		case f.line <- struct{}{}:
			defer func() { <-f.line }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for !p.tryBegin() {
		select {
		case <-f.left:
		case <-time.After(retryPause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (p *Steps) tryBegin() (begun bool) {
	p.store.ledger.consult(func(c census) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.begun && !p.ended {
			p.begun = p.admission.join(c, p.entry)
		}
		begun = p.begun || p.ended
	})
	return begun
}

// add counts stored bytes, and reports whether the task has begun.
func (p *Steps) add(size int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes += size
	p.admission.expect(p.bytes)
	return p.begun
}

// Note takes a step as it was last read. It ignores one that has not finished.
func (p *Steps) Note(step Task) {
	if step.document == nil || !step.State.Final() {
		return
	}
	p.add(step.ResultSize())
	record := *step.document
	record.content = nil
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = append(p.finished, record)
}

// dropIfCrowded follows the task's final record. It has the steps expire early, and what it misses expires in time.
func (p *Steps) dropIfCrowded(ctx context.Context) {
	s, crowded := p.store, false
	s.ledger.consult(func(c census) { crowded = c.crowded() })
	if !crowded {
		return
	}
	p.mu.Lock()
	finished := p.finished
	p.mu.Unlock()
	for _, step := range finished {
		s.discard(ctx, &step)
	}
}

func (p *Steps) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.begun && !p.ended {
		p.admission.leave(p.bytes)
	}
	p.ended = true
}

// admission decides when one ensemble's tasks may begin in this process. Its lock is taken last, after the ledger's and a Steps'.
type admission struct {
	// line is held by the task that is next, so that they begin in order. left wakes that one.
	line, left chan struct{}

	mu      sync.Mutex // guards the rest
	running int64
	// each is the recent peak of what a task's steps store, and growth by how much the last result exceeded its input.
	each, growth int64
	// seen is set once a task has succeeded.
	seen bool
}

func (f *admission) join(c census, entry *document) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	each := f.each
	if !f.seen {
		each = max(each, firstGuess)
	}
	if c.known && f.running > 0 && (f.running+1)*each > c.free()/admissionShare {
		return false
	}
	if entry.Parent == "" && f.growth > taskOverhead && c.checkGrowth(entry.Model, (f.running+1)*f.growth) != nil {
		return false
	}
	f.running++
	return true
}

func (f *admission) expect(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.each = max(f.each, bytes)
}

func (f *admission) noteGrowth(growth int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.growth, f.seen = growth, true
}

func (f *admission) leave(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running--
	f.each -= (f.each - min(bytes, f.each)) / 16 // One large task is soon forgotten.
	select {
	case f.left <- struct{}{}:
	default:
	}
}
