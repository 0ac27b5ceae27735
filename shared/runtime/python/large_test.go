package python_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// It is not parallel, since it counts all that the process allocates.
func TestALargeInputIsSentWithoutACopy(t *testing.T) {
	const size = 40 << 20
	f, x := newStateful(t), make([]byte, size)
	x[size-1] = 7
	require.Equal(t, "1", f.answer(t, start(1, count)))
	batch := resume(1, "y = f\"{state['n']} {inputs['x'][-1]}\"")
	batch.Inputs = append(batch.Inputs, tensor.New("x", tensor.Shape{size}, x))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.Equal(t, "1 7", f.answer(t, batch))
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/2))
}
