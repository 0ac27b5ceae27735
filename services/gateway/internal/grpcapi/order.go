package grpcapi

import "sync"

// order says when each request of a stream may be answered.
//
// Requests with one response go in the order they came. Those to a streaming model do not wait for them, nor for each
// other: a producer that is not read holds its instance, which the request ahead of it may need. They keep their order
// only where that is promised, within a sequence and for an ordered model.
type order struct {
	mu sync.Mutex // guards last
	// last closes when the latest request of a line has been answered.
	last map[line]chan struct{}
}

// line names requests that are answered one after another. The zero value has all with one response.
type line struct{ model, sequenceID string }

func lineOf(in *decoded) (l line, inLine bool) {
	v := in.version
	switch {
	case v == nil || !v.Streaming:
		return line{}, true
	case v.Sequence != nil:
		sequence, _ := in.request.Sequence() // A request that has none is refused.
		return line{v.Model, sequence.ID}, true
	default:
		return line{model: v.Model}, v.Ordered
	}
}

// join puts a request at the end of its line. turn closes when it may be answered, and finish lets the next go.
func (o *order) join(in *decoded) (turn <-chan struct{}, finish func()) {
	done := make(chan struct{})
	key, inLine := lineOf(in)
	if !inLine {
		close(done)
		return done, func() {}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	previous, waits := o.last[key]
	if !waits {
		previous = make(chan struct{})
		close(previous)
	}
	o.last[key] = done
	return previous, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if close(done); o.last[key] == done {
			delete(o.last, key)
		}
	}
}
