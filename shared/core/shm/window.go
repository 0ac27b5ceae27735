package shm

import (
	"os"
	"sync"
	"time"
)

// A window has a first page of words, and then a half for the messages of each side: the parent's, then the child's.
// The Python host's window.py has the same layout.
const (
	// WindowHalf bounds the messages that one side has put and the other has not taken. For a larger message, fresh
	// pages would take longer than a socket does, and hold one more copy.
	WindowHalf = 64 << 20
	windowSize = page + 2*WindowHalf

	parentSide, childSide = 0, 1
	// Words 0 and 1 count the messages of that side which the other has taken. The child sets readyWord.
	readyWord = 2
)

// Window is memory that a process shares with one child. It lies beside a socket, on which a sender says where each message
// is. Messages must be announced in the order in which they were put, and each taken once. A nil Window shares nothing.
type Window struct {
	segment *segment
	side    int

	mu sync.Mutex // guards the rest
	// sent counts this side's messages, and end is where the last one ends.
	sent  uint64
	end   int
	pages watermark
	// rest is nil while this side's half has no pages.
	rest *time.Timer
}

// NewWindow returns the parent's side, or nil if the system has no such memory.
func NewWindow() *Window {
	s, err := newSegment("jetinfer-window", windowSize)
	if err != nil {
		return nil
	}
	return &Window{segment: s, side: parentSide}
}

// InheritWindow returns the child's side, or nil if the descriptor is no window.
func InheritWindow(descriptor int) *Window {
	s, err := mapSegment(descriptor, windowSize)
	if err != nil {
		return nil
	}
	_ = s.use(func(memory []byte) error { word(memory, readyWord).Store(1); return nil }) // Or the parent sends bytes.
	return &Window{segment: s, side: childSide}
}

// File is for the child to inherit.
func (w *Window) File() *os.File {
	if w == nil {
		return nil
	}
	return w.segment.file
}

func half(memory []byte, side int) []byte { return memory[page+side*WindowHalf:][:WindowHalf] }

// Put copies the pieces of one message in. It declines one that is small, or for which there is no room.
func (w *Window) Put(pieces ...[]byte) (offset, size int, ok bool) {
	size = sizeOf(pieces)
	if w == nil || size < MinSize {
		return 0, 0, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.segment.use(func(memory []byte) error {
		offset = w.inUse(memory)
		if word(memory, readyWord).Load() == 0 || size > WindowHalf-offset {
			return nil
		}
		w.pages.raise(offset + size)
		if w.rest == nil {
			w.rest = time.AfterFunc(restPeriod, w.giveBack)
		}
		copyIn(half(memory, w.side)[offset:], pieces)
		w.sent, w.end, ok = w.sent+1, roundUp(offset+size, cacheLine), true
		return nil
	})
	return offset, size, ok
}

// inUse starts over at 0 whenever the other side has caught up, so the same pages serve again and again. mu is held.
func (w *Window) inUse(memory []byte) int {
	if word(memory, w.side).Load() == w.sent {
		w.end = 0
	}
	return w.end
}

// Take returns a copy of the other side's next message.
func (w *Window) Take(offset, size uint64) (message []byte, err error) {
	if w == nil {
		return nil, errClosed
	}
	other := parentSide + childSide - w.side
	err = w.segment.use(func(memory []byte) error {
		message, err = copyOut(half(memory, other), offset, size)
		word(memory, other).Add(1)
		return err
	})
	return message, err
}

func (w *Window) giveBack() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rest = nil
	if err := w.segment.use(func(memory []byte) error { w.inUse(memory); return nil }); err != nil {
		return
	}
	w.pages.lower(w.segment, page+w.side*WindowHalf, w.end)
	if w.pages.touched > 0 {
		w.rest = time.AfterFunc(restPeriod, w.giveBack)
	}
}

// Close may be called at any time. Put declines from then on, and Take fails.
func (w *Window) Close() {
	if w != nil {
		w.segment.close()
	}
}
