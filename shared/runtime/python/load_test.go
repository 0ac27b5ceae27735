package python_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/runtime/child"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

func TestLoadErrors(t *testing.T) {
	const class = "class Model:\n  def predict(self, inputs): pass\n"
	for source, want := range map[string]string{
		class + "  def load(self, context):\n    raise ValueError('no weights')": "line 4, in load\n    raise ValueError('no weights')\nValueError: no weights",
		"def broken(:":           "SyntaxError",
		"import not_installed":   "No module named 'not_installed'",
		"raise SystemExit(7)":    "exited with status 7",
		"class Classifier: pass": "model.py must define a class named Model",
		"class Model: pass":      "must have a method predict",
		"class Model:\n  def predict(self, inputs, state): pass":                            "add `sequence: {idle: 60s}` to model.yaml",
		"class Model:\n  def predict(self, inputs): yield":                                  "set `streaming: true` in model.yaml",
		"class Model:\n  async def load(self, c): yield\n  def predict(self, inputs): pass": "load must not yield",
		"class Model:\n  def predict(self, inputs, size): pass":                             "missing a required argument: 'size'",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, source)
			_, err := python.Load(t.Context(), f.version, f.dir, child.Device{}, f.logger())
			require.NotEmpty(t, strings.Split(err.Error(), "\n")[0])
			require.ErrorContains(t, err, want)
			if !strings.Contains(source, "SystemExit") {
				require.NotContains(t, err.Error(), "jetinfer_host")
			}
		})
	}
}

func TestInterpreterWithoutNumpy(t *testing.T) {
	f := newFixture(t, scripted)
	base, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{}, f.logger())
	require.NoError(t, err)
	bare := t.TempDir()
	require.NoError(t, exec.Command(base, "-m", "venv", "--without-pip", bare).Run())
	t.Setenv("JETINFER_PYTHON", filepath.Join(bare, "bin", "python"))
	_, err = python.Load(t.Context(), f.version, f.dir, child.Device{}, f.logger())
	require.ErrorContains(t, err, "Python models need numpy; install it for "+bare)
}

func TestContextBoundsOnlyTheLoad(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted)
	ctx, cancel := context.WithCancel(t.Context())
	instance, err := python.Load(ctx, f.version, f.dir, child.Device{}, f.logger())
	require.NoError(t, err)
	cancel()
	f.Instance = instance
	require.Equal(t, "1", f.exec(t, "y = 1"))
	require.NoError(t, f.Close())

	f.write(t, "on-load", "print('loading'); time.sleep(600)")
	ctx, stop := context.WithCancelCause(t.Context())
	failed := make(chan error)
	go func() {
		_, err := python.Load(ctx, f.version, f.dir, child.Device{}, f.logger())
		failed <- err
	}()
	f.log.await(t, "loading")
	cause := errors.New("shutting down")
	stop(cause)
	require.ErrorIs(t, <-failed, cause)
}

func TestWhatAModelSees(t *testing.T) {
	t.Setenv("JETINFER_NATS", "nats://user:secret@127.0.0.1")
	t.Setenv("JETINFER_NATS_CREDS", "secret")
	t.Setenv("JETINFER_WEBHOOK_SECRET", "secret")
	t.Setenv("NATS_PASSWORD", "secret")
	t.Setenv("MODEL_SETTING", "kept")
	f := newFixture(t, scripted)
	f.version.Parameters = `{"threshold":0.5}`
	// Names of the host's files, and of modules that it needs.
	for _, name := range []string{"main", "serve", "wire", "outputs"} {
		f.write(t, name+".py", "owner = 'user'")
	}
	for _, name := range []string{"json", "socket", "tokenize", "ast"} {
		f.write(t, name+".py", "raise ImportError('shadowed')")
	}
	f.load(t)
	require.True(t, f.TakesProgress())
	for script, want := range map[string]string{
		"y = self.context.device, self.context.parameters":                             "('cpu', {'threshold': 0.5})",
		"y = (self.context.dir / 'wire.py').read_text()":                               "owner = 'user'",
		"y = {__import__(n).owner for n in ('main','serve','wire','outputs')}":         "{'user'}",
		"import pickle; y = pickle.loads(pickle.dumps(Model)).__module__":              "model",
		"y = [name for name in os.environ if name.startswith(('JETINFER_', 'NATS_'))]": "[]",
		"y = os.environ['MODEL_SETTING']":                                              "kept",
		"y = repr(sys.stdin.read())":                                                   "''",
		"y = os.getpgrp() == os.getpgid(os.getppid())":                                 "False",
		"y = parameters": "{}",
	} {
		require.Equal(t, want, f.exec(t, script), script)
	}
	batch := code("y = parameters")
	batch.Parameters = `{"k":[1,"é"]}`
	require.Equal(t, "{'k': [1, 'é']}", f.answer(t, batch))
	f.fails(t, code("{}['key']"), infer.ModelFailed, "KeyError: 'key'")
	require.NoDirExists(t, filepath.Join(f.dir, "__pycache__"))
}

func TestOutputGoesToTheLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, scripted).load(t)
	f.exec(t, `print("héllo"); os.write(2, b"native\n"); print("x" * 1_000_000); print("unfinished", end="")`)
	require.NoError(t, f.Close())
	require.Contains(t, f.log.String(), "msg=héllo model=m version=3 stream=stdout")
	require.Contains(t, f.log.String(), "msg=native model=m version=3 stream=stderr")
	require.Contains(t, f.log.String(), "msg=unfinished")
	require.NotContains(t, f.log.String(), strings.Repeat("x", 5000))
}

func TestClose(t *testing.T) {
	for body, want := range map[string]string{
		"pass":            "",
		"1 / 0":           "ZeroDivisionError",
		"time.sleep(600)": "did not unload within",
	} {
		t.Run(body, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, scripted+"    def unload(self):\n        open('unloaded', 'w').close(); "+body).load(t)
			helper := pid(t, f.exec(t, "y = subprocess.Popen(['sleep', '600']).pid"))
			if err := f.Close(); want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, want)
			}
			_, err := os.Stat(filepath.Join(f.dir, "unloaded"))
			require.NoError(t, err)
			require.True(t, ended(helper), "Close returned before the end of a process that the model started")
			f.fails(t, code(""), infer.Unavailable, "has been unloaded")
		})
	}
}
