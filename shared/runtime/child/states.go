package child

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// stateSize is what appendState adds.
	stateSize = 9
	// forgetWait bounds the finalizers of states, which are the model's code.
	forgetWait = 30 * time.Second
)

// appendState ends a predict frame with a uint64 handle, and a byte that is 1 for a new state.
func appendState(message []byte, state infer.State) []byte {
	message = binary.LittleEndian.AppendUint64(message, state.Handle)
	if state.New {
		return append(message, 1)
	}
	return append(message, 0)
}

// states tells the child which states to free: before the next run, or at once if it is idle.
type states struct {
	supervisor *supervisor
	// talking is held by whoever sends the child a frame, and until the answer has come.
	talking sync.Mutex
	// mu guards forgotten, the handles that the child has yet to hear of.
	mu        sync.Mutex
	forgotten []uint64
	wake      chan struct{}
	// stopped closes after the supervisor has stopped.
	stopped chan struct{}
}

func watchStates(supervisor *supervisor) *states {
	s := &states{supervisor: supervisor, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	go func() {
		defer close(s.stopped)
		for {
			select {
			case <-s.wake:
				s.talking.Lock()
				s.flush()
				s.talking.Unlock()
			case <-supervisor.stopped:
				return
			}
		}
	}()
	return s
}

func (s *states) forget(handle uint64) {
	s.mu.Lock()
	s.forgotten = append(s.forgotten, handle)
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// flush sends the forgotten handles. The caller holds talking.
func (s *states) flush() {
	s.mu.Lock()
	handles := s.forgotten
	s.forgotten = nil
	s.mu.Unlock()
	if len(handles) == 0 {
		return
	}
	c := s.supervisor.loaded()
	if c == nil {
		// The states ended with their process.
		return
	}
	message := make([]byte, headerSize, headerSize+8*len(handles))
	for _, handle := range handles {
		message = binary.LittleEndian.AppendUint64(message, handle)
	}
	_, err := c.call(context.Background(), request{kind: kindForget, message: message, timeout: forgetWait})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.killFor("hung while freeing a sequence's state")
	} else if err != nil {
		c.explain(err)
	}
}
