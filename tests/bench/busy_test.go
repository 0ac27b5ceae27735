//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	busyCallers = 128
	busyTarget  = 0.95
	// stopwatchModel sleeps as a GPU would. It keeps its times in memory, and adds a line to a file
	// for each 250 runs: the share of the time that it spent in predict, and the mean rows.
	stopwatchModel = `import time

class Model:
    runs = rows = busy = since = 0

    def predict(self, inputs):
        began = time.perf_counter()
        if self.runs == 250:
            with open(%q, "a") as file:
                print(self.busy / (began - self.since), self.rows / self.runs, file=file)
            self.runs = self.rows = self.busy = 0
        if self.runs == 0:
            self.since = began = time.perf_counter()
        time.sleep(0.002)
        self.runs += 1
        self.rows += len(inputs["x"])
        self.busy += time.perf_counter() - began
        return {"y": inputs["x"]}
`
)

// TestBusy measures, by the model's own clock, how much of the time a model that sleeps 2 ms a batch is at work.
func TestBusy(t *testing.T) {
	s := readSettings(t)
	batches := map[string]string{"unbatched": "batch: false\n", "rows8": "batch: {max_rows: 8}\n", "rows32": "batch: true\n"}
	logs, files := t.TempDir(), map[string]string{}
	for model, batch := range batches {
		files[model+"/model.yaml"] = noopSignature + batch
		files[model+"/model.py"] = fmt.Sprintf(stopwatchModel, filepath.Join(logs, model))
	}
	dir := mesh.Folder(t, files)
	separate := mesh.New(t)
	separate.Push(dir)
	separate.Gateway()
	for model := range batches {
		separate.Replica("model", model)
	}

	var rows [][]string
	for _, layout := range []struct {
		name string
		mesh *mesh.Mesh
	}{{"`up`", mesh.Up(t, dir)}, {"Separate", separate}} {
		for _, model := range []string{"unbatched", "rows8", "rows32"} {
			progress("%s, %s", layout.name, model)
			sleeper, client, log := aimAtNoop(model)(t, layout.mesh), newClient(busyCallers), filepath.Join(logs, model)
			_, err := sleeper.load(t.Context(), client, busyCallers, s.length/4)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(log, nil, 0o600))
			got, err := sleeper.load(t.Context(), client, busyCallers, s.length)
			require.NoError(t, err)
			client.CloseIdleConnections()
			busy, batchRows := readBusy(t, log)
			verdict := "met"
			if busy < busyTarget {
				verdict = "missed"
			}
			rows = append(rows, []string{
				layout.name, model, fmt.Sprintf("%.0f", got.rate), fmt.Sprintf("%.1f", batchRows), fmt.Sprintf("%.1f%%", 100*busy), verdict,
			})
		}
	}
	printTable([]string{"Layout", "Model", "Requests/s", "Rows a run", "Busy", fmt.Sprintf("At least %.0f%%", 100*busyTarget)}, rows)
	fmt.Printf("%s. %d callers for %s. Medians of spans of 250 runs.\n", describeMachine(), busyCallers, s.length)
}

// readBusy gives the medians of a stopwatchModel's lines, without the first, which spans the pause before the load.
func readBusy(t *testing.T, path string) (busy, rows float64) {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var shares, sizes []float64
	for {
		if _, err := fmt.Fscanln(file, &busy, &rows); err != nil {
			break
		}
		shares, sizes = append(shares, busy), append(sizes, rows)
	}
	require.Greater(t, len(shares), 1, "the model ran too few times; raise BENCH_TIME")
	shares, sizes = shares[1:], sizes[1:]
	slices.Sort(shares)
	slices.Sort(sizes)
	return shares[len(shares)/2], sizes[len(sizes)/2]
}
