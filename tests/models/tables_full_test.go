//go:build full

package models

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// requireAllCases serves every model of a script, one at a time, and pushes every folder that must be refused.
func requireAllCases(t *testing.T, root string) {
	each := func(folder string, check func(t *testing.T, model string)) {
		entries, err := os.ReadDir(filepath.Join(root, folder))
		require.NoError(t, err)
		for _, e := range entries {
			t.Run(e.Name(), func(t *testing.T) { check(t, e.Name()) })
		}
	}
	each("expected", func(t *testing.T, model string) {
		requireLibrarysResults(t, mesh.Up(t, filepath.Join(root, "models", model)), root, model)
	})
	m := mesh.New(t)
	each("refusals", func(t *testing.T, model string) { requireRefusal(t, m, root, model) })
}

func TestEverySavedScikitLearn(t *testing.T) {
	root := t.TempDir()
	runTables(t, sklearnPackages, "with_sklearn.py", root)
	requireAllCases(t, root)
}

func TestSavedBoostersAndMLflow(t *testing.T) {
	packages := strings.Fields("pandas scikit-learn==1.9.1 skops==0.16.0 lightgbm==4.7.0 catboost==1.2.10 mlflow-skinny==3.19.0 lz4 xgboost==3.2.0")
	if runtime.GOOS == "linux" {
		packages[len(packages)-1] = "xgboost-cpu==3.2.0"
	}
	root := t.TempDir()
	runTables(t, packages, "with_boosters.py", append([]string{root}, packages...)...)
	requireAllCases(t, root)
}
