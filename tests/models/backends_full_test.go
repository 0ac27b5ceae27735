//go:build full

package models

import (
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

type backendTensor struct {
	Name, Datatype string
	Shape          []int
	Data           []any
}

// requireBackendCases serves the repository that a script of tests/testdata/backends writes, and compares with the answers that it has noted.
func requireBackendCases(t *testing.T, requirements pyenv.Requirements, script string, args ...string) *mesh.Mesh {
	python, err := pyenv.Interpreter(t.Context(), requirements, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	root := t.TempDir()
	cmd := exec.CommandContext(t.Context(), python, append([]string{"-B", mesh.Path("tests/testdata/backends", script), root}, args...)...)
	output, err := mesh.Tie(t, cmd).CombinedOutput()
	require.NoError(t, err, "%s", output)
	m := mesh.Up(t, filepath.Join(root, "models"))
	cases, err := os.ReadDir(filepath.Join(root, "cases"))
	require.NoError(t, err)
	for _, file := range cases {
		t.Run(file.Name(), func(t *testing.T) {
			var want struct {
				Request string
				Outputs []backendTensor
			}
			text, err := os.ReadFile(filepath.Join(root, "cases", file.Name()))
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &want))
			got := mesh.Decode[struct{ Outputs []backendTensor }](t, m.Post("/v2/models/"+file.Name()+"/infer", want.Request)).Outputs
			require.Len(t, got, len(want.Outputs))
			for i, output := range want.Outputs {
				requireSame(t, output.Data, got[i].Data, output.Name)
				output.Data = got[i].Data
				require.Equal(t, output, got[i])
			}
		})
	}
	return m
}

func TestFILModelsAgreeWithTheirLibraries(t *testing.T) {
	requireBackendCases(t, pyenv.Requirements{Packages: []string{"xgboost-cpu==3.2.0", "lightgbm==4.7.0"}}, "forests.py")
}

func TestFILReadsXGBoostsOldFormat(t *testing.T) {
	requireBackendCases(t, pyenv.Requirements{Packages: []string{"xgboost-cpu==3.0.5"}}, "forests.py", "old")
}

func TestTorchScriptModelsAgreeWithPyTorch(t *testing.T) {
	m := requireBackendCases(t, pyenv.Requirements{Defaults: []string{"torch==2.16.0", "torchvision==0.29.2"}, CPUTorch: true}, "scripts.py")
	require.Regexp(t, `one by one.*dynamic_batching.*model=centred|model=centred.*one by one`, m.Broker.Output())
	config := m.Get("/v2/models/centred/config").Body
	for _, field := range []string{`"backend":"pytorch"`, `"platform":"pytorch_libtorch"`, `"max_batch_size":8`} {
		require.Contains(t, config, field)
	}
}
