//go:build bench

package bench

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const tritonModelRow = "Triton's model.py"

var (
	tritonModelRateGoal    = goal{work: "No-op Triton Python model, 128 callers", what: tritonModelRow, against: []string{tritonRow}, atLeast: 1}
	tritonModelLatencyGoal = goal{work: "No-op Triton Python model, 1 caller, p50", what: tritonModelRow, against: []string{tritonRow}, atMost: 1, separate: reportOnly}
)

// tritonModel has jetinfer serve the very repositories that Triton does, with the same settings to choose from and the same requests.
func (c *contest) tritonModel(t *testing.T) {
	all := peers()
	triton, w := all[slices.IndexFunc(all, func(p peer) bool { return p.name == tritonRow })], noopWork()
	entrants := []entrant{triton.entrant(w)}
	for _, layout := range layouts() {
		ours := entrant{name: on(tritonModelRow, layout)}
		for _, settings := range triton.plans {
			settings.Steps, settings.Width = w.steps, w.width
			ours.candidates = append(ours.candidates, candidate{triton.describe(settings), func(t *testing.T) (*runner, error) {
				m, processes := startLayout(t, layout, tritonRepository(t, settings))
				g := target{url: m.HTTP + triton.path, contentType: jsonType}
				for _, each := range w.cases {
					g.samples = append(g.samples, triton.sample(each))
				}
				return await(t, g, processes)
			}})
		}
		entrants = append(entrants, ours)
	}
	lanes := c.lineUp(t, entrants, 1, manyCallers)
	c.race(t, lanes)
	printLanes("No-op Triton Python model", lanes)
	c.judge(tritonModelLatencyGoal, scoresOf(lanes, 1, figures.p50ms))
	c.judge(tritonModelRateGoal, scoresOf(lanes, manyCallers, figures.perSecond))
}

// tritonRepository has on_triton.py write its models, and start nothing.
func tritonRepository(t *testing.T, settings plan) string {
	encoded, err := json.Marshal(settings)
	require.NoError(t, err)
	cmd := script(t, "triton", "on_triton.py", "--write-only")
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, "BENCH_PLAN="+string(encoded))
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return filepath.Join(cmd.Dir, "models")
}
