package python_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// overlapping is an async model with the two methods of a typed generator. Each runs the code that a request brings as the body
// of a function. meet(name, n) returns once n calls have reached it, and until(file) once that exists.
const overlapping = `
import asyncio, collections, ctypes, os, textwrap, time

arrived = collections.Counter()

async def meet(name, count):
    arrived[name] += 1
    while arrived[name] < count: await asyncio.sleep(0.002)

async def until(file):
    while not os.path.exists(file): await asyncio.sleep(0.002)

def block():
    time.sleep(600)

def compiled(inputs, **names):
    scope = {**globals(), **names}
    exec("async def run():\n" + textwrap.indent(inputs["code"].item().decode(), " ") + "\n pass", scope)
    return scope["run"]()

class Model:
    async def load(self, context):
        self.loop = asyncio.get_running_loop()

    async def predict(self, inputs, progress):
        assert self.loop is asyncio.get_running_loop()
        return {"y": str(await compiled(inputs, progress=progress) or os.getpid())}

    async def stream(self, inputs, progress):
        responses = compiled(inputs)
        try:
            async for y in responses: yield {"y": str(y)}
        finally:
            await responses.aclose()

    async def unload(self):
        assert self.loop is asyncio.get_running_loop()
        print("unloaded")
`

// threaded is overlapping with plain methods, for the same scripts.
var threaded = strings.NewReplacer(
	"async def load(self, context):\n        self.loop = asyncio.get_running_loop()", "def load(self, context): pass",
	"assert self.loop is asyncio.get_running_loop()", "pass", "await asyncio.sleep", "time.sleep", "aclose", "close",
	`.decode(), " ")`, `.decode().replace("await ", ""), " ")`, "async ", "", "await ", "",
).Replace(overlapping)

func newOverlapping(t testing.TB, source string, concurrency int) *fixture {
	t.Helper()
	f := newFixture(t, source)
	f.version.Concurrency, f.version.Yields, f.version.Timeout = concurrency, f.version.Outputs, patience
	return f.load(t)
}

func bothKinds(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Helper()
	for name, source := range map[string]string{"async": overlapping, "threads": threaded} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newOverlapping(t, source, 256))
		})
	}
}

type outcome struct {
	answer string
	err    error
}

// begin returns a function that waits for the run.
func (f *fixture) begin(ctx context.Context, batch infer.Batch) func() outcome {
	ended := make(chan outcome, 1)
	go func() {
		outputs, err := f.Run(ctx, batch)
		if err != nil {
			ended <- outcome{err: err}
		} else {
			ended <- outcome{answer: string(outputs[0].Elements()[0])}
		}
	}()
	return sync.OnceValue(func() outcome { return <-ended })
}

func TestCallsOverlap(t *testing.T) {
	bothKinds(t, func(t *testing.T, f *fixture) {
		require.Equal(t, 256, f.Concurrency())
		var calls []func() outcome
		for i := range 200 {
			// Some frames are larger than a read.
			padding := strings.Repeat("#", i%7*30_000)
			calls = append(calls, f.begin(t.Context(), code(fmt.Sprintf("await meet('all', 200)\nreturn 'n%d' %s", i, padding))))
		}
		for i, wait := range calls {
			require.Equal(t, outcome{answer: fmt.Sprint("n", i)}, wait())
		}
		before := f.exec(t, "")
		f.fails(t, code("raise ValueError('x is negative')"), infer.InvalidInput, "x is negative")
		f.fails(t, code("1 / 0"), infer.ModelFailed, "ZeroDivisionError")
		f.fails(t, code("raise asyncio.CancelledError"), infer.ModelFailed, "CancelledError")
		require.Equal(t, before, f.exec(t, ""))
		f.fails(t, code("raise SystemExit(4)"), infer.ModelCrashed, "status 4")
	})
}

