package python_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

const (
	patience = time.Minute
	poll     = 5 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// journal is a log that tests can read while it is written.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(data []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(data)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) await(t testing.TB, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(j.String(), text) }, patience, poll, "no %q in the log:\n%s", text, j)
}

type fixture struct {
	*python.Instance
	version *spec.Version
	dir     string
	log     *journal
}

// newFixture writes a model whose outputs are by default one BYTES scalar, "y".
func newFixture(t testing.TB, source string, outputs ...tensor.Info) *fixture {
	t.Helper()
	if len(outputs) == 0 {
		outputs = []tensor.Info{{Name: "y", Datatype: tensor.Bytes}}
	}
	f := &fixture{version: &spec.Version{Model: "m", Number: 3, Entry: "model.py", Outputs: outputs}, dir: t.TempDir(), log: &journal{}}
	f.write(t, "model.py", source)
	return f
}

func (f *fixture) write(t testing.TB, name, content string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, name), []byte(content), 0o644))
}

func (f *fixture) logger() *slog.Logger { return slog.New(slog.NewTextHandler(f.log, nil)) }

func (f *fixture) load(t testing.TB) *fixture {
	t.Helper()
	var err error
	f.Instance, err = python.Load(t.Context(), f.version, f.dir, child.Device{}, f.logger())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f
}

// scripted runs the code that each request brings. "y" is the text of the variable y, or else the process id.
const scripted = `
import ctypes, os, signal, subprocess, sys, threading, time

class Model:
    def load(self, context):
        self.context = context
        if os.path.exists("on-load"):
            exec(open("on-load").read())

    def predict(self, inputs, parameters, progress):
        scope = {**globals(), **locals(), "y": os.getpid()}
        exec(inputs["code"].item(), scope)
        return {"y": str(scope["y"])}
`

func code(text string) infer.Batch {
	return infer.Batch{Inputs: []tensor.Tensor{tensor.NewBytes("code", tensor.Shape{}, []string{text})}}
}

func (f *fixture) answer(t testing.TB, batch infer.Batch) string {
	t.Helper()
	outputs, err := f.Run(t.Context(), batch)
	require.NoError(t, err)
	return string(outputs[0].Elements()[0])
}

func (f *fixture) exec(t testing.TB, text string) string {
	t.Helper()
	return f.answer(t, code(text))
}

func (f *fixture) fails(t testing.TB, batch infer.Batch, want infer.Code, parts ...string) {
	t.Helper()
	_, err := f.Run(t.Context(), batch)
	require.True(t, infer.HasCode(err, want), "want %s, got %v", want, err)
	for _, part := range parts {
		require.ErrorContains(t, err, part)
	}
}

// ended reports whether a process is gone, or is a zombie that nobody collects.
func ended(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) != nil || bytes.Contains(stat, []byte(") Z "))
}

func awaitEnd(t testing.TB, pid int) {
	t.Helper()
	require.Eventually(t, func() bool { return ended(pid) }, patience, poll, "process %d is still running", pid)
}
