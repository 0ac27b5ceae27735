//go:build bench

package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const manyCallers = 128

// contest is a run of TestPeers.
type contest struct {
	settings
	verdicts
}

// TestPeers has a subtest for each work. docs/reference/performance.md gives the method.
func TestPeers(t *testing.T) {
	c := &contest{settings: readSettings(t)}
	// Like the peers, jetinfer gets the interpreter itself, and not a version manager's script.
	t.Setenv("PATH", mesh.Path("bin", "bare", "bin")+string(os.PathListSeparator)+os.Getenv("PATH"))
	t.Run("noop", c.noop)
	t.Run("pipeline", c.pipeline)
	t.Run("onnx", c.smallONNX)
	t.Run("embeddings", c.embeddings)
	t.Run("tensor", c.largeTensor)
	t.Run("jpeg", c.jpeg)
	t.Run("footprint", c.footprint)
	t.Run("flat", c.flat)
	c.print()
	c.printConditions()
}

// measure prints a work's table, and returns its rates.
func (c *contest) measure(t *testing.T, title string, entrants []entrant, callers int) scores {
	lanes := c.lineUp(t, entrants, callers)
	c.race(t, lanes)
	printLanes(title, lanes)
	return scoresOf(lanes, callers, figures.perSecond)
}

func (c *contest) noop(t *testing.T) {
	const title = "No-op Python model"
	lanes := c.lineUp(t, pythonEntrants(t, noopWork()), 1, manyCallers)
	t.Run("closed", func(t *testing.T) {
		c.race(t, lanes)
		printLanes(title, lanes)
		rates := scoresOf(lanes, manyCallers, figures.perSecond)
		c.judge(goal{work: title + ", 128 callers", against: []string{mlserverRow}, atLeast: 8}, rates)
		c.judge(goal{work: title + ", 128 callers", against: []string{bentoRow}, atLeast: 8}, rates)
		c.judge(goal{work: title + ", 128 callers, best peer", against: peerRows(), atLeast: 2}, rates)
		c.judge(goal{work: title + ", 1 caller, p50, best peer", against: peerRows(), atMost: 1}, scoresOf(lanes, 1, figures.p50ms))
		c.judge(goal{work: title + ", 1 caller, p99, best peer", against: peerRows(), atMost: 1}, scoresOf(lanes, 1, figures.p99ms))
	})
	t.Run("open", func(t *testing.T) { c.latency(t, lanes) })
}

func (c *contest) pipeline(t *testing.T) {
	const title = "Three-step Python pipeline"
	rates := c.measure(t, title, pythonEntrants(t, pipelineWork()), manyCallers)
	c.judge(goal{work: title, against: []string{tritonRow}, atLeast: 2}, rates)
	c.judge(goal{work: title, against: []string{bentoRow}, atLeast: 8}, rates)
}

func (c *contest) smallONNX(t *testing.T) {
	rates := c.measure(t, "Small ONNX models", smallONNXEntrants(t), manyCallers)
	c.judge(goal{work: "Small ONNX model", what: logisticRow, against: []string{echoRow}, atLeast: 0.55}, rates)
	c.judge(goal{work: "Three small ONNX models", what: chainRow, against: []string{echoRow}, atLeast: 0.35}, rates)
}

// imageFloats is the size of 3 × 224 × 224 pixels.
const imageFloats = 150528

func (c *contest) largeTensor(t *testing.T) {
	const title, callers, hopsRow = "600 KB through three steps", 8, "JetStream hops like "
	files := map[string]string{"chain/model.yaml": chainOf(fmt.Sprint(imageFloats), "a", "b", "c")}
	for _, name := range []string{"a", "b", "c"} {
		files[name+"/model.onnx"], files[name+"/model.yaml"] = mesh.Read(t, "tests/bench/testdata/models/large.onnx"), "batch: true\n"
	}
	rates := c.measure(t, title, append(
		inLayouts("", mesh.Folder(t, files), func(_ *testing.T, m *mesh.Mesh) target { return tensorTarget(m.HTTP + "/v2/models/chain/infer") }),
		only(hopsRow+upLayout, func(t *testing.T) (*runner, error) {
			url, pid := startRole(t, allHopsRole, t.TempDir())
			return await(t, tensorTarget(url), newTree(t, pid))
		}),
		only(hopsRow+separateLayout, func(t *testing.T) (*runner, error) {
			m := mesh.New(t)
			_, workers := startRole(t, workersRole, m.NATS)
			url, front := startRole(t, frontRole, m.NATS)
			return await(t, tensorTarget(url), newTree(t, m.Broker.PID(), workers, front))
		}),
	), callers)
	c.judge(goal{work: title, against: []string{hopsRow + "%s"}, atLeast: 0.7}, rates)
}

// tensorTarget expects each tensor back, at the end of the answer.
func tensorTarget(url string) target {
	g, random := target{url: url, contentType: binaryType}, rand.New(rand.NewPCG(1, 1))
	for range 16 {
		var x []byte
		for range imageFloats {
			x = binary.LittleEndian.AppendUint32(x, math.Float32bits(random.Float32()))
		}
		s := &sample{every: true, check: func(answer []byte) error {
			if !bytes.HasSuffix(answer, x) {
				return errors.New("want the tensor that was sent")
			}
			return nil
		}}
		s.body, s.jsonSize = mesh.BinaryBody(x)
		g.samples = append(g.samples, s)
	}
	return g
}

// flat compares the CPU time of all of jetinfer's processes at two sizes.
func (c *contest) flat(t *testing.T) {
	const leeway = 1.25
	dir := mesh.Folder(t, map[string]string{
		"noop/model.onnx": mesh.Read(t, "tests/testdata/models/noop/model.onnx"), "noop/model.yaml": "batch: true\n",
		"short/model.yaml": chainOf("4", slices.Repeat([]string{"noop"}, 3)...),
		"long/model.yaml":  chainOf("4", slices.Repeat([]string{"noop"}, 30)...),
	})
	python := noopWork()
	lanes := c.lineUp(t, inLayouts(noopPythonRow, python.folder(t), python.aim), 100, 1000)
	lanes = append(lanes, c.lineUp(t, append(inLayouts("3 steps", dir, aimAtNoop("short")), inLayouts("30 steps", dir, aimAtNoop("long"))...), manyCallers)...)
	c.race(t, lanes)
	printLanes("Cost by callers and by steps", lanes)

	costs, few := scoresOf(lanes, 1000, figures.cpuMicros), scoresOf(lanes, 100, figures.cpuMicros)
	chains := scoresOf(lanes, manyCallers, figures.cpuMicros)
	for _, layout := range layouts() {
		if cost, ok := few[on(noopPythonRow, layout)]; ok {
			costs[on("100 callers", layout)] = cost
		}
		for _, steps := range []float64{3, 30} {
			if name := on(fmt.Sprint(steps, " steps"), layout); chains[name] > 0 {
				costs[name] = chains[name] / steps
				fmt.Printf("%s: %.1f µs a step.\n", name, costs[name])
			}
		}
	}
	c.judge(goal{work: "CPU time a request, 1,000 callers", what: noopPythonRow, against: []string{on("100 callers", "%s")}, atMost: leeway}, costs)
	c.judge(goal{work: "CPU time a step, 30 steps", what: "30 steps", against: []string{on("3 steps", "%s")}, atMost: leeway}, costs)
}
