package python_test

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const count = "y = state['n'] = state.get('n', 0) + 1"

func newSequencer(t *testing.T, source string) *fixture {
	t.Helper()
	f := newFixture(t, source)
	f.version.Sequence = &spec.Sequence{}
	return f.load(t)
}

func newStateful(t *testing.T) *fixture {
	t.Helper()
	return newSequencer(t, strings.Replace(scripted, "progress):", "state):", 1))
}

func start(handle uint64, text string) infer.Batch {
	batch := code(text)
	batch.State = infer.State{Handle: handle, New: true}
	return batch
}

func resume(handle uint64, text string) infer.Batch {
	batch := code(text)
	batch.State.Handle = handle
	return batch
}

func TestEachSequenceHasItsState(t *testing.T) {
	t.Parallel()
	f := newStateful(t)
	require.Equal(t, "1", f.answer(t, start(1, count)))
	require.Equal(t, "1", f.answer(t, start(math.MaxUint64, count)))
	require.Equal(t, "2", f.answer(t, resume(1, count)))
	f.fails(t, resume(1, "1 / 0"), infer.ModelFailed)
	require.Equal(t, "3", f.answer(t, resume(1, count)))
	require.Equal(t, "2", f.answer(t, resume(math.MaxUint64, count)))
	require.Equal(t, "1", f.answer(t, start(1, count)))
	// A run outside any sequence keeps nothing.
	require.Equal(t, "1", f.exec(t, count))
	require.Equal(t, "1", f.exec(t, count))
}

func TestARestartLosesSequences(t *testing.T) {
	t.Parallel()
	for _, f := range []*fixture{newStateful(t), newSequencer(t, scripted)} {
		f.answer(t, start(1, ""))
		f.fails(t, start(2, "os._exit(1)"), infer.ModelCrashed)
		f.Forget(2)
		f.fails(t, resume(1, "self.called = True"), infer.SequenceLost, "start the sequence again")
		require.Equal(t, "False", f.answer(t, start(3, "y = hasattr(self, 'called')")))
	}
}

func TestForgetFreesAStateWithoutAnotherRun(t *testing.T) {
	t.Parallel()
	f := newStateful(t)
	f.answer(t, start(1, "state['x'] = type('X', (), {'__del__': eval('lambda _: print(\"freed\")', {})})()"))
	f.answer(t, start(2, count))
	require.NotContains(t, f.log.String(), "freed")
	f.Forget(1)
	f.Forget(99)
	f.log.await(t, "freed")
	f.fails(t, resume(1, ""), infer.SequenceLost)
	require.Equal(t, "2", f.answer(t, resume(2, count)))
}

func TestForgetDuringRuns(t *testing.T) {
	t.Parallel()
	f := newStateful(t)
	f.answer(t, start(1, ""))
	for i := range uint64(200) {
		f.answer(t, start(2+i, ""))
		forgot := make(chan struct{})
		go func() {
			defer close(forgot)
			f.Forget(2 + i)
		}()
		require.Equal(t, strconv.FormatUint(i+1, 10), f.answer(t, resume(1, count)))
		<-forgot
		f.fails(t, resume(2+i, ""), infer.SequenceLost)
	}
}
