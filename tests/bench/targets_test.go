//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// The targets of TestPeers for speed. Those for start, memory, images and flat cost stand where they are measured.
var (
	noopLatencyGoal     = goal{work: "No-op Python, 1 caller, p50", against: []string{tritonRow}, atMost: 0.8, separate: 1.6}
	noopRateGoal        = goal{work: "No-op Python, 128 callers", against: []string{mosecRow}, atLeast: 1.35, separate: 1.1}
	pipelineRateGoal    = goal{work: "Three Python steps, 128 callers, best peer", against: peerRows(), atLeast: 1.8, separate: 1.1}
	pipelineLatencyGoal = goal{work: "Three Python steps, 1 caller, p50", against: []string{tritonRow}, atMost: 0.8, separate: reportOnly}
	smallModelGoal      = goal{work: "Small ONNX model", what: logisticRow, against: []string{echoRow}, atLeast: 0.7, separate: 0.55}
	smallChainGoal      = goal{work: "Three small ONNX models", what: chainRow, against: []string{echoRow}, atLeast: 0.55, separate: 0.32}
	largeChainGoal      = goal{work: "600 KB through three steps", against: []string{echoRow}, atLeast: 0.7, separate: 0.4}
	largePipelineGoal   = goal{work: "600 KB through three Python steps", against: []string{tritonRow}, atLeast: 1.2, separate: reportOnly}
	miniLMRateGoal      = goal{work: "MiniLM embeddings", against: []string{tritonRow}, atLeast: 1}
	miniLMLoopGoal      = goal{work: "MiniLM embeddings", against: []string{onnxLoopRow}, atLeast: 0.95}
	miniLMTailGoal      = goal{work: "MiniLM embeddings, p99", against: []string{tritonRow}, atMost: 1.3}
)

const onnxLoopRow = "ONNX Runtime in a loop"

const noopSignature = `inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]
outputs: [{name: y, datatype: FP32, shape: [-1, 4]}]
`

// digit is one of the digits example's held-out images.
type digit struct {
	Pixels []uint8
	Digit  int
	// Probabilities are scikit-learn's, for the ensemble.
	Probabilities []float64
}

func readDigits(t *testing.T) []digit {
	t.Helper()
	var digits []digit
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "examples/digits/held_out.json")), &digits))
	return digits
}

// floats is the image as a JSON request to one classifier.
func (d digit) floats() []byte {
	var rows []string
	for row := range slices.Chunk(d.Pixels, 8) {
		var values []string
		for _, grey := range row {
			values = append(values, strconv.FormatFloat(float64(grey)/255, 'g', -1, 32))
		}
		rows = append(rows, "["+strings.Join(values, ",")+"]")
	}
	return fmt.Appendf(nil, `{"x":[[[%s]]]}`, strings.Join(rows, ","))
}

func predictURL(m *mesh.Mesh, model string) string {
	return m.HTTP + "/api/models/" + model + "/predict"
}

func echoTarget(t *testing.T, url string) target {
	t.Helper()
	g := target{url: url, contentType: jsonType}
	for _, d := range readDigits(t) {
		body := d.floats()
		g.samples = append(g.samples, &sample{body: body, check: func(answer []byte) error {
			if !bytes.Equal(answer, body) {
				return fmt.Errorf("want %s", body)
			}
			return nil
		}})
	}
	return g
}

// logisticTarget expects the answer that each image gets alone, once those are seen to read the digits.
func logisticTarget(t *testing.T, m *mesh.Mesh) target {
	t.Helper()
	g := target{url: predictURL(m, "logistic"), contentType: jsonType}
	right := 0
	for _, d := range readDigits(t) {
		alone := mesh.Output[[][]float64](t, m.Predict("logistic", string(d.floats())), "probabilities")[0]
		if alone[d.Digit] == slices.Max(alone) {
			right++
		}
		g.samples = append(g.samples, &sample{body: d.floats(), check: expectRow("probabilities", alone)})
	}
	require.Greater(t, right, len(g.samples)*9/10, "too few digits were read correctly")
	return g
}

func ensembleTarget(t *testing.T, m *mesh.Mesh) target {
	t.Helper()
	g := target{url: predictURL(m, "digits"), contentType: "image/png"}
	for _, d := range readDigits(t) {
		var file bytes.Buffer
		require.NoError(t, png.Encode(&file, &image.Gray{Pix: d.Pixels, Stride: 8, Rect: image.Rect(0, 0, 8, 8)}))
		g.samples = append(g.samples, &sample{body: file.Bytes(), check: expectRow("probabilities", d.Probabilities)})
	}
	return g
}

// chainTarget works out the three layers of testdata/models/generate.py for itself.
func chainTarget(t *testing.T, m *mesh.Mesh) target {
	t.Helper()
	g := target{url: predictURL(m, "chain"), contentType: jsonType}
	for _, d := range readDigits(t) {
		var x []float64
		for _, grey := range d.Pixels {
			x = append(x, float64(grey)/255)
		}
		for layer, width := range []int{32, 16, 10} {
			y := make([]float64, width)
			for j := range y {
				for i := range x {
					y[j] += x[i] * float64((7*i+13*j+5*layer)%17-8) / 16
				}
				y[j] = math.Tanh(y[j])
			}
			x = y
		}
		g.samples = append(g.samples, &sample{body: d.floats(), check: expectRow("y", x)})
	}
	return g
}

// noopSample differs for each n.
func noopSample(n int) *sample {
	return &sample{body: fmt.Appendf(nil, `{"x":[[%d,0.5,-2,3.25]]}`, n), check: expectRow("y", []float64{float64(n), 0.5, -2, 3.25})}
}

// expectRow checks an output that has one row.
func expectRow(output string, want []float64) func(answer []byte) error {
	return func(answer []byte) error {
		var decoded struct{ Outputs map[string]json.RawMessage }
		if err := json.Unmarshal(answer, &decoded); err != nil {
			return err
		}
		var rows [][]float64
		if err := json.Unmarshal(decoded.Outputs[output], &rows); err != nil {
			return fmt.Errorf("output %q: %w", output, err)
		}
		if len(rows) != 1 {
			return fmt.Errorf("want one row as output %q", output)
		}
		return expectNumbers(rows[0], want)
	}
}

func expectNumbers(got, want []float64) error {
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= 1e-4 }) {
		return fmt.Errorf("want %d numbers that begin with %v", len(want), want[:min(len(want), 10)])
	}
	return nil
}
