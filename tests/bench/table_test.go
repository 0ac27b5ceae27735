//go:build bench

package bench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// table serves one model.joblib with no code on both sides, a row for each request.
// MLServer is asked only for probabilities, while jetinfer also gives the label.
func (c *contest) table(t *testing.T) {
	const title = "scikit-learn pipeline beside MLServer's own runtime (mlserver-sklearn), 128 callers"
	const mlserverRow = "MLServer"
	dir := t.TempDir()
	file := filepath.Join(dir, "churn", "model.joblib")
	require.NoError(t, os.Mkdir(filepath.Dir(file), 0o755))
	t.Setenv("BENCH_TABLE", file)
	training := script(t, "mlserver", "table.py", file)
	training.Stderr = t.Output()
	output, err := training.Output()
	require.NoError(t, err)
	var rows []struct {
		Row, V2 string
		Want    []float64
	}
	require.NoError(t, json.Unmarshal(output, &rows))
	w := work{steps: []string{"table"}}
	for _, row := range rows {
		w.cases = append(w.cases, example{row: row.Row, want: row.Want, v2: row.V2})
	}

	entrants := inLayouts("", dir, func(_ *testing.T, m *mesh.Mesh) target {
		g := target{url: predictURL(m, "churn"), contentType: jsonType}
		for _, row := range rows {
			g.samples = append(g.samples, &sample{body: []byte("[" + row.Row + "]"), check: expectRow("probabilities", row.Want)})
		}
		return g
	})
	mlserver := peers()[slices.Index(peerRows(), mlserverRow)]
	// A pipeline costs much the same for any few rows, so its best batch may hold every caller.
	mlserver.plans = append(mlserver.plans, plan{Workers: 1, Batch: manyCallers, WaitMS: 10, Variant: true})
	rates := c.measure(t, title, append(entrants, mlserver.entrant(w)), manyCallers)
	c.judge(goal{work: title, against: []string{mlserverRow}, atLeast: 5}, rates)
}
