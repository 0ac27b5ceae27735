package shm

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// An arena has a first page with three words for each slot (a stamp, an offset and a size), and then the messages.
const (
	arenaRoom = 512 << 20
	arenaSize = page + arenaRoom
	maxSlots  = 1024
	slotWords = 3
	// slotLife is how long a message waits for a reader, which may have died or never heard of it.
	slotLife = 5 * time.Second
)

// arena is where one process puts messages for others.
//
// Each message has a stamp that is never used again, and whoever sets that to 0 ends the message: the reader after it has
// made its copy, or the owner when it gives up waiting. The owner reuses the place only then. So a reader whose
// compare-and-swap succeeds has copied the right bytes, however long it was held up, and neither ever waits for the other.
type arena struct {
	segment *segment

	mu sync.Mutex // guards the rest
	// slots are in the order of their offsets.
	slots     []*slot
	indexes   [maxSlots]bool
	lastStamp uint64
	pages     watermark
	tending   bool
}

type slot struct {
	index, offset, end int
	stamp              uint64
	// written is zero while the message is being copied in.
	written time.Time
}

func stampOf(memory []byte, index int) *atomic.Uint64 { return word(memory, slotWords*index) }

func placeOf(memory []byte, index int) (offset, size *atomic.Uint64) {
	return word(memory, slotWords*index+1), word(memory, slotWords*index+2)
}

func (a *arena) put(pieces [][]byte) (index int, stamp uint64, ok bool) {
	length := sizeOf(pieces)
	s := a.reserve(length)
	if s == nil {
		return 0, 0, false
	}
	err := a.segment.use(func(memory []byte) error {
		copyIn(memory[page+s.offset:], pieces)
		offset, size := placeOf(memory, s.index)
		offset.Store(uint64(s.offset))
		size.Store(uint64(length))
		stampOf(memory, s.index).Store(s.stamp)
		return nil
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	s.written = time.Now()
	return s.index, s.stamp, err == nil
}

// reserve takes the lowest gap that fits, whose pages are the likeliest to be present and in a cache.
func (a *arena) reserve(size int) *slot {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reclaim(time.Now())
	at, offset := 0, 0
	for ; at < len(a.slots) && a.slots[at].offset-offset < size; at++ {
		offset = a.slots[at].end
	}
	index := slices.Index(a.indexes[:], false)
	if index < 0 || size > arenaRoom-offset {
		return nil
	}
	a.lastStamp++
	s := &slot{index: index, offset: offset, end: roundUp(offset+size, cacheLine), stamp: a.lastStamp}
	a.slots, a.indexes[index] = slices.Insert(a.slots, at, s), true
	a.pages.raise(s.end)
	if !a.tending {
		a.tending = true
		time.AfterFunc(restPeriod, a.giveBack)
	}
	return s
}

// reclaim frees the slots that were read or have waited too long. mu is held.
func (a *arena) reclaim(now time.Time) {
	_ = a.segment.use(func(memory []byte) error {
		a.slots = slices.DeleteFunc(a.slots, func(s *slot) bool {
			stamp := stampOf(memory, s.index)
			if s.written.IsZero() || stamp.Load() == s.stamp && now.Sub(s.written) < slotLife {
				return false
			}
			stamp.Swap(0) // Unlike a store, it also keeps later writes from going first.
			a.indexes[s.index] = false
			return true
		})
		return nil
	})
}

func (a *arena) giveBack() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reclaim(time.Now())
	inUse := 0
	if len(a.slots) > 0 {
		inUse = a.slots[len(a.slots)-1].end
	}
	a.pages.lower(a.segment, page, inUse)
	a.tending = a.pages.touched > 0
	if a.tending {
		time.AfterFunc(restPeriod, a.giveBack)
	}
}

// take is the reader's side.
func take(s *segment, index int, stamp uint64) (message []byte, err error) {
	err = s.use(func(memory []byte) error {
		if stampOf(memory, index).Load() != stamp {
			return ErrGone
		}
		offset, size := placeOf(memory, index)
		message, err = copyOut(memory[page:], offset.Load(), size.Load())
		whole := stampOf(memory, index).CompareAndSwap(stamp, 0)
		if !whole {
			return ErrGone
		}
		return err
	})
	return message, err
}
