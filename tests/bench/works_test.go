//go:build bench

package bench

import (
	"fmt"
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
	t.Run("triton-model", c.tritonModel)
	t.Run("typed", c.typed)
	t.Run("pipeline", c.pipeline)
	t.Run("table", c.table)
	t.Run("onnx", c.smallONNX)
	t.Run("embeddings", c.embeddings)
	t.Run("tensor", c.largeTensor)
	t.Run("python-tensor", c.largePipeline)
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
		c.judge(noopLatencyGoal, scoresOf(lanes, 1, figures.p50ms))
		c.judge(noopRateGoal, scoresOf(lanes, manyCallers, figures.perSecond))
	})
	t.Run("open", func(t *testing.T) { c.latency(t, lanes) })
}

func (c *contest) pipeline(t *testing.T) {
	lanes := c.lineUp(t, pythonEntrants(t, pipelineWork()), 1, manyCallers)
	c.race(t, lanes)
	printLanes("Three-step Python pipeline", lanes)
	c.judge(pipelineRateGoal, scoresOf(lanes, manyCallers, figures.perSecond))
	c.judge(pipelineLatencyGoal, scoresOf(lanes, 1, figures.p50ms))
}

func (c *contest) smallONNX(t *testing.T) {
	rates := c.measure(t, "Small ONNX models", smallONNXEntrants(t), manyCallers)
	c.judge(smallModelGoal, rates)
	c.judge(smallChainGoal, rates)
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
