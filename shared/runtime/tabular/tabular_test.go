package tabular

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

const (
	pickled = "\x80\x04N."
	flow    = "flavors: {python_function: {loader_module: mlflow.sklearn}, sklearn: {pickled_model: a.pkl}}"
)

// check reads a folder named "top" as `jetinfer check` does, and gives each model's entry.
func check(t *testing.T, files map[string]string) (map[string]string, error) {
	dir := filepath.Join(t.TempDir(), "top")
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	none := func(string) (*spec.Model, bool) { return nil, false }
	folders, err := modeldir.Load(t.Context(), dir, modeldir.Readers{python.Runtime{}, Runtime{}}, none, modeldir.Options{NoCode: true})
	entries := map[string]string{}
	for _, folder := range folders {
		entries[folder.Model.Name] = folder.Model.Latest().Entry
	}
	return entries, err
}

func TestFindsTheSavedFile(t *testing.T) {
	type files = map[string]string
	for name, c := range map[string]struct{ files, want files }{
		"any name":           {files{"churn.joblib.gz": "", "metrics.json": "{}", "notes.txt": "tree"}, files{"top": "churn.joblib.gz"}},
		"by content":         {files{"a/b.json": `{"learner": {`, "c/1/d.txt": "tree\r\nversion=v4"}, files{"a": "b.json", "c": "d.txt"}},
		"versions":           {files{"1/model.cbm": "", "2/model.pkl": ""}, files{"top": "model.pkl"}},
		"its data":           {files{"model.pkl": pickled, "data/rows.pkl": pickled}, files{"top": "model.pkl"}},
		"data beside models": {files{"rows.pkl": pickled, "a/model.pkl": pickled}, files{"a": "model.pkl"}},
		"a class wins":       {files{"model.py": "", "model.pkl": pickled}, files{"top": "model.py"}},
		"beside a class":     {files{"a/model.py": "", "b/model.pkl": pickled, "data/rows.pkl": pickled}, files{"a": "model.py", "b": "model.pkl"}},
		"named":              {files{"model.yaml": "file: b.pkl", "a.pkl": "", "b.pkl": ""}, files{"top": "b.pkl"}},
		"MLflow":             {files{"MLmodel": flow, "a.pkl": "", "b.pkl": ""}, files{"top": "a.pkl"}},
		"MLServer":           {files{"model-settings.json": "\ufeff{}", "model.bst": "", "b.pkl": ""}, files{"top": "model.bst"}},
		"MLflow in MLServer": {files{"model-settings.json": `{"parameters": {"uri": "./m/"}}`, "m/MLmodel": flow, "m/a.pkl": ""}, files{"top": "m/a.pkl"}},
	} {
		got, err := check(t, c.files)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, got, name)
	}
	for want, broken := range map[string]files{
		"several saved files (model.pkl, scaler.pkl)": {"model.pkl": "", "scaler.pkl": ""},
		`did you mean "model.pkl"?`:                   {"model.yaml": "file: modl.pkl", "model.pkl": ""},
		"implementation models.Mine is not one":       {"model-settings.json": `{"implementation": "models.Mine"}`},
		`parameters.uri is "/mnt/m"`:                  {"model-settings.json": `{"parameters": {"uri": "/mnt/m"}}`},
		"copy the whole folder":                       {"MLmodel": flow},
		"holds no model":                              {"config.json": "{}"},
	} {
		_, err := check(t, broken)
		assert.ErrorContains(t, err, want)
	}
}

func TestChoosesPackages(t *testing.T) {
	choose := func(requirements string, versions map[string]string, modules ...string) []string {
		folder := fstest.MapFS{"requirements.txt": {Data: []byte(requirements)}}
		e, err := chooseEnvironment(&source{settings: settings{Format: formatPickle}}, origin{modules, versions}, folder)
		require.NoError(t, err)
		return append(e.Pins, e.Defaults...)
	}
	assert.Equal(t, []string{"scikit-learn==1.5.2", "imbalanced-learn", "pandas"},
		choose("", map[string]string{"sklearn": "1.5.2"}, "sklearn.pipeline", "imblearn.pipeline", "features", "requests"))
	assert.Equal(t, []string{"scikit-learn==1.3.0", "numpy<2", "pandas<3"},
		choose("", map[string]string{"sklearn": "1.3.0"}, "sklearn.tree", "numpy.core.multiarray"))
	assert.Equal(t, []string{"xgboost==3.0.1", "pandas", "scikit-learn"},
		choose("XGBoost-extras\nxgboost>=2", map[string]string{"xgboost": "3.0.1"}, "xgboost.sklearn"))

	_, err := chooseEnvironment(&source{}, origin{Versions: map[string]string{"sklearn": "1\n-e ."}}, fstest.MapFS{})
	assert.ErrorContains(t, err, "damaged")
}

func FuzzWrappers(f *testing.F) {
	f.Add([]byte(flow))
	f.Add([]byte(`{"implementation": "mlserver_xgboost.XGBoostModel", "max_batch_size": 8, "inputs": [{"name": "a"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var s source
		_, _ = s.readMLflow(data)
		_, _ = s.readMLServer(data)
		require.LessOrEqual(t, s.maxRows, mostRows)
		require.Regexp(t, `^(3\.\d+)?$`, s.python)
	})
}
