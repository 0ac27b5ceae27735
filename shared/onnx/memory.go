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

import ort "github.com/yalue/onnxruntime_go"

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

// shrinkArena gives back what the session's runs have used and are not using now. ONNX Runtime
// would keep it for good, so each model would hold as much as the largest request that it has seen.
func (s *session) shrinkArena() {
	cpu, err := ort.NewMemoryInfo("Cpu", ort.AllocatorTypeArena, 0, ort.MemTypeDefault)
	if err != nil {
		return
	}
	defer func() { _ = cpu.Destroy() }()
	allocator, err := s.binding.CreateAllocator(cpu)
	if err != nil {
		return // The memory stays, and serves the next run.
	}
	_ = s.api.check(C.shrink(handle(allocator, "o")))
	_ = allocator.Destroy() // never fails
}
