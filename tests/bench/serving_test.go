//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	echoRow       = "net/http echo"
	noopONNXRow   = "no-op ONNX"
	noopPythonRow = "no-op Python"
)

type servingRow struct {
	name  string
	start func() target
}

// servingRows start nothing until they are asked to.
func servingRows(t *testing.T) []servingRow {
	t.Helper()
	up := func(dir string) *mesh.Mesh {
		m := mesh.Up(t, dir)
		progress("jetinfer up %s: process %d, %s", dir, m.Broker.PID(), m.HTTP)
		return m
	}
	digits := sync.OnceValue(func() *mesh.Mesh { return up("examples/digits") })
	return []servingRow{
		{echoRow, func() target { return echoTarget(t) }},
		{"logistic (ONNX)", func() target { return logisticTarget(t, digits()) }},
		{"digits ensemble", func() target { return ensembleTarget(t, digits()) }},
		{noopONNXRow, func() target { return noopTarget(up("tests/testdata/models/noop"), "noop") }},
		{noopPythonRow, func() target {
			files := map[string]string{"noop/model.py": noopPython, "noop/model.yaml": noopSignature + "batch: true\n"}
			return noopTarget(up(mesh.Folder(t, files)), "noop")
		}},
	}
}

// cell is a row at one number of callers.
type cell struct {
	row     string
	callers int
}

func TestServing(t *testing.T) {
	s := readSettings(t)
	var cells []cell
	targets := map[string]target{}
	for _, row := range servingRows(t) {
		if s.rows.MatchString(row.name) {
			targets[row.name] = row.start()
			for _, callers := range s.callers {
				cells = append(cells, cell{row.name, callers})
			}
		}
	}
	require.NotEmpty(t, cells, "BENCH_ROWS=%s matches the name of no row", s.rows)
	slices.SortStableFunc(cells, func(a, b cell) int { return a.callers - b.callers })

	// Rounds are interleaved, so that a slow spell of the machine falls on all rows alike.
	client := newClient(slices.Max(s.callers))
	defer client.CloseIdleConnections()
	rounds := map[cell][]figures{}
	for round := range s.rounds {
		progress("round %d of %d", round+1, s.rounds)
		for _, c := range cells {
			_, err := targets[c.row].load(t.Context(), client, c.callers, s.length/4)
			require.NoError(t, err, "warming up %s", c.row)
			measured, err := targets[c.row].load(t.Context(), client, c.callers, s.length)
			require.NoError(t, err, c.row)
			rounds[c] = append(rounds[c], measured)
		}
	}
	printServing(cells, rounds)
	fmt.Printf("%s. Medians of %d × %s.\n", describeMachine(), s.rounds, s.length)
}

func printServing(cells []cell, rounds map[cell][]figures) {
	var rows [][]string
	for _, c := range cells {
		f := medians(rounds[c])
		var ofEcho, ofONNX string
		if echo := rounds[cell{echoRow, c.callers}]; echo != nil {
			ofEcho = fmt.Sprintf("%.0f%%", 100*f.rate/medians(echo).rate)
		}
		if onnx := rounds[cell{noopONNXRow, c.callers}]; onnx != nil && c.row == noopPythonRow {
			base := medians(onnx)
			ofONNX = fmt.Sprintf("%.0f%% of its rate, %.2f× its p50", 100*f.rate/base.rate, f.p50.Seconds()/base.p50.Seconds())
		}
		rows = append(rows, []string{
			c.row, strconv.Itoa(c.callers), fmt.Sprintf("%.0f", f.rate), milliseconds(f.p50), milliseconds(f.p99), ofEcho, ofONNX,
		})
	}
	printTable([]string{"Server", "Callers", "Requests/s", "p50 ms", "p99 ms", "Of the echo's rate", "Against no-op ONNX"}, rows)
}
