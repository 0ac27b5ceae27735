//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// TestTrafficCache holds a hit against the cheapest model there is, and shows what a miss and a shadow add to that.
func TestTrafficCache(t *testing.T) {
	s, onnx := readSettings(t), mesh.Read(t, "tests/testdata/models/noop/model.onnx")
	var entrants []entrant
	for _, row := range [][2]string{
		{noopONNXRow, ""}, {"a hit", "cache: true"}, {"a miss or a shared run", "cache: {ttl: 1ms}"}, {"a tenth copied to a shadow", "shadow: {version: 2, share: 0.1}"},
	} {
		dir := mesh.Folder(t, map[string]string{"noop/1/model.onnx": onnx, "noop/2/model.onnx": onnx, "noop/model.yaml": "batch: true\n" + row[1]})
		entrants = append(entrants, inLayouts(row[0], dir, aimAtNoop("noop"))[0])
	}
	lanes := s.lineUp(t, entrants, s.callers...)
	s.race(t, lanes)

	var rows [][]string
	for _, l := range lanes {
		rates, p50s := scoresOf(lanes, l.callers, figures.perSecond), scoresOf(lanes, l.callers, figures.p50ms)
		var against string
		if plain := on(noopONNXRow, upLayout); rates[plain] > 0 && l.name != plain {
			against = fmt.Sprintf("%.2f× its rate, %.2f× its p50", rates[l.name]/rates[plain], p50s[l.name]/p50s[plain])
		}
		rows = append(rows, append(l.cells(), against))
	}
	printTable(append(laneHeader(), "Against no-op ONNX"), rows)
	s.printConditions()
}
