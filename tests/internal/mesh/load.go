package mesh

import (
	"sync"
	"sync/atomic"
	"testing"
)

// For returns the same mesh for use in a subtest, which then owns the processes and failures that come of it.
func (m *Mesh) For(t testing.TB) *Mesh {
	view := *m
	view.t = t
	return &view
}

// Send is Predict in the background.
func (m *Mesh) Send(model, body string) <-chan Answer {
	answer, view := make(chan Answer, 1), *m
	go func() { answer <- view.Predict(model, body) }()
	return answer
}

// Traffic is a number of callers, each of which calls again as soon as it has its answer.
type Traffic struct {
	t         testing.TB
	succeeded atomic.Int64
	stopping  atomic.Bool
	callers   sync.WaitGroup

	mu       sync.Mutex // guards failures
	failures []Answer
}

// StartTraffic starts the callers. Each ends at its first answer that is not 200.
func StartTraffic(t testing.TB, callers int, call func() Answer) *Traffic {
	traffic := &Traffic{t: t}
	for range callers {
		traffic.callers.Go(func() {
			for !traffic.stopping.Load() {
				if answer := call(); answer.Status != 200 {
					traffic.mu.Lock()
					defer traffic.mu.Unlock()
					traffic.failures = append(traffic.failures, answer)
					return
				}
				traffic.succeeded.Add(1)
			}
		})
	}
	t.Cleanup(func() { traffic.stopping.Store(true) })
	return traffic
}

// Await waits until n more calls have succeeded, or one has failed.
func (l *Traffic) Await(n int64) {
	l.t.Helper()
	goal := l.succeeded.Load() + n
	Until(l.t, "the callers have their answers", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.failures) > 0 || l.succeeded.Load() >= goal
	})
}

// Stop waits for the open calls and returns those that failed.
func (l *Traffic) Stop() []Answer {
	l.stopping.Store(true)
	l.callers.Wait()
	return l.failures
}
