package onnx

// #include "capi.h"
//
// #ifdef __GLIBC__
// #include <malloc.h>
// static void bound_malloc(int large, int kept) { mallopt(M_MMAP_THRESHOLD, large); mallopt(M_TRIM_THRESHOLD, kept); }
// static void trim_malloc(void) { malloc_trim(0); }
// #else
// static void bound_malloc(int large, int kept) {}
// static void trim_malloc(void) {}
// #endif
import "C"

import (
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// A block of largeBlock bytes goes back to the system when it is freed, and a heap keeps keptFree bytes at its end.
	largeBlock, keptFree = 4 << 20, 8 << 20
	// largeRun is the size of inputs and outputs from which a run's memory is not kept for the next.
	// Getting it anew takes little time beside moving so many bytes through the broker.
	largeRun = 64 << 20
)

// boundMalloc fixes two limits that glibc would raise with every large block that is freed. It has a heap for
// each thread, and loads run on any thread, so every heap would come to keep a model's worth of free memory.
func boundMalloc() { C.bound_malloc(largeBlock, keptFree) }

// trimMalloc gives back the free memory that a load or an unload has left between the blocks in use.
func trimMalloc() { C.trim_malloc() }

// The arenas in which a session computes.
const cpuArena, gpuArena = "cpu:0", "gpu:0"

// shrinkArena gives back what the session's runs have used and are not using now. ONNX Runtime
// would keep it for good, so each model would hold as much as the largest request that it has seen.
//
// It shrinks an arena only at the end of a run, when that run's outputs are still in it. So this
// is one more run on the same inputs, which is stopped before its first operator.
func (s *session) shrinkArena(arena string, inputs []tensor.Tensor) error {
	caller, err := newCaller(s)
	if err != nil {
		return err
	}
	defer caller.close()
	name := C.CString(arena)
	defer C.free(unsafe.Pointer(name))
	if err := s.api.check(C.shrink_after_run(s.api.c, caller.options, name)); err != nil {
		return err
	}
	caller.terminate()
	_, _ = caller.run(inputs) // It fails, since it is stopped.
	return nil
}

// touchArena allocates one byte in the session's arena for the CPU, and returns that arena's size.
// Before the first run, this makes the first region a small one, which matters since that one is never given back.
func (s *session) touchArena() (bytes int, err error) {
	total := C.touch_arena(s.api.c, s.handle)
	return int(total.size), s.api.check(total.status)
}
