package cli

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// gatedModel doubles x. It refuses 13, fails on 14, and waits at a number for as long as a file of that name is in its gates.
const gatedModel = `
import os, time

class Model:
    def predict(self, inputs, parameters):
        firsts = inputs["x"][:, 0].tolist()
        while any(os.path.exists(f"{parameters['gates']}/{first:.0f}") for first in firsts):
            time.sleep(0.01)
        if 13 in firsts:
            raise ValueError("=unlucky")
        if 14 in firsts:
            raise RuntimeError("broken")
        return {"y": inputs["x"] * parameters["factor"], "together": [len(firsts)] * len(firsts)}
`

const gatedSignature = `
inputs:  [{name: x, datatype: FP32, shape: [-1, 2]}]
outputs: [{name: y, datatype: FP32, shape: [-1, 2]}, {name: together, datatype: INT64, shape: [-1]}]
parameters: {factor: 2, gates: /nowhere}
batch: {max_rows: 8}
instances: 2
`

// bulkJob is a `jetinfer batch` with a folder of its own.
type bulkJob struct {
	t       *testing.T
	m       *mesh.Mesh
	dir     string
	in, out string
	args    []string
}

func newBulkJob(t *testing.T, m *mesh.Mesh, model, input string, flags ...string) bulkJob {
	dir := mesh.Folder(t, map[string]string{"in.csv": input})
	j := bulkJob{t: t, m: m, dir: dir, in: filepath.Join(dir, "in.csv"), out: filepath.Join(dir, "out.csv")}
	j.args = append([]string{"batch", model, j.in, "--out", j.out, "--param", "gates=" + dir}, flags...)
	return j
}

func (j bulkJob) ends(code int, says string, flags ...string) {
	j.t.Helper()
	p := j.m.Start(append(j.args, flags...)...)
	require.Equal(j.t, code, p.Wait(), p.Output())
	require.Contains(j.t, p.Output(), says)
	require.NotRegexp(j.t, "[\x1b\r]", p.Output())
	require.Empty(j.t, p.Stdout())
}

// isRefused requires that the output stays as it is.
func (j bulkJob) isRefused(code int, says string, flags ...string) {
	j.t.Helper()
	before := j.text()
	j.ends(code, says, flags...)
	require.Equal(j.t, before, j.text())
}

func (j bulkJob) text() string {
	text, _ := os.ReadFile(j.out) // A run that is refused early creates none.
	return string(text)
}

func (j bulkJob) rows() [][]string {
	j.t.Helper()
	rows, err := csv.NewReader(strings.NewReader(j.text())).ReadAll()
	require.NoError(j.t, err)
	return rows
}

// holdAt runs the job until it is stuck at a row's number, and has saved all rows before its request.
func (j bulkJob) holdAt(number int) (p *mesh.Process, release func()) {
	gate := fmt.Sprint(firstNumber + number)
	mesh.Write(j.t, j.dir, map[string]string{gate: ""})
	p = j.m.Start(append(j.args, "--concurrency", "1")...) // No earlier row shares the run that is held.
	mesh.Until(j.t, "the job has saved its rows up to the gate", func() bool {
		var journal struct{ Saved struct{ Rows int } }
		text, _ := os.ReadFile(j.out + ".progress") // The first save creates it.
		return json.Unmarshal(text, &journal) == nil && journal.Saved.Rows > number-8
	})
	return p, func() { require.NoError(j.t, os.Remove(filepath.Join(j.dir, gate))) }
}

const firstNumber = 100

// countingRows have ids with a line break, so that lines and rows differ.
func countingRows(n int) string {
	var text strings.Builder
	text.WriteString("id,a,b\n")
	for i := range n {
		fmt.Fprintf(&text, "\"row\n%d\",%d,-1\n", i, firstNumber+i)
	}
	return text.String()
}

