package tensor

import (
	"runtime/debug"
	"sync"
	"time"
)

const (
	// hugeSize is the size from which a collection takes less time than filling the memory does.
	hugeSize = 64 << 20
	// hugeRest is how long after the last huge tensor its memory goes back. An idle process would keep it for minutes.
	hugeRest = 5 * time.Second
)

var restTimer = sync.OnceValue(func() *time.Timer { return time.AfterFunc(hugeRest, debug.FreeOSMemory) })

// MakeRoom is called before so many bytes are allocated for tensors, here or in a child process. A huge buffer often follows one
// that has only just become garbage, or fits none of the heap's free ranges. Either would add its size to the peak.
func MakeRoom(size int) {
	if size >= hugeSize {
		debug.FreeOSMemory()
		restTimer().Reset(hugeRest)
	}
}
