//go:build full

package models

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// pretrainedCase has rows of inputs, with what the library itself answers to each alone.
type pretrainedCase struct {
	Model, Query  string
	Rows, Answers []map[string]any
	Tolerance     float64
}

func TestPretrainedModelsAgreeWithTheirLibraries(t *testing.T) {
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{CPUTorch: true, Packages: []string{
		"sentence-transformers==6.3.0", "transformers==5.27.1", "torch==2.16.0", "torchvision==0.29.2", "timm==1.0.32",
		"pillow==13.0.0", "av==18.1.1", "onnxruntime==1.31.1", "onnx==1.24.0", "soundfile==0.14.0", "soxr==1.2.0",
	}}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	// The models use the references' environment, so that PyTorch is installed once.
	t.Setenv("JETINFER_PYTHON", python)
	for _, group := range []string{"embeddings", "cross_encoders", "classifiers", "own_code", "images", "speech"} {
		t.Run(group, func(t *testing.T) { requireGroup(t, python, group) })
	}
}

func requireGroup(t *testing.T, python, group string) {
	dir := t.TempDir()
	output, err := mesh.Tie(t, exec.Command(python, mesh.Path("tests/testdata/pretrained/references.py"), dir, group)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	text, err := os.ReadFile(filepath.Join(dir, "cases.json"))
	require.NoError(t, err)
	var cases []pretrainedCase
	require.NoError(t, json.Unmarshal(text, &cases))
	require.NotEmpty(t, cases)
	for len(cases) > 0 {
		name := cases[0].Model
		own := slices.DeleteFunc(slices.Clone(cases), func(c pretrainedCase) bool { return c.Model != name })
		cases = cases[len(own):]
		t.Run(name, func(t *testing.T) {
			m := mesh.Up(t, filepath.Join(dir, name))
			pasted, err := exec.Command("sh", "-c", m.Broker.Await(`  (curl .*)\n`)).Output()
			require.NoError(t, err)
			require.Contains(t, string(pasted), `"outputs"`)
			for _, c := range own {
				c.requireAnswers(t, m)
			}
			m.Broker.Stop()
		})
	}
}

func (c pretrainedCase) requireAnswers(t *testing.T, m *mesh.Mesh) {
	predict := func(body any) map[string]any {
		text, err := json.Marshal(body)
		require.NoError(t, err)
		answer := m.Post("/api/models/"+c.Model+"/predict"+c.Query, string(text))
		require.Equal(t, 200, answer.Status, answer.Body)
		return mesh.Decode[struct{ Outputs map[string]any }](t, answer).Outputs
	}
	together := predict(c.Rows)
	for i, want := range c.Answers {
		c.requireSame(t, want, predict(c.Rows[i]), fmt.Sprintf("%s row %d alone", c.Query, i))
		for name, value := range want {
			require.Len(t, together[name], len(c.Rows))
			c.requireSame(t, value, together[name].([]any)[i], fmt.Sprintf("%s row %d in a batch, %s", c.Query, i, name))
		}
	}
}

// requireSame allows keys that the reference lacks.
func (c pretrainedCase) requireSame(t *testing.T, want, got any, place string) {
	require.IsType(t, want, got, place)
	switch want := want.(type) {
	case map[string]any:
		for key, value := range want {
			c.requireSame(t, value, got.(map[string]any)[key], place+"."+key)
		}
	case []any:
		require.Len(t, got, len(want), "%s: want %v", place, want)
		for i, value := range want {
			c.requireSame(t, value, got.([]any)[i], fmt.Sprintf("%s[%d]", place, i))
		}
	case float64:
		require.InDelta(t, want, got, c.Tolerance, place)
	default:
		require.Equal(t, want, got, place)
	}
}
