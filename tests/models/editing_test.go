package models

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// TestEditingAModel follows an author through `up --watch`. Its steps depend on each other.
func TestEditingAModel(t *testing.T) {
	t.Parallel()
	const source = `from common.boxes import find

class Model:
    def predict(self, inputs):
        n = int(inputs["n"][0])
        # pause
        return {"boxes": find(n)}
`
	const boxes = "def find(n):\n    if n < 0:\n        raise ValueError(f'{n} is too few')\n    return [[1, 2, 3, 8 // (3 - n)]] * n\n"
	dir := mesh.Folder(t, map[string]string{
		"m/model.py": source, "common/boxes.py": boxes,
		"m/model.yaml": "inputs: [{name: n, datatype: INT32, shape: [1]}]\noutputs: [{name: boxes, datatype: INT32, shape: [-1, 4]}]\ntimeout: 1s",
	})
	m, typeLine := mesh.UpTyping(t, dir, "--watch")
	ask := func(body string) [][]int { return mesh.Output[[][]int](t, m.Predict("m", body), "boxes") }
	pushes := 0
	save := func(name, content string) {
		mesh.Write(t, dir, map[string]string{name: content})
		pushes++
		m.Broker.AwaitNth(pushes, `m \(version 1\): pushed`)
	}
	require.Equal(t, [][]int{{1, 2, 3, 4}}, ask(`{"n": [1]}`))
	require.Empty(t, ask(`{"n": [0]}`))

	// A broken save changes neither what runs nor the lines that its tracebacks quote.
	mesh.Write(t, dir, map[string]string{"common/boxes.py": "def find(:\n"})
	inBoxes := regexp.QuoteMeta(`File "` + filepath.Join(dir, "common", "boxes.py") + `", line `)
	m.Broker.Await(`(?s)Not reloaded: .*` + inBoxes + `1.*SyntaxError`)
	mesh.RequireError(t, m.Predict("m", `{"n": [3]}`), 500, "model_failed", "ZeroDivisionError")
	m.Broker.Await(`level=ERROR msg="predict failed:".*\n +Traceback \(most recent call last\):\n +` +
		regexp.QuoteMeta(`File "`+filepath.Join(dir, "m", "model.py")) + `", line 7, in predict\n(?s:.*)` +
		inBoxes + `4, in find\n +return \[\[1, 2(?s:.*)ZeroDivisionError: .*by zero`)
	mesh.RequireError(t, m.Predict("m", `{"n": [-7]}`), 400, "invalid_input", "-7 is too few")
	m.Broker.Await(`(?s)level=WARN msg="predict raised ValueError.*ValueError: -7 is too few`)
	require.NotContains(t, m.Broker.Output(), "jetinfer_host")

	mesh.Write(t, dir, map[string]string{"common/boxes.py": boxes})
	m.Broker.Await(`Reverted: `)

	save("m/model.py", strings.Replace(source, "# pause", "breakpoint()", 1))
	mesh.RequireError(t, m.Predict("m?timeout=1500ms", `{"n": [2]}`), 504, "deadline_exceeded", "did not answer")
	typeLine("p n * 1111")
	m.Broker.Await(`\(Pdb\) 2222\n`)
	typeLine("c")

	save("common/boxes.py", strings.Replace(boxes, "8 //", "10 //", 1))
	typeLine("!n = 1")
	typeLine("c")
	require.Equal(t, [][]int{{1, 2, 3, 5}}, ask(`{"n": [2]}`))

	m.Send("m", `{"n": [1]}`)
	m.Broker.AwaitNth(5, `\(Pdb\) `)
	m.Broker.Stop()
}
