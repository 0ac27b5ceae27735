//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// TestManyModels compares `up` with BENCH_MODELS small ONNX models, 200, and with a tenth of them.
// Each idles for BENCH_SECONDS, 20.
func TestManyModels(t *testing.T) {
	many, idle := setting(t, "BENCH_MODELS", 200), time.Duration(setting(t, "BENCH_SECONDS", 20))*time.Second
	few := max(many/10, 1)
	printRatios([]string{"Models", fmt.Sprint(few), fmt.Sprint(many)}, measureModels(t, few, idle), measureModels(t, many, idle))
	fmt.Println(describeMachine())
}

func measureModels(t *testing.T, count int, idle time.Duration) []reading {
	progress("%d models", count)
	dir := t.TempDir()
	for i := range count {
		require.NoError(t, os.CopyFS(filepath.Join(dir, fmt.Sprint("noop-", i)), os.DirFS(mesh.Path("tests/testdata/models/noop"))))
	}
	began := time.Now()
	m := mesh.Up(t, dir)
	ready, startup := time.Since(began), cpuTime(t, m.Broker)
	for i := range count {
		s := noopSample(i)
		require.NoError(t, s.check([]byte(m.Predict(fmt.Sprint("noop-", i), string(s.body)).Body)))
	}
	time.Sleep(idle / 4)
	before := cpuTime(t, m.Broker)
	time.Sleep(idle)
	readings := []reading{
		{"Time to ready, first start", "%.2f s", ready.Seconds()},
		{"CPU time to ready", "%.2f s", startup.Seconds()},
		{"Idle CPU, of one core", "%.1f%%", 100 * (cpuTime(t, m.Broker) - before).Seconds() / idle.Seconds()},
		{"Idle resident memory", "%.0f MiB", residentMiB(t, m.Broker)},
	}
	var scrapes []time.Duration
	var size int
	for range 9 {
		began := time.Now()
		answer := m.Do("GET", "/metrics", "", "Accept-Encoding", "identity")
		require.Contains(t, answer.Body, fmt.Sprintf(`model="noop-%d"`, count-1))
		scrapes, size = append(scrapes, time.Since(began)), len(answer.Body)
	}
	compressed := len(m.Do("GET", "/metrics", "", "Accept-Encoding", "gzip").Body)
	m.Broker.Stop()
	began = time.Now()
	m.Restart()
	defer m.Broker.Stop()
	return append(readings,
		reading{"Time to ready, again", "%.2f s", time.Since(began).Seconds()},
		reading{"Scrape", "%.1f ms", 1000 * median(scrapes).Seconds()},
		reading{"Scrape's size", "%.0f KiB", float64(size) / 1024},
		reading{"With gzip", "%.0f KiB", float64(compressed) / 1024})
}
