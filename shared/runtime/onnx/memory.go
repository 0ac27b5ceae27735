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
	"errors"

	ort "github.com/yalue/onnxruntime_go"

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

// shrinkArena gives back what the session's runs have used and are not using now. ONNX Runtime
// would keep it for good, so each model would hold as much as the largest request that it has seen.
//
// It shrinks an arena only at the end of a run, when that run's outputs are still in it. So this
// is one more run on the same inputs, which is stopped before its first operator. If it fails, the memory only stays.
func (s *session) shrinkArena(inputs []tensor.Tensor) {
	options, err := ort.NewRunOptions()
	if err != nil {
		return
	}
	defer func() { _ = options.Destroy() }()
	if errors.Join(options.Terminate(), options.AddRunConfigEntry("memory.enable_memory_arena_shrinkage", "cpu:0")) != nil {
		return
	}
	caller := newCaller(s, options)
	defer caller.close()
	_, _ = caller.run(inputs)
}

// beginArena makes the arena's first region a small one, since that one is never given back.
func (s *session) beginArena() {
	s.withArena(func(arena *ort.Allocator) { C.allocate_and_free(handle(arena, "o"), 1) })
}

// withArena calls use with the session's allocator for the CPU, if it has one.
func (s *session) withArena(use func(arena *ort.Allocator)) {
	cpu, err := ort.NewMemoryInfo("Cpu", ort.AllocatorTypeArena, 0, ort.MemTypeDefault)
	if err != nil {
		return
	}
	defer func() { _ = cpu.Destroy() }()
	arena, err := s.binding.CreateAllocator(cpu)
	if err != nil {
		return
	}
	defer func() { _ = arena.Destroy() }()
	use(arena)
}
