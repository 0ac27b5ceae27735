// Package shm moves large messages between the processes of one host through shared memory. A Window joins a process
// to its child, and an Exchange to the other processes of a mesh. docs/internals/memory.md explains both.
//
// No slice of mapped memory leaves this package: a sender copies its bytes in, and the receiver copies them out to its
// own heap. So tensors stay ordinary values, which no other process can change and no unmapping can take away.
// Sharing may fail at any point, and everywhere but on Linux it always does. The caller then sends the bytes.
package shm

import (
	"bytes"
	"errors"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// MinSize is the size from which a message is worth sharing.
	MinSize = 64 << 10
	// page is a multiple of every system's page size. Memory is given back in such units.
	page = 64 << 10
	// cacheLine aligns messages.
	cacheLine = 64
	// restPeriod is how long memory stays after its last use, at least, and half of how long at most. It is not
	// given back sooner because faulting a page in takes many times as long as filling it.
	restPeriod = time.Second
)

var (
	errClosed = errors.New("the shared memory is closed")
	errFault  = errors.New("the system has no pages for the shared memory")
	errBounds = errors.New("the message lies outside the shared memory")
)

// segment is a mapped file in memory. It has no name, so it ends with the last process that has it, and its size is sealed.
type segment struct {
	file *os.File
	mu   sync.RWMutex // is held for reading while memory is in use
	// memory is nil once the segment is closed.
	memory []byte
}

// use is the only way to the memory, which touch must not keep.
func (s *segment) use(touch func(memory []byte) error) (err error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.memory == nil {
		return errClosed
	}
	// The seals rule out a truncation, but a system that does not overcommit may still refuse a page with SIGBUS.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			err = errFault
		} else if cause != nil {
			panic(cause)
		}
	}()
	return touch(s.memory)
}

func (s *segment) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.memory != nil {
		unmap(s.memory)
		s.memory = nil
		_ = s.file.Close()
	}
}

// word is the number at an index of the segment's first page.
func word(memory []byte, index int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&memory[:page][8*index]))
}

func sizeOf(pieces [][]byte) (size int) {
	for _, piece := range pieces {
		size += len(piece)
	}
	return size
}

func copyIn(to []byte, pieces [][]byte) {
	for _, piece := range pieces {
		to = to[copy(to, piece):]
	}
}

// copyOut takes the place of a message as another process gives it.
func copyOut(memory []byte, offset, size uint64) ([]byte, error) {
	if offset > uint64(len(memory)) || size > uint64(len(memory))-offset {
		return nil, errBounds
	}
	tensor.MakeRoom(int(size))
	return bytes.Clone(memory[offset : offset+size]), nil
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// watermark tracks how much of a range has pages, where messages are placed as low as they can be.
type watermark struct {
	// touched is the end of the pages, and needed the end of those that were used in this restPeriod.
	touched, needed int
}

func (w *watermark) raise(end int) {
	w.needed = max(w.needed, roundUp(end, page))
	w.touched = max(w.touched, w.needed)
}

// lower begins a new period, and gives back the pages that the last did not need. Messages still lie below inUse.
func (w *watermark) lower(s *segment, start, inUse int) {
	w.raise(inUse)
	if w.needed < w.touched {
		s.discard(start+w.needed, w.touched-w.needed)
	}
	w.touched, w.needed = w.needed, 0
}
