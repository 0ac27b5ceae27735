package status

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// No report keeps the mesh's state from being shown, or makes a total negative.
func FuzzReport(f *testing.F) {
	for _, members := range []string{
		`"serial": 1, "models": {"m": {"places": 2, "running": 1, "revisions": [{"state": "serving"}]}}, "gpus": [{"utilization": 0.5}]`,
		`"tallies": [{"model": "m", "arrived": 2, "live": {"ok": 2}, "request": {"b": {"3": 1, "999": 1}, "n": 2, "s": 0.5}}]`,
		`"tallies": [{"model": "m", "compute": {"n": 1, "s": 1e308}}]`, `"tallies": [{"model": "m", "live": {"ok": -1}}]`,
		`"started": "2026-01-02T03:04:05+24:00"`, `"gone": true`, `"tallies": [null], "Tallies": [null], "models": {"m": null}`,
	} {
		f.Add([]byte(`{"id": "a", "service": "model", ` + members + `}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		m, ok := new(decoder).decode(body)
		if !ok {
			return
		}
		l := newLedger()
		for _, m.ID = range []string{"a", "b"} {
			l.enter(m)
		}
		shown := []any{m.Report}
		for _, total := range sum(l.earlier, l.seen) {
			all, failed := total.Ended()
			require.GreaterOrEqual(t, min(all, failed, total.Arrived, total.Request.Count), int64(0))
			shown = append(shown, total, 1e6*total.Compute.Mean(), total.Request.Quantile(Seconds, 0.99))
		}
		_, err := json.Marshal(shown)
		require.NoError(t, err)
	})
}
