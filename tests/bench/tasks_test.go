//go:build bench

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	celeryRow = "Celery with Redis, no sync"
	// submitters is the number of HTTP callers that submit tasks and collect results.
	submitters = 128
)

// tasksRow measures a round in tasks per second.
type tasksRow struct {
	name  string
	round func(tasks int) float64
	rates []float64
}

func TestTasks(t *testing.T) {
	s := readSettings(t)
	requireDisk(t)
	var rows []*tasksRow
	var footnote string
	if s.rows.MatchString(celeryRow) {
		c := startCelery(t)
		best := c.tune(max(1, s.tasks/2))
		rows = append(rows, &tasksRow{name: celeryRow, round: func(tasks int) float64 { return c.round(best, tasks) }})
		footnote = fmt.Sprintf(" Celery did best with %s.", best)
	}
	for _, mode := range []string{"always", "interval"} {
		for _, batch := range []bool{true, false} {
			if name := fmt.Sprintf("jetinfer, --sync %s, batch: %t", mode, batch); s.rows.MatchString(name) {
				rows = append(rows, &tasksRow{name: name, round: startTasks(t, mode, batch)})
			}
		}
	}
	if len(rows) == 0 {
		require.Regexp(t, s.rows, backlogRow, "BENCH_ROWS matches the name of no row")
		t.Skipf("BENCH_ROWS=%s picks only the backlog", s.rows)
	}
	for round := range s.rounds {
		progress("round %d of %d", round+1, s.rounds)
		for _, row := range rows {
			row.rates = append(row.rates, row.round(s.tasks))
		}
	}

	var table [][]string
	for _, row := range rows {
		var ratio string
		if rows[0].name == celeryRow {
			ratio = fmt.Sprintf("%.1f×", median(row.rates)/median(rows[0].rates))
		}
		table = append(table, []string{row.name, fmt.Sprintf("%.0f", median(row.rates)), ratio})
	}
	printTable([]string{"Queue", "Tasks/s, submit to result", "Against Celery"}, table)
	fmt.Printf("%s. Medians of %d × %d tasks.%s\n", describeMachine(), s.rounds, s.tasks, footnote)
}

// requireDisk refuses a temporary folder in memory, where syncing costs nothing.
func requireDisk(t *testing.T) {
	t.Helper()
	const tmpfs = 0x01021994
	var info syscall.Statfs_t
	require.NoError(t, syscall.Statfs(t.TempDir(), &info))
	require.False(t, info.Type == tmpfs, "temporary files are in memory; set GOTMPDIR to a folder on a disk")
}

// startTasks runs `jetinfer up` on the no-op Python model, warms it up, and returns a round.
func startTasks(t *testing.T, syncMode string, batch bool) func(tasks int) float64 {
	t.Helper()
	const noopPython = "class Model:\n    def predict(self, inputs):\n        return {'y': inputs['x']}\n"
	files := map[string]string{"noop/model.py": noopPython, "noop/model.yaml": fmt.Sprintf("%sbatch: %t\n", noopSignature, batch)}
	m := mesh.Up(t, mesh.Folder(t, files), "--sync", syncMode)
	progress("jetinfer up --sync %s, batch: %t: process %d, %s", syncMode, batch, m.Broker.PID(), m.HTTP)
	client := newClient(submitters)
	t.Cleanup(client.CloseIdleConnections)
	round := func(tasks int) float64 {
		ctx, cancel := context.WithTimeout(t.Context(), mesh.Patience)
		defer cancel()
		start := time.Now()
		require.NoError(t, together(ctx, client, submitters, func(ctx context.Context, c *caller, index int) error {
			var share []*sample
			for n := index; n < tasks; n += submitters {
				share = append(share, noopSample(n))
			}
			return c.submitAndCollect(ctx, m, share)
		}))
		return float64(tasks) / time.Since(start).Seconds()
	}
	round(2 * submitters)
	return round
}

// submitAndCollect submits all before it asks for the first result, as the Celery side does.
func (c *caller) submitAndCollect(ctx context.Context, m *mesh.Mesh, samples []*sample) (err error) {
	ids := make([]string, len(samples))
	for i, s := range samples {
		ids[i], err = c.submit(ctx, m, "noop", s.body)
		if err != nil {
			return err
		}
	}
	for i, s := range samples {
		answer, err := c.do(ctx, http.MethodGet, m.HTTP+"/api/tasks/"+ids[i]+"/result?wait=30s", "", nil)
		if err != nil {
			return err
		}
		if err := s.verify(answer); err != nil {
			return err
		}
	}
	return nil
}

type taskStatus struct{ ID, State string }

func (c *caller) submit(ctx context.Context, m *mesh.Mesh, model string, body []byte) (id string, err error) {
	answer, err := c.do(ctx, http.MethodPost, m.HTTP+"/api/models/"+model+"/tasks", jsonType, body)
	if err != nil {
		return "", err
	}
	var status taskStatus
	err = json.Unmarshal(answer, &status)
	return status.ID, err
}
