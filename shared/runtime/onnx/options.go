package onnx

// #include "capi.h"
import "C"

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// setup is how a session computes.
type setup struct {
	modeldir.ONNXOptions
	// threads is the most that compute one run, with its caller's.
	threads int
	// onGPU means the one device that this process sees. arena bounds what the session takes of it, unless it is 0.
	onGPU bool
	arena int64
}

func (s setup) checksIndices() bool { return s.onGPU && (s.CheckIndices == nil || *s.CheckIndices) }

func (s setup) sessionEntries() map[string]string {
	// Helper threads that spin between runs take the CPU from the broker and from other models.
	entries := map[string]string{"session.intra_op.allow_spinning": "0"}
	maps.Copy(entries, s.Session)
	return entries
}

func (s setup) cudaOptions() map[string]string {
	// By default the arena doubles, which soon takes all that the limit allows, cuDNN tries
	// every algorithm anew for each size of batch, and FP32 is computed as TF32.
	options := map[string]string{"arena_extend_strategy": "kSameAsRequested", "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
	maps.Copy(options, s.CUDA)
	if s.TF32 {
		options["use_tf32"] = "1"
	}
	if s.arena > 0 {
		options["gpu_mem_limit"] = strconv.FormatInt(s.arena, 10)
	}
	return options
}

// openFile loads the model at path.
func (a *capi) openFile(path string, s setup) (unsafe.Pointer, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	return a.open(s, func(options unsafe.Pointer) C.handle_result { return C.new_session(a.c, cPath, options) })
}

// openBytes loads a model that is in memory.
func (a *capi) openBytes(model []byte, s setup) (unsafe.Pointer, error) {
	return a.open(s, func(options unsafe.Pointer) C.handle_result {
		return C.new_session_from(a.c, unsafe.Pointer(unsafe.SliceData(model)), C.size_t(len(model)), options)
	})
}

func (a *capi) open(s setup, create func(options unsafe.Pointer) C.handle_result) (unsafe.Pointer, error) {
	options := C.new_options(a.c, C.int(s.threads), C.int(modeldir.ONNXOptimizations[cmp.Or(s.Optimization, "all")]))
	defer C.release_options(a.c, options.handle)
	if err := a.check(options.status); err != nil {
		return nil, err
	}
	for _, domain := range a.domains {
		if err := a.check(C.add_domain(a.c, options.handle, domain)); err != nil {
			return nil, err
		}
	}
	err := a.withPairs(s.sessionEntries(), func(keys, values **C.char, count C.size_t) *C.status {
		return C.add_entries(a.c, options.handle, keys, values, count)
	})
	if err != nil {
		return nil, err
	}
	if s.onGPU {
		err := a.withPairs(s.cudaOptions(), func(keys, values **C.char, count C.size_t) *C.status {
			return C.use_cuda(a.c, options.handle, keys, values, count)
		})
		if err != nil {
			return nil, fmt.Errorf("the CUDA provider of %s cannot be used: %w", os.Getenv(libraryVariable), err)
		}
	}
	made := create(options.handle)
	return made.handle, a.check(made.status)
}

// withPairs calls use with the pairs as C's strings, which end with the call.
func (a *capi) withPairs(pairs map[string]string, use func(keys, values **C.char, count C.size_t) *C.status) error {
	var keys, values []*C.char
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		keys, values = append(keys, C.CString(key)), append(values, C.CString(pairs[key]))
	}
	err := a.check(use(unsafe.SliceData(keys), unsafe.SliceData(values), C.size_t(len(keys))))
	for _, text := range slices.Concat(keys, values) {
		C.free(unsafe.Pointer(text))
	}
	return err
}
