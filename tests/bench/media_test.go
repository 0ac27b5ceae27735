//go:build bench

package bench

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (c *contest) embeddings(t *testing.T) {
	const title, callers, bareRow = "MiniLM embeddings", 32, "ONNX Runtime in a loop"
	w := work{steps: []string{"embed"}}
	for _, e := range bare[[]struct {
		Text      string
		Embedding []float64
	}](t, "embeddings") {
		w.cases = append(w.cases, example{strconv.Quote(e.Text), e.Embedding})
	}
	loop := entrant{name: bareRow}
	for _, workers := range []int{1, runtime.NumCPU()} {
		for _, batch := range []int{1, 4} {
			settings := fmt.Sprintf("threads that call it: %d, batch: %d, sorted by length", workers, batch)
			loop.candidates = append(loop.candidates, bareLoop(settings, "onnx", strconv.Itoa(workers), strconv.Itoa(batch)))
		}
	}
	entrants := inLayouts("", mesh.Path("examples/embeddings"), func(_ *testing.T, m *mesh.Mesh) target {
		return w.target(predictURL(m, "embeddings"), "text", "embedding")
	})
	longer := *c
	longer.length *= 2 // A round should see every text several times.
	rates := longer.measure(t, title, append(append(entrants, w.onPeers()...), loop), callers)
	c.judge(goal{work: title + ", best peer", against: peerRows(), atLeast: 1.2}, rates)
	c.judge(goal{work: title, against: []string{bareRow}, atLeast: 0.9}, rates)
}

// jpeg counts all of jetinfer's CPU time, that for HTTP and the broker included, against Pillow's in a loop.
func (c *contest) jpeg(t *testing.T) {
	const callers, pillowRow = 4, "Pillow with NumPy"
	dir := mesh.Folder(t, map[string]string{"pixels/model.yaml": "runtime: preprocess\nop: image\n" +
		"with: {resize: 256, crop: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}\n"})
	for _, size := range [][2]string{{"640", "480"}, {"1920", "1080"}} {
		title, folder := fmt.Sprintf("JPEG of %s×%s", size[0], size[1]), t.TempDir()
		photos := bare[[]string](t, "photos", folder, size[0], size[1])
		lanes := c.lineUp(t, append(
			inLayouts("", dir, func(t *testing.T, m *mesh.Mesh) target { return photoTarget(t, m, photos) }),
			entrant{name: pillowRow, candidates: []candidate{bareLoop("one core", "pillow", folder)}},
		), callers)
		c.race(t, lanes)
		printLanes(title, lanes)
		c.judge(goal{work: title + ", per core", against: []string{pillowRow}, atLeast: 1}, scoresOf(lanes, callers, func(f figures) float64 {
			if f.cpu == 0 {
				return f.rate
			}
			return 1 / f.cpu.Seconds()
		}))
	}
}

func photoTarget(t *testing.T, m *mesh.Mesh, photos []string) target {
	g := target{url: m.HTTP + "/v2/models/pixels/infer", contentType: binaryType}
	for _, photo := range photos {
		file, err := os.ReadFile(photo + ".jpg")
		require.NoError(t, err)
		want, err := os.ReadFile(photo + ".want")
		require.NoError(t, err)
		g.samples = append(g.samples, &sample{body: file, jsonSize: "0", every: true, check: func(answer []byte) error {
			if !bytes.HasSuffix(answer, want) {
				return errors.New("want Pillow's numbers")
			}
			return nil
		}})
	}
	return g
}
