//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// typed compares classes that take and give Python's own values. Both are held against each peer's best settings, batched or not.
func (c *contest) typed(t *testing.T) {
	const title = "Typed no-op Python model"
	w, rivals := noopWork(), []string{"BentoML", "LitServe"}
	var entrants []entrant
	for _, method := range [][2]string{{"predict", "list[float]"}, {"predict_batch", "list[list[float]]"}} {
		source := fmt.Sprintf("class Model:\n    def %s(self, x: %s) -> %[2]s:\n        return x\n", method[0], method[1])
		entrants = append(entrants, inLayouts(method[0], mesh.Folder(t, map[string]string{"noop/model.py": source}), w.aimAtTyped)...)
	}
	for _, p := range peers() {
		if slices.Contains(rivals, p.name) {
			entrants = append(entrants, p.entrant(w))
		}
	}
	rates := c.measure(t, title, entrants, manyCallers)
	c.judge(goal{work: title + ", `predict_batch`", what: "predict_batch", against: rivals, atLeast: 10}, rates)
	c.judge(goal{work: title + ", `predict`", what: "predict", against: rivals, atLeast: 3}, rates)
}

func (w work) aimAtTyped(_ *testing.T, m *mesh.Mesh) target {
	g := target{url: predictURL(m, w.steps[0]), contentType: jsonType}
	for _, c := range w.cases {
		g.samples = append(g.samples, &sample{body: fmt.Appendf(nil, `{"x":%s}`, c.row), check: func(answer []byte) error {
			var decoded struct{ Outputs struct{ Output []float64 } }
			if err := json.Unmarshal(answer, &decoded); err != nil {
				return err
			}
			return expectNumbers(decoded.Outputs.Output, c.want)
		}})
	}
	return g
}
