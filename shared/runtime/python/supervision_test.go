package python_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// stuck holds the GIL in native code, which no interrupt ends.
const stuck = "signal.signal(signal.SIGUSR1, signal.SIG_IGN); progress(0.5); ctypes.PyDLL(None).sleep(600)"

func pid(t *testing.T, text string) int {
	t.Helper()
	number, err := strconv.Atoi(text)
	require.NoError(t, err)
	return number
}

func TestAnExceptionFailsOnlyItsRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	before := f.exec(t, "")
	f.fails(t, code("raise ValueError('x is negative')"), infer.InvalidInput, `model "m": x is negative`)
	f.fails(t, code("1 / 0"), infer.ModelFailed, "ZeroDivisionError: division by zero")
	f.fails(t, code("raise KeyboardInterrupt"), infer.ModelFailed, "KeyboardInterrupt")
	f.fails(t, code(`raise OSError("\ud800" + "x" * 10**7)`), infer.ModelFailed, "OSError")
	require.Equal(t, before, f.exec(t, ""))
	require.Contains(t, f.log.String(), "line 12, in predict")
	require.Less(t, len(f.log.String()), 100_000)
}

func TestADeadChildIsReplaced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	for script, want := range map[string][]string{
		"print('last words', file=sys.stderr); os._exit(3)":                                      {"exited with status 3"},
		"threading.Thread(target=time.sleep, args=[600]).start(); sys.exit(4)":                   {"exited with status 4"},
		"os.kill(os.getpid(), 9)":                                                                {"SIGKILL", "out of memory"},
		"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)": {"SIGSEGV"},
		"time.sleep(600) if ctypes.PyDLL(None).fork() == 0 else os._exit(5)":                     {"exited with status 5"},
		`os.write(3, b"\xff" * 16); time.sleep(600)`:                                             {"broken reply"},
	} {
		before := f.exec(t, "")
		f.fails(t, code(script), infer.ModelCrashed, want...)
		require.NotEqual(t, before, f.exec(t, ""))
	}
	require.Contains(t, f.log.String(), "in predict", "the place of the segmentation fault")
}

func TestACrashShowsItsOutputToTheLogAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	f.exec(t, "print('an earlier caller', file=sys.stderr)")
	_, err := f.Run(t.Context(), code("os._exit(3)"))
	require.EqualError(t, err, `model "m" version 3 crashed: its Python process exited with status 3; the replica's log has its output`)
	f.log.await(t, `its last output:\nan earlier caller`)
}

func TestInputsThatCrashDelayNoReplacement(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	for range 3 {
		f.fails(t, code("os._exit(1)"), infer.ModelCrashed)
	}
	f.exec(t, "")
	require.Equal(t, 3, strings.Count(f.log.String(), "delay=0s"))
}

func TestBackoffGrowsUntilAProcessTakesACall(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	f.write(t, "on-load", "os._exit(1)")
	f.fails(t, code("os._exit(1)"), infer.ModelCrashed)
	f.log.await(t, "delay=20ms")
	require.Regexp(t, `(?s)delay=0s.*delay=10ms.*delay=20ms`, f.log.String())
}

func TestADeathWhileIdleFailsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	for range 3 {
		before := pid(t, f.exec(t, ""))
		require.NoError(t, syscall.Kill(before, syscall.SIGKILL))
		awaitEnd(t, before)
		require.NotEqual(t, before, pid(t, f.exec(t, "")))
	}
}

func TestAHangIsKilledButASlowLoadIsNoHang(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	before := pid(t, f.exec(t, ""))
	f.write(t, "on-load", "time.sleep(1.5)")
	batch := code(stuck)
	batch.Timeout = 50 * time.Millisecond
	f.fails(t, batch, infer.ModelHung, "timeout of 50ms")
	batch = code("")
	batch.Timeout = time.Second
	require.NotEqual(t, before, pid(t, f.answer(t, batch)))
	awaitEnd(t, before)
	require.NotContains(t, f.log.String(), "out of memory")
}

