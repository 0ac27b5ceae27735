package examples

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	cascadeThreshold = 0.9
	// cascadeBatch is the default max_rows of an ONNX model.
	cascadeBatch = 32
)

// cascadeDigit is a held-out digit, with the mean of scikit-learn's three classifiers.
type cascadeDigit struct {
	Pixels        []uint8
	Digit         int
	Probabilities []float64

	file     []byte
	logistic []float64
}

// expected is the cascade's rule, worked out without the ensemble.
func (d cascadeDigit) expected(threshold float64) (probabilities []float64, unsure bool) {
	if slices.Max(d.logistic) < threshold {
		return d.Probabilities, true
	}
	return d.logistic, false
}

func TestCascadeExample(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, "examples/cascade")
	digits := cascadeDigits(t, m)
	readme := mesh.Read(t, "examples/cascade/README.md")

	t.Run("the printed curl line works", func(t *testing.T) {
		require.Equal(t, []string{m.Broker.Await(`samples/(\d)\.png`)}, mesh.Output[[]string](t, examplePaste(t, m), "digit"))
	})

	t.Run("one digit a request", func(t *testing.T) {
		answers := make([]mesh.Answer, len(digits))
		var callers errgroup.Group
		callers.SetLimit(32)
		for i, digit := range digits {
			callers.Go(func() error {
				answers[i] = m.Predict("cascade?timings=true", string(digit.file))
				return nil
			})
		}
		require.NoError(t, callers.Wait())
		right, asked, calls := 0, 0, 0
		for i, answer := range answers {
			r, unsure := cascadeCheck(t, answer, cascadeThreshold, digits[i:i+1])
			steps := exampleCalls(t, answer)
			right, asked, calls = right+r, asked+unsure, calls+steps["logistic"]+steps["mlp"]+steps["forest"]
			require.Len(t, mesh.Decode[struct{ Members map[string][]string }](t, answer).Members["mean"], 1+2*unsure)
		}
		require.Contains(t, readme, cascadeRow(cascadeThreshold, len(digits), right, asked, calls))
	})

	t.Run("all digits in one request", func(t *testing.T) {
		var files []map[string][]byte
		for _, digit := range digits {
			files = append(files, map[string][]byte{"b64": digit.file})
		}
		body, err := json.Marshal(map[string]any{"image": files})
		require.NoError(t, err)
		for _, threshold := range []float64{0, 0.6, cascadeThreshold, 2} {
			answer := m.Predict(fmt.Sprint("cascade?timings=true&param.threshold=", threshold), string(body))
			right, unsure := cascadeCheck(t, answer, threshold, digits)
			require.Contains(t, readme, cascadeRow(threshold, len(digits), right, unsure, len(digits)+2*unsure))
		}
	})
}

// cascadeDigits also asks the cheap classifier, by itself, about each digit.
func cascadeDigits(t *testing.T, m *mesh.Mesh) []cascadeDigit {
	t.Helper()
	var digits []cascadeDigit
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "examples/digits/held_out.json")), &digits))
	require.Len(t, digits, 360)
	x := make([][1][8][8]float32, len(digits))
	for i, digit := range digits {
		var file bytes.Buffer
		require.NoError(t, png.Encode(&file, &image.Gray{Pix: digit.Pixels, Stride: 8, Rect: image.Rect(0, 0, 8, 8)}))
		digits[i].file = file.Bytes()
		for at, grey := range digit.Pixels {
			x[i][0][at/8][at%8] = float32(grey) / 255
		}
	}
	body, err := json.Marshal(map[string]any{"x": x})
	require.NoError(t, err)
	for i, row := range mesh.Output[[][]float64](t, m.Predict("logistic", string(body)), "probabilities") {
		digits[i].logistic = row
	}
	return digits
}

// cascadeCheck requires the expected rows, and no more calls of the larger classifiers than the unsure rows fill.
func cascadeCheck(t *testing.T, answer mesh.Answer, threshold float64, digits []cascadeDigit) (right, unsure int) {
	t.Helper()
	labels, rows := mesh.Output[[]string](t, answer, "digit"), mesh.Output[[][]float64](t, answer, "probabilities")
	require.Len(t, rows, len(digits))
	for i, digit := range digits {
		want, asksOthers := digit.expected(threshold)
		require.InDeltaSlice(t, want, rows[i], 1e-4, "row %d", i)
		require.Equal(t, strconv.Itoa(slices.Index(want, slices.Max(want))), labels[i], "row %d", i)
		if labels[i] == strconv.Itoa(digit.Digit) {
			right++
		}
		if asksOthers {
			unsure++
		}
	}
	calls, batches := exampleCalls(t, answer), (unsure+cascadeBatch-1)/cascadeBatch
	require.Equal(t, batches, calls["mlp"])
	require.Equal(t, batches, calls["forest"])
	return right, unsure
}

// cascadeRow is a line of the README's table.
func cascadeRow(threshold float64, digits, right, unsure, calls int) string {
	saved := 100 - 100*float64(calls)/float64(3*digits)
	return fmt.Sprintf("| %v | %d | %d | %d | %.0f%% |", threshold, right, unsure, calls, saved)
}

// examplePaste runs the curl line that `up` printed.
func examplePaste(t *testing.T, m *mesh.Mesh) mesh.Answer {
	t.Helper()
	paste := exec.Command("sh", "-c", m.Broker.Await(`(curl .*)\n`))
	paste.Dir = mesh.Path()
	body, err := paste.Output()
	require.NoError(t, err)
	return mesh.Answer{Status: 200, Body: string(body)}
}

// exampleCalls counts each step's calls in an answer with timings.
func exampleCalls(t *testing.T, answer mesh.Answer) map[string]int {
	t.Helper()
	timings := mesh.Decode[struct{ Timings []struct{ Step string } }](t, answer).Timings
	require.NotEmpty(t, timings)
	calls := map[string]int{}
	for _, call := range timings[1:] { // The first is the request itself.
		calls[call.Step]++
	}
	return calls
}
