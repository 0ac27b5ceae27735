package examples

import (
	"bytes"
	"encoding/json"
	"image"
	"image/png"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestDigitsExample(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, "examples/digits")

	t.Run("the printed curl line works", func(t *testing.T) {
		answer := examplePaste(t, m)
		require.Equal(t, []string{m.Broker.Await(`samples/(\d)\.png`)}, mesh.Output[[]string](t, answer, "digit"))
		require.Greater(t, mesh.Output[[]float64](t, answer, "score")[0], 0.5)
	})

	t.Run("every held-out digit agrees with scikit-learn", func(t *testing.T) {
		var digits []struct {
			Pixels        []uint8
			Probabilities []float64
		}
		require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "examples/digits/held_out.json")), &digits))
		require.Len(t, digits, 360)
		answers := make([]mesh.Answer, len(digits))
		var callers errgroup.Group
		callers.SetLimit(32)
		for i, digit := range digits {
			callers.Go(func() error {
				var file bytes.Buffer
				err := png.Encode(&file, &image.Gray{Pix: digit.Pixels, Stride: 8, Rect: image.Rect(0, 0, 8, 8)})
				answers[i] = m.Predict("digits", file.String())
				return err
			})
		}
		require.NoError(t, callers.Wait())
		for i, digit := range digits {
			require.InDeltaSlice(t, digit.Probabilities, mesh.Output[[][]float64](t, answers[i], "probabilities")[0], 1e-4)
			want := strconv.Itoa(slices.Index(digit.Probabilities, slices.Max(digit.Probabilities)))
			require.Equal(t, []string{want}, mesh.Output[[]string](t, answers[i], "digit"))
		}
	})
	m.Broker.Stop()
}
