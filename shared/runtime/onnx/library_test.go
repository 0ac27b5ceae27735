package onnx_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

const newProcessVariable = "ONNX_TEST_NEW_PROCESS"

// runInNewProcess requires that the test passes in a process that has not loaded the library, and returns its output.
func runInNewProcess(t *testing.T) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), newProcessVariable+"=1", "ORT_DISABLE_TELEMETRY=")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

// A process loads the library once, so this test runs itself in a new one.
func TestFindingTheLibrary(t *testing.T) {
	if os.Getenv(newProcessVariable) == "" {
		require.Contains(t, runInNewProcess(t), "--- PASS: "+t.Name()+"/works_after_those_failures")
		return
	}
	fails := func(name string, environment map[string]string, want ...string) {
		t.Run(name, func(t *testing.T) {
			t.Setenv("JETINFER_CACHE", t.TempDir())
			t.Setenv("JETINFER_ONNXRUNTIME", "")
			for key, value := range environment {
				t.Setenv(key, value)
			}
			_, err := onnx.Load(t.Context(), version(t, "fixed"), "testdata", 1, logger(t))
			for _, text := range append(want, "set JETINFER_ONNXRUNTIME to") {
				require.ErrorContains(t, err, text)
			}
		})
	}
	fails("no network", map[string]string{
		"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.DevNull,
		"UV_OFFLINE": "1", "UV_FIND_LINKS": t.TempDir(), "UV_NO_CACHE": "1", "UV_NO_CONFIG": "1",
	}, "cannot install ONNX Runtime", "PIP_INDEX_URL")
	fails("no Python", map[string]string{"PATH": t.TempDir(), "JETINFER_PYTHON": ""}, "cannot install ONNX Runtime", "pip")
	missing := filepath.Join(t.TempDir(), "missing.so")
	fails("missing library", map[string]string{"JETINFER_ONNXRUNTIME": missing}, "cannot load ONNX Runtime from "+missing)
	fails("not a library", map[string]string{"JETINFER_ONNXRUNTIME": "testdata/fixed.onnx"}, "cannot load ONNX Runtime from")

	t.Run("works after those failures", func(t *testing.T) {
		require.Len(t, run(t, load(t, "fixed"), matrix("x", 1, 4)), 1)
		require.Equal(t, "1", os.Getenv("ORT_DISABLE_TELEMETRY"))
	})
}

// Only the first sessions of a process can collide, and they do not always, so this takes many processes.
func TestTheFirstModelsOfAProcessLoadAtOnce(t *testing.T) {
	if os.Getenv(newProcessVariable) == "" {
		for range 15 {
			runInNewProcess(t)
		}
		return
	}
	var loads errgroup.Group
	v := version(t, "fixed")
	for range 8 {
		loads.Go(func() error {
			runners, err := onnx.Load(t.Context(), v, "testdata", 1, logger(t))
			if err != nil {
				return err
			}
			return runners[0].Close()
		})
	}
	require.NoError(t, loads.Wait())
}
