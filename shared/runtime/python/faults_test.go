package python_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// raise is code that raises an exception of a library that is not installed.
func raise(name, base, text string) string {
	return "raise type('" + name + "', (" + base + ",), {})('''" + text + "''')"
}

func TestOutOfGPUMemory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	before := f.exec(t, "")
	for _, script := range []string{
		raise("OutOfMemoryError", "RuntimeError", "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 7.79 GiB"),
		raise("OutOfMemoryError", "MemoryError", "Out of memory allocating 8,000,000 bytes (allocated so far: 0 bytes)."),
		raise("ResourceExhaustedError", "Exception", "OOM when allocating tensor with shape[32,64] and type float"),
		raise("XlaRuntimeError", "RuntimeError", "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1024 bytes."),
		"raise ValueError('RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1024 bytes.')",
		"raise RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`')",
		"try: raise RuntimeError('CUDA error: out of memory')\nexcept Exception as e: raise Exception('step 2 failed') from e",
	} {
		_, err := f.Run(t.Context(), code(script))
		require.ErrorIs(t, err, infer.ErrOutOfGPUMemory, script)
	}
	f.fails(t, code("try: raise RuntimeError('CUDA out of memory.')\nexcept Exception: raise ValueError('too long')"), infer.InvalidInput, "too long")
	require.Equal(t, before, f.exec(t, ""))
}

func TestAFailedCallKeepsNoTensors(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	f.fails(t, code(`
import gc, weakref
gc.disable()
def forward(model):
    activations = Model()
    model.activations = weakref.ref(activations)
    error = RuntimeError("CUDA out of memory.")
    raise error
forward(self)`), infer.ModelFailed)
	require.Equal(t, "None", f.exec(t, "y = self.activations()"))
}

func TestAFatalCUDAErrorReplacesTheProcess(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	const assertion = "raise RuntimeError('CUDA error: device-side assert triggered')"
	before := f.exec(t, "")
	for _, script := range []string{
		raise("AcceleratorError", "RuntimeError", "CUDA error: an illegal memory access was encountered\nCompile with TORCH_USE_CUDA_DSA"),
		raise("InternalError", "Exception", "failed to synchronize: CUDA_ERROR_LAUNCH_FAILED"),
		"try: " + assertion + "\nexcept Exception: raise ValueError('bad ids') from None",
	} {
		f.fails(t, code(script), infer.ModelCrashed, "had a fatal CUDA error, so its Python process is replaced")
		after := f.exec(t, "")
		require.True(t, ended(pid(t, before)))
		before = after
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	batch := code("try: progress(0.5); time.sleep(600)\nfinally: " + assertion)
	batch.Progress = func(float64) { cancel() }
	_, err := f.Run(ctx, batch)
	require.ErrorIs(t, err, context.Canceled)
	require.NotEqual(t, before, f.exec(t, ""), "also when the call was cancelled")
}

func TestErrorsThatOnlySoundLikeAGPU(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	before := f.exec(t, "")
	for _, script := range []string{
		"float('CUDA error: an illegal memory access was encountered')",
		"{}['CUDA out of memory']",
		"raise MemoryError",
		raise("ResourceExhausted", "Exception", "429 RESOURCE_EXHAUSTED: quota exceeded"),
		"raise RuntimeError('no')  # CUDA error: device-side assert triggered",
	} {
		_, err := f.Run(t.Context(), code(script))
		require.Error(t, err)
		require.NotErrorIs(t, err, infer.ErrOutOfGPUMemory, script)
	}
	require.Equal(t, before, f.exec(t, ""))
}
