//go:build bench

package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// work is steps of testdata/peers/work.py, one after the other.
type work struct {
	steps []string
	cases []example
	// width is the length of a row of numbers.
	width int
	// tensors, if set, are binary V2 requests that take the place of cases.
	tensors []*sample
}

// example is one row of input as JSON, and the row that it must give.
type example struct {
	row  string
	want []float64
	// v2 is the whole body for the Open Inference Protocol, where the row is not one tensor.
	v2 string
}

func numberWork(effect func(float64) float64, steps ...string) work {
	w := work{steps: steps, width: 4}
	for n := range 360 {
		w.cases = append(w.cases, example{row: fmt.Sprintf("[%d,0.5,-2,3.25]", n), want: each([]float64{float64(n), 0.5, -2, 3.25}, effect)})
	}
	return w
}

func noopWork() work { return numberWork(func(x float64) float64 { return x }, "noop") }

func pipelineWork() work {
	return numberWork(func(x float64) float64 { return -(2*x + 1) }, "scale", "shift", "negate")
}

// folder has a Python model for each step, and an ensemble if there are several.
func (w work) folder(t *testing.T) string {
	files, width := map[string]string{}, strconv.Itoa(w.width)
	signature := strings.ReplaceAll(noopSignature, "4]", width+"]")
	for _, step := range w.steps {
		files[step+"/work.py"], files[step+"/model.yaml"] = mesh.Read(t, "tests/bench/testdata/peers/work.py"), signature+"batch: true\n"
		files[step+"/model.py"] = fmt.Sprintf("import work\n\nclass Model:\n    def predict(self, inputs):\n        return {'y': work.%s(inputs['x'])}\n", step)
	}
	if len(w.steps) > 1 {
		files["chain/model.yaml"] = chainOf(width, w.steps...)
	}
	return mesh.Folder(t, files)
}

func (w work) aim(_ *testing.T, m *mesh.Mesh) target {
	if len(w.steps) > 1 {
		return w.target(predictURL(m, "chain"), "x", "y")
	}
	return w.target(predictURL(m, w.steps[0]), "x", "y")
}

func (w work) target(url, input, output string) target {
	g := target{url: url, contentType: jsonType}
	for _, c := range w.cases {
		g.samples = append(g.samples, &sample{body: fmt.Appendf(nil, `{%q:[%s]}`, input, c.row), check: expectRow(output, c.want)})
	}
	return g
}

func (w work) onPeers() (entrants []entrant) {
	for _, p := range peers() {
		entrants = append(entrants, p.entrant(w))
	}
	return entrants
}

func pythonEntrants(t *testing.T, w work) []entrant {
	return append(inLayouts("", w.folder(t), w.aim), w.onPeers()...)
}