func (j bulkJob) requireCounted(n int) {
	j.t.Helper()
	rows := j.rows()
	require.Len(j.t, rows, 1+n)
	for i, row := range rows[1:] {
		require.Equal(j.t, []string{fmt.Sprint("row\n", i), fmt.Sprint(2 * (firstNumber + i)), "-2", row[3], ""}, row)
	}
}

func TestBulkJobs(t *testing.T) {
	t.Parallel()
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/2" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, `{"value": %s}`, r.URL.Path[1:])
	}))
	t.Cleanup(store.Close)
	dir := mesh.Folder(t, map[string]string{
		"gated/model.py": gatedModel, "gated/model.yaml": gatedSignature + "queue: {max_requests: 3, timeout: 5m}",
		"fetch/model.yaml": fmt.Sprintf(`
runtime: preprocess
op: http
inputs:  [{name: key, datatype: INT64, shape: [-1]}]
outputs: [{name: value, datatype: INT64, shape: [-1]}]
with: {url: "%s/{key}", paths: {value: value}, retries: 0}`, store.URL),
	})
	for _, model := range []string{"digits", "pixels", "logistic", "mlp", "forest", "label"} {
		require.NoError(t, os.CopyFS(filepath.Join(dir, model), os.DirFS(mesh.Path("examples/digits", model))))
	}
	m := mesh.Up(t, dir)

	fixture.ShareMesh(t, m, "bad rows get errors in their places", func(t *testing.T, m *mesh.Mesh) {
		input := "Export\r\nID;A;B\r\n" + strings.Repeat("ok;1,5;-2\r\n", 20) + "@x;13;0\r\nok;1,5;-2\r\nb;n/a;0\r\nc;14;0\r\nd;1\r\nok;1,5;-2\r\n"
		j := newBulkJob(t, m, "gated", input, "--keep", "id", "--param", "factor=10", "--concurrency", "1")
		j.ends(5, "4 of 26 rows failed")
		rows := j.rows()
		require.Len(t, rows, 27)
		require.Equal(t, []string{"id", "y_0", "y_1", "together", "error"}, rows[0])
		require.Regexp(t, `-20,[2-8],`, j.text(), "rows share requests")
		failures := map[int]string{21: `^'@x,,,,line 23: .*=unlucky`, 23: `^b,,,,line 25: column "A": "n/a" is not a number`, 24: `^c,,,,line 26: (?s).*broken`, 25: `^d,,,,line 27: `}
		for i, row := range rows[1:] {
			want, failed := failures[i+1]
			if !failed {
				want = `^ok,15,-20,\d,$`
			}
			require.Regexp(t, want, strings.Join(row, ","))
		}
		j.isRefused(5, "already finished")
	})

	fixture.ShareMesh(t, m, "a folder goes through an ensemble", func(t *testing.T, m *mesh.Mesh) {
		files := map[string]string{".DS_Store": "junk", "a/notes.png": "no image"}
		for digit := range 10 {
			files[fmt.Sprintf("b/%d.png", digit)] = mesh.Read(t, fmt.Sprintf("examples/digits/samples/%d.png", digit))
		}
		scans := mesh.Folder(t, files)
		j := bulkJob{t: t, m: m, out: filepath.Join(scans, "digits.jsonl")}
		j.args = []string{"batch", "digits", scans, "--out", j.out}
		j.ends(5, "1 of 11 rows failed")
		lines := strings.Split(j.text(), "\n")
		require.Len(t, lines, 12)
		require.Contains(t, lines[0], `{"file":"a/notes.png","error":"`)
		for digit, line := range lines[1:11] {
			require.Contains(t, line, fmt.Sprintf(`{"file":"b/%d.png","digit":"%[1]d","score":0.`, digit))
		}
		j.isRefused(5, "already finished")
	})

	fixture.ShareMesh(t, m, "it resumes after SIGINT and SIGKILL, and only as the same job", func(t *testing.T, m *mesh.Mesh) {
		input := countingRows(100)
		j := newBulkJob(t, m, "gated", input, "--keep", "id")
		p, release := j.holdAt(30)
		j.isRefused(1, "another run is writing")
		p.Signal(syscall.SIGINT)
		require.Equal(t, 130, p.Wait())
		require.Contains(t, p.Output(), "the same command resumes")
		release()

		p, release = j.holdAt(70)
		p.Kill()
		release()
		mesh.Write(t, j.dir, map[string]string{"out.csv": j.text() + "\"row\n", "in.csv": strings.Replace(input, "-1", "-2", 1)})
		j.isRefused(1, "the input has changed")
		mesh.Write(t, j.dir, map[string]string{"in.csv": input})
		j.isRefused(1, "--param has changed", "--param", "factor=3")
		j.ends(0, "resuming after row", "--concurrency", "8") // That is more than the queue holds.
		j.requireCounted(100)
	})

	fixture.ShareMesh(t, m, "a row that alone is never answered does not stop the rest", func(t *testing.T, m *mesh.Mesh) {
		j := newBulkJob(t, m, "fetch", "key\n9007199254740993\n2\n3\n")
		j.ends(5, "1 of 3 rows failed")
		require.Regexp(t, `^value,error\n9007199254740993,\n,.*line 3: .*503.*\n3,\n$`, j.text())
	})

	fixture.ShareMesh(t, m, "an empty row keeps its place, and an encoding must be named", func(t *testing.T, m *mesh.Mesh) {
		j := newBulkJob(t, m, "fetch", "city,key\r\nP\xf8erov,1\r\n,\r\n\r\nPlze\xf2,3\r\n,\r\n", "--keep", "city")
		j.ends(4, "line 2 is not UTF-8 text; save the file as UTF-8, or name its encoding with --encoding")
		j.ends(2, `"czech" is not an encoding`, "--encoding", "czech")
		j.ends(5, "1 of 3 rows failed", "--encoding", "windows-1250")
		require.Regexp(t, `^city,value,error\nPřerov,1,\n,,"line 3: .*it is empty"\nPlzeň,3,\n$`, j.text())
	})

	fixture.ShareMesh(t, m, "mistakes overwrite nothing", func(t *testing.T, m *mesh.Mesh) {
		j := newBulkJob(t, m, "gated", "id,a,b\n1,\"1,234\",2\n")
		j.ends(2, "would write over the input", "--out", j.in)
		j.ends(4, "leave some out with --keep")
		j.ends(4, `"1,234" is ambiguous`, "--keep", "id")
		require.NoFileExists(t, j.out)
		mesh.Write(t, j.dir, map[string]string{"out.csv": "last year's results\n"})
		j.isRefused(1, "out.csv exists", "--keep", "id", "--decimal", "point")
	})
}

func TestBulkJobOutlastsTheMesh(t *testing.T) {
	t.Parallel()
	// Requests time out while there is no replica.
	dir := mesh.Folder(t, map[string]string{"gated/model.py": gatedModel, "gated/model.yaml": gatedSignature + "queue: {timeout: 1s}"})
	m := mesh.New(t)
	m.Push(dir)
	j := newBulkJob(t, m, "gated", countingRows(60), "--keep", "id")
	j.ends(3, "has no replica", "--max-wait", "1ms")
	require.Len(t, j.rows(), 1)

	mesh.Write(t, dir, map[string]string{"gated/model.yaml": gatedSignature + "queue: {timeout: 5m}"})
	m.Push(dir)
	replica := m.Replica("model", "gated")
	p, release := j.holdAt(30)
	replica.Kill()
	m.Restart()
	release()
	m.Replica("model", "gated")
	require.Zero(t, p.Wait(), p.Output())
	j.requireCounted(60)

	mesh.Write(t, dir, map[string]string{"gated/model.py": gatedModel + "# retrained\n"})
	m.Push(dir)
	j.isRefused(1, "what the model's version computes has changed")
}