func TestTheLoadSaysHowManyCallsAnInstanceTakes(t *testing.T) {
	t.Parallel()
	f := newOverlapping(t, overlapping, 0)
	require.Equal(t, 64, f.Concurrency())
	require.NoError(t, f.Close())
	require.Contains(t, f.log.String(), "unloaded")

	f = newOverlapping(t, `
import asyncio, threading
class Model:
    async def load(self, context):
        self.loop = asyncio.get_running_loop()
    def predict(self, inputs):
        assert threading.current_thread() is threading.main_thread()
        return {"y": asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "from the loop"), self.loop).result()}`, 0)
	require.Equal(t, 1, f.Concurrency())
	require.Equal(t, "from the loop", f.exec(t, ""))

	f = newFixture(t, `
class Model:
    async def predict(self, inputs, state):
        state["n"] = state.get("n", 0) + 1
        return {"y": str(state["n"])}`)
	f.version.Sequence = &spec.Sequence{}
	require.Equal(t, 1, f.load(t).Concurrency())
	require.Equal(t, "1", f.answer(t, infer.Batch{State: infer.State{Handle: 1, New: true}}))
	require.Equal(t, "2", f.answer(t, infer.Batch{State: infer.State{Handle: 1}}))
	f.Forget(1)
	f.fails(t, infer.Batch{State: infer.State{Handle: 1}}, infer.SequenceLost)
}

func TestAStalledReaderHoldsUpOnlyItsOwnStream(t *testing.T) {
	bothKinds(t, func(t *testing.T, f *fixture) {
		stalled, release := make(chan struct{}), make(chan struct{})
		left := errors.New("the reader left")
		var slow, others sync.WaitGroup
		slow.Go(func() {
			got, err := f.stream(t.Context(), code("try:\n for i in range(9): print(f'made-{i}'); yield i\nfinally: print('closed')"), func() error {
				close(stalled)
				<-release
				return left
			})
			assert.ErrorIs(t, err, left)
			assert.Equal(t, []string{"0"}, got)
		})
		<-stalled
		for range 50 {
			others.Go(func() {
				got, err := f.stream(t.Context(), code("for i in range(3):\n await meet(i, 50); yield i"), nil)
				assert.NoError(t, err)
				assert.Equal(t, []string{"0", "1", "2"}, got)
			})
		}
		others.Wait()
		close(release)
		slow.Wait()
		f.log.await(t, "closed")
		require.NotContains(t, f.log.String(), "made-2")
	})
}

func TestEachCallEndsByItself(t *testing.T) {
	bothKinds(t, func(t *testing.T, f *fixture) {
		before := f.exec(t, "")
		bystander := f.begin(t.Context(), code("await until('go')"))
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		batch := code("try:\n progress(0.5); await until('never')\nfinally: print('cleaned up')")
		batch.Progress = func(float64) { cancel(infer.ErrCallerLeft) }
		_, err := f.Run(ctx, batch)
		require.ErrorIs(t, err, infer.ErrCallerLeft)
		f.log.await(t, "cleaned up")

		batch = code("await until('never')")
		batch.Timeout = 20 * time.Millisecond
		f.fails(t, batch, infer.ModelHung, "the call was cancelled")

		for i := range 300 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*3*time.Microsecond)
			if _, err := f.Run(ctx, code([]string{"", "await until('never')"}[i%2])); err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			cancel()
		}
		f.write(t, "go", "")
		require.Equal(t, outcome{answer: before}, bystander())
	})
}

func TestAnAsyncRunEndsWhenAllOfItsCallersHaveLeft(t *testing.T) {
	t.Parallel()
	f := newOverlapping(t, overlapping, 0)
	first, leaveFirst := context.WithCancel(t.Context())
	second, leaveSecond := context.WithCancel(t.Context())
	batch := code("await until('go'); print('went on'); await until('never')")
	batch.Jobs = []*infer.Job{{Wanted: first}, {Wanted: second}}
	wait := f.begin(t.Context(), batch)
	leaveFirst()
	f.write(t, "go", "")
	f.log.await(t, "went on")
	leaveSecond()
	require.ErrorIs(t, wait().err, infer.ErrCallerLeft)
}

