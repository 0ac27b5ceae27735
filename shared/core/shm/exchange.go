package shm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// maxPeers bounds the arenas of others that are open, each with one descriptor.
	maxPeers = 128
	// peerLife is how long an arena stays open after its last use. Its owner may have died, and left pages in it.
	peerLife = 5 * time.Second

	labelPrefix = "jetinfer-"
	// handlePrefix starts no name of an object in a bucket.
	handlePrefix = "@"
)

// ErrGone means that tensors were taken before or given up by their sender, or that the sender's memory is not open.
var ErrGone = errors.New("the tensors are no longer in shared memory")

// Address says where a process has its arena. The zero value is that of one without.
type Address struct {
	ID         string `json:"id"`
	PID        int    `json:"pid"`
	Descriptor int    `json:"fd"`
}

// Exchange passes tensors to the processes that have opened this one's arena, and takes them from the arenas that it
// has opened. The zero value is ready for use, and holds nothing for long that is not used.
type Exchange struct {
	once    sync.Once
	arena   *arena
	address Address

	mu    sync.Mutex // guards the rest
	peers map[string]*peer
	// sweeping is set while a timer is due to close the peers that are not used.
	sweeping bool
}

type peer struct {
	segment *segment
	used    time.Time
}

// Address is what another process needs for Open.
func (e *Exchange) Address() Address {
	e.once.Do(func() {
		id := rand.Text()
		if s, err := newSegment(labelPrefix+id, arenaSize); err == nil {
			e.arena, e.address = &arena{segment: s}, Address{ID: id, PID: os.Getpid(), Descriptor: int(s.file.Fd())}
		}
	})
	return e.address
}

// Open reports whether Take can read what another process puts. That holds for some seconds after each call.
func (e *Exchange) Open(address Address) bool {
	if address.ID == "" {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.peers[address.ID]; p != nil {
		p.used = time.Now()
		return true
	}
	if len(e.peers) >= maxPeers {
		return false
	}
	s, err := openSegment(address.PID, address.Descriptor, labelPrefix+address.ID, arenaSize)
	if err != nil {
		return false
	}
	if e.peers == nil {
		e.peers = map[string]*peer{}
	}
	e.peers[address.ID] = &peer{segment: s, used: time.Now()}
	if !e.sweeping {
		e.sweeping = true
		time.AfterFunc(restPeriod, func() { e.sweep(time.Now()) })
	}
	return true
}

func (e *Exchange) sweep(now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, p := range e.peers {
		if now.Sub(p.used) > peerLife {
			delete(e.peers, id)
			p.segment.close()
		}
	}
	e.sweeping = len(e.peers) > 0
	if e.sweeping {
		time.AfterFunc(restPeriod, func() { e.sweep(time.Now()) })
	}
}

// Put copies tensors into the arena for one reader, and returns their handle. It declines if they are small or there is no room.
func (e *Exchange) Put(tensors []tensor.Tensor) (handle string, ok bool) {
	if tensor.DataSize(tensors) < MinSize || e.Address().ID == "" {
		return "", false
	}
	index, stamp, ok := e.arena.put(tensor.BinaryPieces(nil, tensors))
	if !ok {
		return "", false
	}
	return fmt.Sprintf("%s%s.%d.%d", handlePrefix, e.address.ID, index, stamp), true
}

// IsHandle tells what Put returns from the name of an object.
func IsHandle(name string) bool { return strings.HasPrefix(name, handlePrefix) }

// Take returns a copy of the tensors of another process's handle, which are valid, and frees their place.
func (e *Exchange) Take(handle string) ([]tensor.Tensor, error) {
	s, index, stamp := e.find(handle)
	if s == nil {
		return nil, ErrGone
	}
	message, err := take(s, index, stamp)
	if err != nil {
		return nil, err
	}
	tensors, _, err := tensor.CutBinary(message)
	return tensors, err
}

// Discard frees the place of another process's tensors without reading them.
func (e *Exchange) Discard(handle string) {
	if s, index, stamp := e.find(handle); s != nil {
		_ = s.use(func(memory []byte) error { stampOf(memory, index).CompareAndSwap(stamp, 0); return nil })
	}
}

// find returns a nil segment unless the handle is well formed and its arena open.
func (e *Exchange) find(handle string) (s *segment, index int, stamp uint64) {
	id, numbers, _ := strings.Cut(strings.TrimPrefix(handle, handlePrefix), ".")
	first, second, _ := strings.Cut(numbers, ".")
	index, badIndex := strconv.Atoi(first)
	stamp, badStamp := strconv.ParseUint(second, 10, 64)
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peers[id]
	if p == nil || badIndex != nil || badStamp != nil || index < 0 || index >= maxSlots || stamp == 0 {
		return nil, 0, 0
	}
	p.used = time.Now()
	return p.segment, index, stamp
}
