package python_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// untilFollowed is code that goes on once the next frame is there, in the socket or already read with its own.
const untilFollowed = `
import gc, select
channel = next(o for o in gc.get_objects() if type(o).__name__ == "Channel" and o.descriptor == 3)
channel._ahead or select.select([3], [], [])
`

type result struct {
	y   string
	err error
}

// startRun starts a run, and gives channels for its beginning and its end.
func (f *fixture) startRun(ctx context.Context, batch infer.Batch) (begun <-chan struct{}, ended <-chan result) {
	beginnings, end := make(chan struct{}, 2), make(chan result, 1)
	batch.Jobs = []*infer.Job{{Begun: func() { beginnings <- struct{}{} }}}
	go func() {
		outputs, err := f.Run(ctx, batch)
		if err != nil {
			end <- result{err: err}
			return
		}
		end <- result{y: string(outputs[0].Elements()[0])}
	}()
	return beginnings, end
}

// pair starts a run that does what first says once the second has been sent.
func (f *fixture) pair(ctx context.Context, t *testing.T, first string, timeout time.Duration, second infer.Batch) (a, b <-chan result) {
	f.exec(t, "")
	batch := code(untilFollowed + first)
	batch.Timeout = timeout
	begun, a := f.startRun(ctx, batch)
	<-begun
	_, b = f.startRun(t.Context(), second)
	return a, b
}

func TestTheNextRunIsSentDuringTheLast(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	require.True(t, infer.Overlaps(f.Instance))

	t.Run("each gets its own answer, whatever their sizes", func(t *testing.T) {
		sizes := []int{0, 40_000, 65_400, 1 << 20}
		padded := func(name string, size int) infer.Batch {
			return code(fmt.Sprintf("y = %q #%s", name, strings.Repeat("x", size)))
		}
		for i := range 4 * len(sizes) * len(sizes) {
			begun, a := f.startRun(t.Context(), padded("a", sizes[i%len(sizes)]))
			<-begun
			_, b := f.startRun(t.Context(), padded("b", sizes[i/len(sizes)%len(sizes)]))
			require.Equal(t, []result{{y: "a"}, {y: "b"}}, []result{<-a, <-b})
		}
	})

	t.Run("a crash is blamed on the first, and the second runs in the next process", func(t *testing.T) {
		a, b := f.pair(t.Context(), t, "open('crashes', 'a').write('x'); os._exit(3)", 0, code("y = 'b'"))
		require.True(t, infer.HasCode((<-a).err, infer.ModelCrashed))
		require.Equal(t, result{y: "b"}, <-b)
		crashes, err := os.ReadFile(filepath.Join(f.dir, "crashes"))
		require.NoError(t, err)
		require.Equal(t, "x", string(crashes), "the unread frame must not pass for the first run's")
	})

	t.Run("a crash of the second is blamed on that", func(t *testing.T) {
		a, b := f.pair(t.Context(), t, "y = 'a'", 0, code("while not os.path.exists('go'): time.sleep(0.005)\nos._exit(3)"))
		require.Equal(t, result{y: "a"}, <-a)
		f.write(t, "go", "")
		require.True(t, infer.HasCode((<-b).err, infer.ModelCrashed))
	})

	t.Run("a hang is blamed on the first", func(t *testing.T) {
		a, b := f.pair(t.Context(), t, "time.sleep(1000)", 300*time.Millisecond, code("y = 'b'"))
		require.True(t, infer.HasCode((<-a).err, infer.ModelHung))
		require.Equal(t, result{y: "b"}, <-b)
	})

	t.Run("cancelling the first spares the second and the process", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		process := f.exec(t, "")
		a, b := f.pair(ctx, t, "print('followed', flush=True); time.sleep(1000)", 0, code(""))
		f.log.await(t, "followed")
		cancel()
		require.ErrorIs(t, (<-a).err, context.Canceled)
		require.Equal(t, result{y: process}, <-b)
	})
}