// Every call but the last waits until that one has failed, so they are open at each of its crashes that they are allowed to share.
func TestOnlyTheCulpritOfACrashFails(t *testing.T) {
	for name, c := range map[string]struct{ source, crash string }{
		"exit":       {overlapping, "os._exit(3)"},
		"fatal CUDA": {threaded, "raise RuntimeError('CUDA error: device-side assert triggered')"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newOverlapping(t, c.source, 16)
			var innocent []func() outcome
			for range 3 {
				innocent = append(innocent, f.begin(t.Context(), code("if not os.path.exists('twice'): await meet(0, 4); await until('never')\nreturn 'fine'")))
			}
			job := &infer.Job{}
			batch := code("if not os.path.exists('twice'):\n await meet(0, 4); open('twice' if os.path.exists('once') else 'once', 'w')\n" + c.crash)
			batch.Jobs = []*infer.Job{job}
			f.fails(t, batch, infer.ModelCrashed)
			require.True(t, job.Suspect)
			for _, wait := range innocent {
				require.Equal(t, outcome{answer: "fine"}, wait())
			}
		})
	}
}

func TestAStreamRunsAgainOnlyUntilItHasResponded(t *testing.T) {
	t.Parallel()
	f := newOverlapping(t, overlapping, 0)
	process := pid(t, f.exec(t, ""))
	var silent sync.WaitGroup
	silent.Go(func() {
		got, err := f.stream(t.Context(), code(fmt.Sprintf("if os.getpid() == %d: await meet(0, 2); await until('never')\nyield 'b'", process)), nil)
		assert.NoError(t, err)
		assert.Equal(t, []string{"b"}, got)
	})
	got, err := f.stream(t.Context(), code("await meet(0, 2); yield 'a'; await until('never')"), func() error { return syscall.Kill(process, syscall.SIGKILL) })
	require.Equal(t, []string{"a"}, got)
	require.True(t, infer.HasCode(err, infer.ModelCrashed), err)
	silent.Wait()
}

func TestABlockedEventLoopIsNamedAndBlamed(t *testing.T) {
	t.Parallel()
	f := newOverlapping(t, overlapping, 0)
	before := f.exec(t, "")
	// Its timeout passes first, while the loop is blocked.
	victim := code(fmt.Sprintf("if os.getpid() == %s: await meet(0, 2); await until('never')\nreturn 'fine'", before))
	victim.Timeout = 2 * time.Second
	waitForVictim := f.begin(t.Context(), victim)
	culprit := code("await meet(0, 2)\nasync def inner(): block()\nawait asyncio.create_task(inner())")
	culprit.Timeout = 2500 * time.Millisecond
	waitForCulprit := f.begin(t.Context(), culprit)
	f.log.await(t, "the event loop is blocked at model.py, line 14, in block")
	require.True(t, f.Stalled())
	require.True(t, infer.HasCode(waitForCulprit().err, infer.ModelHung), waitForCulprit().err)
	require.ErrorContains(t, waitForCulprit().err, "model.py, line 14, in block")
	require.Equal(t, outcome{answer: "fine"}, waitForVictim())
	require.False(t, f.Stalled())
}

func TestAHangThatHoldsTheGILIsInTheLog(t *testing.T) {
	t.Parallel()
	f := newOverlapping(t, overlapping, 0)
	batch := code("def hold(): ctypes.PyDLL(None).sleep(600); ctypes.PyDLL(None).sleep(600)\n" +
		"import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); hold()")
	batch.Timeout = 100 * time.Millisecond
	f.fails(t, batch, infer.ModelHung, "was killed")
	f.log.await(t, "in hold")
}

func BenchmarkAsync(b *testing.B) {
	const source = `
import asyncio
class Model:
    async def predict(self, inputs):
        if wait := inputs["x"].item(): await asyncio.sleep(wait)
        return inputs`
	for name, c := range map[string]struct {
		calls int
		wait  float32
	}{"no-op": {1, 0}, "64 no-ops": {64, 0}, "200 waits of 0.5 s": {200, 0.5}} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b, source, tensor.Info{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{1}})
			f.version.Concurrency = 256
			f.load(b)
			batch := infer.Batch{Inputs: []tensor.Tensor{tensor.New("x", tensor.Shape{1}, []float32{c.wait})}, Timeout: time.Minute}
			for b.Loop() {
				var calls sync.WaitGroup
				for range c.calls {
					calls.Go(func() {
						_, err := f.Run(b.Context(), batch)
						assert.NoError(b, err)
					})
				}
				calls.Wait()
			}
		})
	}
}
