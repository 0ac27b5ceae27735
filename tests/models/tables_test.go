package models

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// sklearnPackages is what a push chooses for these models, so they are trained in the environment that serves them.
var sklearnPackages = []string{"pandas", "scikit-learn==1.9.1"}

// runTables runs a script of tests/testdata/tables.
func runTables(t *testing.T, packages []string, script string, args ...string) {
	t.Helper()
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: packages}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), python, append([]string{"-B", mesh.Path("tests/testdata/tables", script)}, args...)...)
	classes := "PYTHONPATH=" + mesh.Path("shared/runtime/python/host") + string(os.PathListSeparator) + mesh.Path("shared/runtime/tabular/classes")
	cmd.Dir, cmd.Env = t.TempDir(), append(pyenv.Environ(), classes, "OMP_NUM_THREADS=1", "MLFLOW_DISABLE_TELEMETRY=true")
	output, err := mesh.Tie(t, cmd).CombinedOutput()
	require.NoError(t, err, "%s printed:\n%s", script, output)
}

// tableCase is what cases.py writes for a model.
type tableCase struct {
	Rows    []json.RawMessage
	CSV     string
	Outputs map[string][]any
}

// requireSame allows numbers the rounding of a float32.
func requireSame(t *testing.T, want, got any, place string) {
	t.Helper()
	switch want := want.(type) {
	case float64:
		require.IsType(t, want, got, place)
		require.InDelta(t, want, got, 1e-6*math.Max(1, math.Abs(want)), place)
	case []any:
		items, _ := got.([]any)
		require.Len(t, items, len(want), "%s is %v", place, got)
		for i := range want {
			requireSame(t, want[i], items[i], fmt.Sprintf("%s[%d]", place, i))
		}
	default:
		require.Equal(t, want, got, place)
	}
}

// requireLibrarysResults sends a case's rows together, as a task, all at once as single objects, and as a CSV file.
func requireLibrarysResults(t *testing.T, m *mesh.Mesh, root, model string) {
	var c tableCase
	text, err := os.ReadFile(filepath.Join(root, "expected", model))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &c))
	m = m.For(t)
	outputs := func(answer mesh.Answer) map[string]any {
		all := mesh.Decode[struct{ Outputs map[string]any }](t, answer).Outputs
		require.Len(t, all, len(c.Outputs))
		return all
	}
	body, err := json.Marshal(c.Rows)
	require.NoError(t, err)
	together := outputs(m.Predict(model, string(body)))
	id := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/"+model+"/tasks", string(body))).ID
	require.Equal(t, "succeeded", mesh.Decode[struct{ State string }](t, m.Get("/api/tasks/"+id+"?wait=60s")).State)
	task := outputs(m.Get("/api/tasks/" + id + "/result"))
	for name, want := range c.Outputs {
		requireSame(t, want, together[name], name+" of all rows")
		requireSame(t, want, task[name], name+" of a task")
	}

	var answers []<-chan mesh.Answer
	for _, row := range c.Rows {
		answers = append(answers, m.Send(model, string(row)))
	}
	dir := mesh.Folder(t, map[string]string{"in.csv": c.CSV})
	printed, code := m.Run("batch", model, filepath.Join(dir, "in.csv"), "--out", filepath.Join(dir, "out.jsonl"))
	require.Zero(t, code, printed)
	written, err := os.ReadFile(filepath.Join(dir, "out.jsonl"))
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSpace(string(written)), "\n")
	require.Len(t, lines, len(c.Rows))
	for i, answer := range answers {
		single, line := outputs(<-answer), map[string]any{}
		require.NoError(t, json.Unmarshal([]byte(lines[i]), &line))
		for name, want := range c.Outputs {
			requireSame(t, want[i], single[name], fmt.Sprintf("%s of %s", name, c.Rows[i]))
			requireSame(t, want[i], line[name], fmt.Sprintf("%s of line %d", name, i+2))
		}
	}
}

func requireRefusal(t *testing.T, m *mesh.Mesh, root, model string) {
	want, err := os.ReadFile(filepath.Join(root, "refusals", model))
	require.NoError(t, err)
	output, code := m.For(t).Run("push", filepath.Join(root, "refused", model))
	require.NotZero(t, code, output)
	require.Contains(t, output, string(want))
}

// someOf moves models to a folder of their own.
func someOf(t *testing.T, root string, models ...string) string {
	dir := t.TempDir()
	for _, model := range models {
		require.NoError(t, os.Rename(filepath.Join(root, "models", model), filepath.Join(dir, model)))
	}
	return dir
}

func TestSavedScikitLearn(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	runTables(t, sklearnPackages, "with_sklearn.py", root)
	runTables(t, sklearnPackages, "in_process.py", root)
	m := mesh.Up(t, someOf(t, root, "churn", "unnamed"))
	for _, model := range []string{"churn", "unnamed"} {
		t.Run(model, func(t *testing.T) { requireLibrarysResults(t, m, root, model) })
	}

	const others = `"monthly fee": 1, "plan": 10, "member": 1, "city": "Oslo"`
	mesh.RequireError(t, m.Predict("churn", `{"note": "", `+others+`}`), http.StatusBadRequest, "invalid_input", `input "age" is missing`)
	mesh.RequireError(t, m.Predict("churn", `{"note": null, "age": 1, `+others+`}`), http.StatusBadRequest, "invalid_input", `no value for "note"`)
	require.Len(t, mesh.Output[[]string](t, m.Predict("churn", `{"note": "", "age": [1, null], `+others+`}`), "prediction"), 2)
	requireRefusal(t, m, root, "cut-short")

	mark := filepath.Join(t.TempDir(), "ran")
	dir := mesh.Folder(t, map[string]string{"m/model.pkl": "cos\nmkdir\n(V" + mark + "\ntR."})
	output, code := mesh.Run(t, "check", dir)
	require.Zero(t, code, output)
	require.Contains(t, output, "its signature is read by loading model.pkl")
	require.NoDirExists(t, mark)
}
