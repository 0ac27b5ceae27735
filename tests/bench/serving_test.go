//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	echoRow       = "net/http echo"
	logisticRow   = "logistic (ONNX)"
	chainRow      = "chain of 3 (ONNX)"
	noopONNXRow   = "no-op ONNX"
	noopPythonRow = "no-op Python"
)

// smallONNXEntrants all take an image of 64 floats as JSON.
func smallONNXEntrants(t *testing.T) []entrant {
	t.Helper()
	echo := only(echoRow, func(t *testing.T) (*runner, error) {
		url, pid := startRole(t, echoRole)
		return await(t, echoTarget(t, url), newTree(t, pid))
	})
	files := map[string]string{"chain/model.yaml": chainOf("1, 8, 8", "dense0", "dense1", "dense2")}
	for _, name := range []string{"dense0", "dense1", "dense2"} {
		files[name+"/model.onnx"], files[name+"/model.yaml"] = mesh.Read(t, "tests/bench/testdata/models/"+name+".onnx"), "batch: true\n"
	}
	return slices.Concat([]entrant{echo},
		inLayouts(logisticRow, "examples/digits/logistic", logisticTarget), inLayouts(chainRow, mesh.Folder(t, files), chainTarget))
}

func aimAtNoop(model string) func(*testing.T, *mesh.Mesh) target {
	return func(_ *testing.T, m *mesh.Mesh) target { return noopWork().target(predictURL(m, model), "x", "y") }
}

func TestServing(t *testing.T) {
	s := readSettings(t)
	lanes := s.lineUp(t, append(smallONNXEntrants(t),
		inLayouts("digits ensemble", "examples/digits", ensembleTarget)[0],
		inLayouts(noopONNXRow, "tests/testdata/models/noop", aimAtNoop("noop"))[0],
		inLayouts(noopPythonRow, noopWork().folder(t), aimAtNoop("noop"))[0],
	), s.callers...)
	s.race(t, lanes)

	var rows [][]string
	for _, l := range lanes {
		rates, p50s := scoresOf(lanes, l.callers, figures.perSecond), scoresOf(lanes, l.callers, figures.p50ms)
		var ofEcho, ofONNX string
		if echo, ok := rates[echoRow]; ok {
			ofEcho = fmt.Sprintf("%.0f%%", 100*rates[l.name]/echo)
		}
		if onnx := on(noopONNXRow, upLayout); rates[onnx] > 0 && l.name == on(noopPythonRow, upLayout) {
			ofONNX = fmt.Sprintf("%.0f%% of its rate, %.2f× its p50", 100*rates[l.name]/rates[onnx], p50s[l.name]/p50s[onnx])
		}
		rows = append(rows, append(l.cells(), ofEcho, ofONNX))
	}
	printTable(append(laneHeader(), "Of the echo's rate", "Against no-op ONNX"), rows)
	s.printConditions()
}

func (s settings) printConditions() {
	fmt.Printf("%s. Medians of %d × %s, with the lowest and highest.\n", describeMachine(), s.rounds, s.length)
}
