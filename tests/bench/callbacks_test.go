//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	callbackCallers = 128
	chainLength     = 8
	fanOut          = 32
	largeFanOut     = 4
	sleepFanOut     = 8
)

func callbackGraphs() []graph {
	chain := graph{name: fmt.Sprintf("Light: a chain of %d no-ops", chainLength), model: "chain", last: "x"}
	for i := range chainLength {
		chain.call(fmt.Sprint("s", i), "noop")
	}
	fan := graph{name: fmt.Sprintf("Heavy: the mean of %d no-ops", fanOut), model: "fan", last: "x"}
	fan.average("noop", fanOut)
	large := graph{name: fmt.Sprintf("Heavy: the mean of %d tensors of 256 KiB", largeFanOut), model: "large", last: "x"}
	large.call("widen", "widen")
	large.average("wide", largeFanOut)
	large.call("narrow", "narrow")
	sleeping := graph{name: fmt.Sprintf("A step that sleeps 2 ms, and the mean of %d no-ops", sleepFanOut), model: "sleeping", last: "x"}
	sleeping.call("sleep", "sleep")
	sleeping.average("noop", sleepFanOut)
	return []graph{chain, fan, large, sleeping}
}

// callbackModels declares `batch` for every step's model, since callbacks would otherwise run in order in both modes.
func callbackModels(t *testing.T, graphs []graph) string {
	t.Helper()
	files := map[string]string{"noop/model.onnx": mesh.Read(t, "tests/testdata/models/noop/model.onnx"), "noop/model.yaml": "batch: true\n"}
	files["sleep/model.yaml"] = noopSignature + "batch: true\n"
	files["sleep/model.py"] = "import time\n\nclass Model:\n    def predict(self, inputs):\n        time.sleep(0.002)\n        return {'y': inputs['x']}\n"
	for _, name := range []string{"widen", "wide", "narrow"} {
		files[name+"/model.onnx"] = mesh.Read(t, "tests/bench/testdata/callbacks/"+name+".onnx")
		files[name+"/model.yaml"] = "batch: true\nqueue: {max_bytes: 160MiB}\n" // room for every caller's tensors
	}
	for _, g := range graphs {
		files[g.model+"/model.yaml"] = g.yaml()
	}
	return mesh.Folder(t, files)
}

// callbackMode is a mesh that runs with one value of --callbacks.
type callbackMode struct {
	mesh   *mesh.Mesh
	client *http.Client
	rounds map[string][]figures // by ensemble
}

func TestCallbacks(t *testing.T) {
	s := readSettings(t)
	graphs := slices.DeleteFunc(callbackGraphs(), func(g graph) bool { return !s.rows.MatchString(g.name) })
	require.NotEmpty(t, graphs, "BENCH_ROWS=%s matches the name of no row", s.rows)
	dir := callbackModels(t, graphs)
	up := func(mode string) callbackMode {
		m := mesh.Up(t, dir, "--callbacks", mode)
		progress("jetinfer up --callbacks %s: process %d, %s", mode, m.Broker.PID(), m.HTTP)
		client := newClient(callbackCallers)
		t.Cleanup(client.CloseIdleConnections)
		return callbackMode{mesh: m, client: client, rounds: map[string][]figures{}}
	}
	pool, inline := up("pool"), up("inline")

	// The modes take turns, also at going first, so that a slow spell of the machine falls on both alike.
	modes := []callbackMode{pool, inline}
	for round := range s.rounds {
		progress("round %d of %d", round+1, s.rounds)
		for _, g := range graphs {
			for _, mode := range modes {
				ensemble := aimAtNoop(g.model)(t, mode.mesh)
				_, err := ensemble.load(t.Context(), mode.client, callbackCallers, s.length/4)
				require.NoError(t, err, "warming up %s", g.name)
				measured, err := ensemble.load(t.Context(), mode.client, callbackCallers, s.length)
				require.NoError(t, err, g.name)
				mode.rounds[g.model] = append(mode.rounds[g.model], measured)
			}
		}
		slices.Reverse(modes)
	}

	var rows [][]string
	for _, g := range graphs {
		require.Equal(t, 1.0, callbackShares(t, inline.mesh, g.model)["inline"], "the share of inline callbacks with --callbacks inline")
		shares := callbackShares(t, pool.mesh, g.model)
		require.Zero(t, shares["ordered"], "callbacks that keep their order never use the pool")
		p, i := medians(pool.rounds[g.model]), medians(inline.rounds[g.model])
		rows = append(rows, []string{
			g.name, fmt.Sprintf("%.0f", p.rate), fmt.Sprintf("%.0f", i.rate), fmt.Sprintf("%.2f×", p.rate/i.rate),
			milliseconds(p.p99), milliseconds(i.p99), fmt.Sprintf("%.0f%% / %.0f%%", 100*shares["pool"], 100*shares["inline"]),
		})
	}
	printTable([]string{
		"Steps", "`pool` requests/s", "`inline` requests/s", "Ratio", "`pool` p99 ms", "`inline` p99 ms", "`pool` callbacks pooled / inline",
	}, rows)
	fmt.Printf("%s. %d callers. Medians of %d × %s.\n", describeMachine(), callbackCallers, s.rounds, s.length)
}

// callbackShares is the fraction of an ensemble's callbacks that ran each way, as its replica last reported.
func callbackShares(t *testing.T, m *mesh.Mesh, model string) map[string]float64 {
	t.Helper()
	series := regexp.MustCompile(`(?m)^jetinfer_ensemble_callbacks_total\{model="` + model + `",.*way="(\w+)"\} (\S+)$`)
	shares, total := map[string]float64{}, 0.0
	mesh.Until(t, "the replica has reported callbacks", func() bool {
		for _, match := range series.FindAllStringSubmatch(m.Get("/metrics").Body, -1) {
			count, err := strconv.ParseFloat(match[2], 64)
			require.NoError(t, err)
			shares[match[1]] += count
			total += count
		}
		return total > 0
	})
	for way := range shares {
		shares[way] /= total
	}
	return shares
}
