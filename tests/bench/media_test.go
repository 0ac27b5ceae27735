//go:build bench

package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (c *contest) embeddings(t *testing.T) {
	const title, callers = "MiniLM embeddings", 32
	w := work{steps: []string{"embed"}}
	for _, e := range bare[[]struct {
		Text      string
		Embedding []float64
	}](t, "embeddings") {
		w.cases = append(w.cases, example{row: strconv.Quote(e.Text), want: e.Embedding})
	}
	loop := entrant{name: onnxLoopRow}
	for _, workers := range []int{1, runtime.NumCPU()} {
		for _, batch := range []int{1, 4} {
			settings := fmt.Sprintf("threads that call it: %d, batch: %d, sorted by length", workers, batch)
			loop.candidates = append(loop.candidates, bareLoop(settings, "onnx", strconv.Itoa(workers), strconv.Itoa(batch)))
		}
	}
	aim := func(_ *testing.T, m *mesh.Mesh) target {
		return w.target(predictURL(m, "embeddings"), "text", "embedding")
	}
	files := map[string]string{}
	for _, model := range []string{"embeddings", "tokenize", "minilm", "pool"} {
		files[model+"/model.yaml"] = mesh.Read(t, "tests/testdata/embeddings/ensemble/"+model+"/model.yaml")
	}
	entrants := inLayouts("", mesh.Folder(t, files), aim)
	tuned := fmt.Sprint("instances: ", runtime.NumCPU())
	files["minilm/model.yaml"] += tuned
	entrants = append(entrants, inLayouts(tuned, mesh.Folder(t, files), aim)[0])
	longer := *c
	longer.length *= 2 // A round should see every text several times.
	lanes := longer.lineUp(t, append(append(entrants, w.onPeers()...), loop), callers)
	longer.race(t, lanes)
	printLanes(title, lanes)
	rates := scoresOf(lanes, callers, figures.perSecond)
	c.judge(miniLMRateGoal, rates)
	c.judge(miniLMLoopGoal, rates)
	c.judge(miniLMTailGoal, scoresOf(lanes, callers, figures.p99ms))
}

// jpeg sets Pillow in a loop against the operation alone, and against all of jetinfer's CPU time, with HTTP and the broker.
func (c *contest) jpeg(t *testing.T) {
	const callers, pillowRow, operationRow = 4, "Pillow with NumPy", "the operation alone"
	dir := mesh.Folder(t, map[string]string{"pixels/model.yaml": "runtime: preprocess\nop: image\n" +
		"with: {resize: 256, crop: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}\n"})
	for _, size := range [][2]string{{"640", "480"}, {"1920", "1080"}} {
		title, folder := fmt.Sprintf("JPEG of %s×%s", size[0], size[1]), t.TempDir()
		photos := bare[[]string](t, "photos", folder, size[0], size[1])
		served := inLayouts("", dir, func(t *testing.T, m *mesh.Mesh) target { return photoTarget(t, m, photos) })
		for _, layout := range layouts() {
			served = append(served, only(on(operationRow, layout), func(t *testing.T) (*runner, error) { return operationLoop(t, layout, dir, photos) }))
		}
		lanes := c.lineUp(t, append(served, entrant{name: pillowRow, candidates: []candidate{bareLoop("one core", "pillow", folder)}}), callers)
		c.race(t, lanes)
		printLanes(title, lanes)
		rates := scoresOf(lanes, callers, func(f figures) float64 {
			if f.cpu == 0 {
				return f.rate
			}
			return 1 / f.cpu.Seconds()
		})
		c.judge(goal{work: title + ", per core", what: operationRow, against: []string{pillowRow}, atLeast: 1}, rates)
		c.judge(goal{work: title + ", per core, with HTTP and the broker", against: []string{pillowRow}, atLeast: 1}, rates)
	}
}

// operationLoop has one caller, so that the compute time that the mesh reports is that of one core.
func operationLoop(t *testing.T, layout, dir string, photos []string) (*runner, error) {
	m, processes := startLayout(t, layout, dir)
	g := photoTarget(t, m, photos)
	server, err := await(t, g, processes)
	g.url += "?timings=true"
	return &runner{tree: processes, loop: func(length time.Duration) (figures, error) {
		server.tree.resume()
		defer server.tree.pause()
		c, ms, count := caller{client: newClient(1)}, 0.0, 0
		defer c.client.CloseIdleConnections()
		for began := time.Now(); time.Since(began) < length; count++ {
			s := g.samples[count%len(g.samples)]
			answer, err := c.post(t.Context(), g, s)
			if err := cmp.Or(err, s.verify(answer)); err != nil {
				return figures{}, err
			}
			ms += numberIn(t, string(answer[:min(len(answer), 2000)]), `compute_ms\\?":([\d.]+)`)
		}
		return figures{rate: 1e3 * float64(count) / ms}, nil
	}}, err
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
