//go:build full

package examples

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// photosCase is a photo with the top five of transformers' own pipeline.
type photosCase struct {
	Path   string
	Labels []string
	Scores []float64
}

func TestPhotosExample(t *testing.T) {
	t.Parallel()
	var cases []photosCase
	require.NoError(t, json.Unmarshal([]byte(mesh.Read(t, "tests/testdata/photos/reference.json")), &cases))
	require.Len(t, cases, 2)
	coffee, cat := cases[0], cases[1]
	m := mesh.Up(t, "examples/photos")

	t.Run("the printed curl line works", func(t *testing.T) {
		photosRequire(t, photosCurl(t, m.Broker.Await(`(curl .*)\n`)), coffee)
	})

	t.Run("a lossless photo agrees closely", func(t *testing.T) {
		photosRequire(t, m.Predict("photos", mesh.Read(t, cat.Path)), cat)
	})

	t.Run("several photos in one request", func(t *testing.T) {
		line := "curl -F image=@" + cat.Path + " -F image=@" + coffee.Path + " " + m.HTTP + "/api/models/photos/predict"
		photosRequire(t, photosCurl(t, line), cat, coffee)
	})
	m.Broker.Stop()
}

func photosCurl(t *testing.T, line string) mesh.Answer {
	t.Helper()
	paste := exec.Command("sh", "-c", line)
	paste.Dir = mesh.Path()
	body, err := paste.Output()
	require.NoError(t, err)
	return mesh.Answer{Status: 200, Body: string(body)}
}

// photosRequire requires the reference's five labels for each case, best first and with its scores.
func photosRequire(t *testing.T, answer mesh.Answer, cases ...photosCase) {
	t.Helper()
	labels, scores := mesh.Output[[][]string](t, answer, "labels"), mesh.Output[[][]float64](t, answer, "scores")
	require.Len(t, labels, len(cases))
	for i, want := range cases {
		// JPEG decoders round differently, which moves the tiny scores of the runners-up and may swap near ties.
		relative := 0.001
		if filepath.Ext(want.Path) == ".jpg" {
			relative = 0.3
		}
		require.ElementsMatch(t, want.Labels, labels[i])
		require.Equal(t, want.Labels[0], labels[i][0])
		require.InDelta(t, want.Scores[0], scores[i][0], 0.001)
		require.IsNonIncreasing(t, scores[i])
		for rank, label := range want.Labels {
			require.InEpsilon(t, want.Scores[rank], scores[i][slices.Index(labels[i], label)], relative, label)
		}
	}
}
