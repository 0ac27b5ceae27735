package python_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// generating runs the code that each request brings as the body of a generator.
const generating = `
import os, signal, textwrap, time

class Model:
    def predict(self, inputs, state):
        scope = {**globals(), **locals()}
        exec("def run():\n" + textwrap.indent(inputs["code"].item().decode(), " ") + "\n yield from ()", scope)
        return (yield from scope["run"]())
`

func newStreamer(t *testing.T) *fixture {
	t.Helper()
	f := newFixture(t, generating)
	f.version.Streaming, f.version.Sequence = true, &spec.Sequence{}
	return f.load(t)
}

// stream collects a run's responses, and calls each, if given, after every one.
func (f *fixture) stream(ctx context.Context, batch infer.Batch, each func() error) (got []string, err error) {
	batch.Yield = func(outputs []tensor.Tensor) error {
		got = append(got, string(outputs[0].Elements()[0]))
		if each == nil {
			return nil
		}
		return each()
	}
	_, err = f.Run(ctx, batch)
	return got, err
}

func (f *fixture) streamed(t *testing.T, batch infer.Batch) []string {
	t.Helper()
	got, err := f.stream(t.Context(), batch, nil)
	require.NoError(t, err)
	return got
}

func (f *fixture) streamerPID(t *testing.T) int {
	t.Helper()
	return pid(t, f.streamed(t, code(`yield {"y": str(os.getpid())}`))[0])
}

func TestAnyNumberOfResponses(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	for _, count := range []int{0, 1, 500} {
		got := f.streamed(t, code(fmt.Sprintf(`for i in range(%d): yield {"y": str(i)}`, count)))
		require.Len(t, got, count)
		for i, response := range got {
			require.Equal(t, fmt.Sprint(i), response)
		}
	}
}

func TestAStreamThatFailsMidway(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	before := f.streamerPID(t)
	for script, want := range map[string]infer.Error{
		`1 / 0`:                    {Code: infer.ModelFailed, Message: "ZeroDivisionError"},
		`raise ValueError("long")`: {Code: infer.InvalidInput, Message: "long"},
		`yield "b"`:                {Code: infer.ModelFailed, Message: `must yield a dict with the keys "y", not str`},
		`yield {"y": 1}`:           {Code: infer.ModelFailed, Message: `output "y" cannot be BYTES`},
		`return {"y": "b"}`:        {Code: infer.ModelFailed, Message: "must yield its outputs"},
	} {
		got, err := f.stream(t.Context(), code("yield {'y': 'a'}\n"+script), nil)
		require.Equal(t, []string{"a"}, got)
		require.ErrorContains(t, err, want.Message)
		require.True(t, infer.HasCode(err, want.Code), err)
	}
	require.Equal(t, before, f.streamerPID(t))
}

func TestAStreamIsNotRepeatedAfterADeath(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	process, responses := f.streamerPID(t), 0
	got, err := f.stream(t.Context(), code("yield {'y': 'a'}\nyield {'y': 'b'}\ntime.sleep(600)"), func() error {
		if responses++; responses == 2 {
			return syscall.Kill(process, syscall.SIGKILL)
		}
		return nil
	})
	require.Equal(t, []string{"a", "b"}, got)
	require.True(t, infer.HasCode(err, infer.ModelCrashed), err)
	require.NotEqual(t, process, f.streamerPID(t))
}

func TestABlockedReaderHoldsTheGeneratorAndIsNoHang(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	batch := code("for i in range(3):\n print(f'made-{i}'); yield {'y': str(i)}\ntime.sleep(600)")
	batch.Timeout = 500 * time.Millisecond
	first := true
	got, err := f.stream(t.Context(), batch, func() error {
		if first {
			first = false
			f.log.await(t, "made-1")
			require.Never(t, func() bool { return strings.Contains(f.log.String(), "made-2") }, 2*batch.Timeout, poll)
		}
		return nil
	})
	require.Equal(t, []string{"0", "1", "2"}, got)
	require.True(t, infer.HasCode(err, infer.ModelHung), err)
}

func TestStoppingAStream(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	before, cause := f.streamerPID(t), errors.New("the reader left")
	for i, rest := range []string{
		"time.sleep(600)",
		"while True: yield {'y': 'b'}",
		"while True: yield {'y': 'b' * 10**7}",
		"signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n while True: yield {'y': 'b'}",
	} {
		for _, byContext := range []bool{false, true} {
			ctx, cancel := context.WithCancelCause(t.Context())
			mark := fmt.Sprintf("closed-%d-%t", i, byContext)
			script := fmt.Sprintf("try:\n yield {'y': 'a'}\n %s\nfinally:\n time.sleep(0.15); print('%s')", rest, mark)
			got, err := f.stream(ctx, code(script), func() error {
				if byContext {
					cancel(cause)
					return nil
				}
				return cause
			})
			cancel(nil)
			require.ErrorIs(t, err, cause)
			require.Equal(t, []string{"a"}, got)
			f.log.await(t, mark)
			require.Equal(t, before, f.streamerPID(t))
		}
	}
}

func TestCancelAtAnyMomentOfAStream(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	before := f.streamerPID(t)
	for i := range 500 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*2*time.Microsecond)
		_, err := f.stream(ctx, code("while True: yield {'y': 'a'}"), nil)
		cancel()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, before, f.streamerPID(t))
	}
}

func TestStreamingNeedsAGenerator(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]string{
		"class Model:\n  def predict(self, inputs): return {}":  "predict must be a generator",
		"class Model:\n  async def predict(self, inputs): pass": "predict must be a generator",
	} {
		f := newFixture(t, source)
		f.version.Streaming = true
		_, err := python.Load(t.Context(), f.version, f.dir, child.Device{}, f.logger())
		require.ErrorContains(t, err, want)
	}
}

func TestAStreamKeepsState(t *testing.T) {
	t.Parallel()
	f := newStreamer(t)
	batch := code("for _ in range(2):\n state['n'] = state.get('n', 0) + 1; yield {'y': str(state['n'])}")
	batch.State = infer.State{Handle: 1, New: true}
	require.Equal(t, []string{"1", "2"}, f.streamed(t, batch))
	batch.State.New = false
	require.Equal(t, []string{"3", "4"}, f.streamed(t, batch))
}
