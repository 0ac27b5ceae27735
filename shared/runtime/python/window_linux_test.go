package python_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const imageSize = 600 << 10

var anyBytes = tensor.Info{Name: "y", Datatype: tensor.Uint8, Shape: tensor.Shape{-1}}

func bytesOf(value byte, size int) infer.Batch {
	return infer.Batch{Inputs: []tensor.Tensor{tensor.New("x", tensor.Shape{size}, bytes.Repeat([]byte{value}, size))}}
}

func allAre(value byte, size int, tensors []tensor.Tensor) bool {
	return len(tensors) == 1 && len(tensors[0].Data) == size && bytes.Count(tensors[0].Data, []byte{value}) == size
}

// windowBytes is the memory that a child's window takes.
func windowBytes(t *testing.T, pid string) int {
	descriptors, _ := filepath.Glob("/proc/" + pid + "/fd/*")
	for _, path := range descriptors {
		var stat syscall.Stat_t
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:jetinfer-window") && syscall.Stat(path, &stat) == nil {
			return int(stat.Blocks) * 512
		}
	}
	t.Error("the process has no window")
	return 0
}

func TestLargeArraysAreTheModelsOwn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, `
import os
class Model:
    kept = []
    def predict(self, inputs):
        open("pid", "w").write(str(os.getpid()))
        for x, value in self.kept:
            assert (x == value).all()
            x[:] = 0
        x = inputs["x"]
        x += 100
        self.kept = [(old, 0) for old, _ in self.kept] + [(x, int(x[0]))]
        return {"y": x}
`, anyBytes).load(t)
	// The second is too large for the window.
	sizes := []int{imageSize, shm.WindowHalf + 1, imageSize, imageSize + 1}
	var answers [][]tensor.Tensor
	for i, size := range sizes {
		batch := bytesOf(byte(i), size)
		outputs, err := f.Run(t.Context(), batch)
		require.NoError(t, err)
		require.True(t, allAre(byte(i), size, batch.Inputs), "the caller's input has changed")
		answers = append(answers, outputs)
	}
	pid, err := os.ReadFile(filepath.Join(f.dir, "pid"))
	require.NoError(t, err)
	require.Greater(t, windowBytes(t, string(pid)), imageSize)
	require.Eventually(t, func() bool { return windowBytes(t, string(pid)) < shm.MinSize }, patience, poll, "idle memory is kept")
	for i, size := range sizes {
		require.True(t, allAre(byte(100+i), size, answers[i]), "answer %d has changed", i)
	}
}

func TestLargeArraysOfManyCallsAreNotMixed(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"async ", ""} {
		f := newFixture(t, fmt.Sprintf("class Model:\n    %sdef predict(self, inputs):\n        return {'y': inputs['x'] + 1}\n", prefix), anyBytes)
		f.version.Concurrency = 8
		f.load(t)
		require.Equal(t, 8, f.Concurrency())
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 20 {
					value, size := byte(20*caller+i), shm.MinSize/2*(1+i%7)+caller
					outputs, err := f.Run(t.Context(), bytesOf(value, size))
					assert.NoError(t, err)
					assert.True(t, allAre(value+1, size, outputs))
				}
			})
		}
		callers.Wait()
	}
}

func TestAModelCannotBreakItsParentThroughTheWindow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	require.Equal(t, "refused", f.exec(t, `
window = next(fd for fd in range(3, 99) if "jetinfer-window" in os.path.realpath(f"/proc/self/fd/{fd}"))
try:
    os.ftruncate(window, 0)
except PermissionError:
    y = "refused"`))
	for _, place := range []string{"0, 1 << 40", "0, 3", "0, 4096"} {
		f.fails(t, code(`import struct; os.write(3, struct.pack("<IIQ", 1 << 31, `+place+`))`), infer.ModelCrashed, "broken reply")
	}
}

func TestInputsInPiecesArriveWhole(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x'] + 1}\n", anyBytes).load(t)
	for _, size := range []int{1, imageSize, shm.WindowHalf} {
		batch := bytesOf(0, 2*size)
		batch.Inputs[0].Data, batch.Pieces = nil, [][][]byte{{bytes.Repeat([]byte{1}, size), bytes.Repeat([]byte{2}, size)}}
		outputs, err := f.Run(t.Context(), batch)
		require.NoError(t, err)
		require.True(t, bytes.Equal(append(bytes.Repeat([]byte{2}, size), bytes.Repeat([]byte{3}, size)...), outputs[0].Data), "size %d", size)
	}
}
