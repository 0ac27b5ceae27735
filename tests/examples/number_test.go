package examples

import (
	"encoding/json"
	"fmt"
	"image"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestNumberExample(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, "examples/number")
	read := func(t *testing.T, sample string) mesh.Answer {
		t.Helper()
		return m.Predict("number?timings=true", mesh.Read(t, "examples/number/samples/"+sample))
	}

	t.Run("the printed curl line reads a short number", func(t *testing.T) {
		require.Equal(t, []string{"31415"}, mesh.Output[[]string](t, examplePaste(t, m), "number"))
	})

	t.Run("a blank picture calls no classifier", func(t *testing.T) {
		answer := read(t, "blank.png")
		require.Equal(t, []string{""}, mesh.Output[[]string](t, answer, "number"))
		require.Empty(t, mesh.Output[[]float64](t, answer, "scores"))
		require.Empty(t, mesh.Output[[][4]int](t, answer, "boxes"))
		require.Equal(t, map[string]int{"decode": 1, "find": 1, "gather": 1}, exampleCalls(t, answer))
	})

	t.Run("hundreds of digits come back in order", func(t *testing.T) {
		const columns, pitch = 30, 40 // of the page's grid
		var written []struct{ Digit int }
		require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "examples/digits/held_out.json")), &written))
		answer := read(t, "page.png")
		number, boxes := mesh.Output[[]string](t, answer, "number")[0], mesh.Output[[][4]int](t, answer, "boxes")
		require.Len(t, number, len(written))
		require.Len(t, boxes, len(written))
		right := 0
		for i, box := range boxes {
			cell := image.Rect(0, 0, pitch, pitch).Add(image.Pt(i%columns, i/columns).Mul(pitch))
			require.True(t, image.Rect(box[0], box[1], box[2], box[3]).In(cell), "digit %d is at %v, outside %v", i, box, cell)
			if int(number[i]-'0') == written[i].Digit {
				right++
			}
		}
		require.Contains(t, mesh.Read(t, "examples/number/README.md"), fmt.Sprintf("%d of the %d right", right, len(written)))
		calls := exampleCalls(t, answer)
		require.Equal(t, 12, calls["forest"], "360 crops make 12 batches of up to 32")
		require.Equal(t, 1, calls["gather"])
	})
}