func TestAReplacementThatCannotLoad(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	f.write(t, "on-load", "raise OSError('the weights are gone')")
	f.fails(t, code("os._exit(1)"), infer.ModelCrashed)
	_, err := f.Run(t.Context(), code(""))
	require.True(t, infer.HasCode(err, infer.Unavailable), err)
	require.EqualError(t, err, `model "m" version 3 failed to load again after its Python process ended; the replica's log says why`)
	f.log.await(t, "OSError: the weights are gone")
	require.NoError(t, os.Remove(filepath.Join(f.dir, "on-load")))
	require.Eventually(t, func() bool {
		_, err = f.Run(t.Context(), code(""))
		return !infer.HasCode(err, infer.Unavailable)
	}, patience, poll)
	require.NoError(t, err)

	// Neither a run nor Close has to wait for a load that never ends.
	f.write(t, "on-load", "print('loading'); time.sleep(600)")
	f.fails(t, code("os._exit(1)"), infer.ModelCrashed)
	f.log.await(t, "msg=loading")
	ctx, cancel := context.WithTimeout(t.Context(), poll)
	defer cancel()
	_, err = f.Run(ctx, code(""))
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestCancel(t *testing.T) {
	for name, c := range map[string]struct {
		script   string
		survives bool
	}{
		"interrupts Python": {"try:\n  progress(0.5); time.sleep(600)\nexcept Exception:\n  os._exit(1)", true},
		"kills native code": {stuck, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, scripted).load(t)
			before := f.exec(t, "")
			cause := errors.New("the task was cancelled")
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			batch := code(c.script)
			batch.Progress = func(float64) { cancel(cause) }
			_, err := f.Run(ctx, batch)
			require.ErrorIs(t, err, cause)
			require.Equal(t, c.survives, before == f.exec(t, ""))
		})
	}
}

func TestCancelAtAnyMomentHitsOnlyItsOwnCall(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	before := f.exec(t, "")
	for i := range 1000 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%200)*time.Microsecond)
		if _, err := f.Run(ctx, code([]string{"", "while True: time.sleep(0.001)"}[i%2])); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		cancel()
		require.Equal(t, before, f.exec(t, "signal.raise_signal(signal.SIGUSR1)"))
	}
}

func TestProgress(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	var shares []float64
	run := func(script string) {
		shares = nil
		batch := code(script)
		batch.Progress = func(share float64) { shares = append(shares, share) }
		f.answer(t, batch)
	}
	run("self.old = progress\nfor x in (-1, 0.25, float('nan'), 0.5, 7): progress(x)")
	require.Equal(t, []float64{0, 0.25, 0.5, 1}, shares)
	run("self.old(0.5)")
	require.Empty(t, shares)
	run(`
def report():
    for i in range(20001): progress(i / 20000)
threads = [threading.Thread(target=report) for _ in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()`)
	require.Contains(t, shares, 1.0)
	require.Less(t, len(shares), 1000)
	f.exec(t, "progress(0.5)")
}

func TestNothingOutlivesAKilledParent(t *testing.T) {
	const dirVariable = "TEST_PARENT_OF_MODEL"
	if dir := os.Getenv(dirVariable); dir != "" {
		v := &spec.Version{Model: "m", Entry: "model.py"}
		instance, err := python.Load(t.Context(), v, dir, child.Device{}, slog.New(slog.NewTextHandler(os.Stdout, nil)))
		require.NoError(t, err)
		_, err = instance.Run(t.Context(), code(`
helper = subprocess.Popen(["sleep", "600"])
shell = f"echo processes {os.getpid()} {os.getpgrp()} {helper.pid}; sleep 600"
ctypes.PyDLL(None).system(shell.encode())`))
		require.FailNow(t, "the model was meant to be stuck", err)
	}
	t.Parallel()
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), dirVariable+"="+newFixture(t, scripted).dir)
	output, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	var host, guard, helper int
	for scanner := bufio.NewScanner(output); host == 0 && scanner.Scan(); {
		_, line, _ := strings.Cut(scanner.Text(), "msg=")
		_, _ = fmt.Sscanf(line, `"processes %d %d %d"`, &host, &guard, &helper)
	}
	require.NotZero(t, helper)
	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	for _, process := range []int{host, guard, helper} {
		awaitEnd(t, process)
	}
}
