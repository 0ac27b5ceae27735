//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	modelBytes  = 50_000_000
	tensorBytes = 100_000_000
	// requirementsEvery is the number of pushes after which a Python model's requirements change.
	requirementsEvery = 8
	rowsSignature     = "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, -1]}]\n"
)

// TestPushes pushes BENCH_PUSHES revisions of a 50 MB model to `up`, which begins with an empty cache.
func TestPushes(t *testing.T) {
	pushes, picked := setting(t, "BENCH_PUSHES", 40), readSettings(t).rows
	var rows [][]string
	for _, model := range []struct {
		name  string
		files func(push int) map[string]string
	}{{"ONNX, one matrix", matrices(1)}, {"ONNX, 50 matrices", matrices(50)}, {"Python", pythonWeights}} {
		if !picked.MatchString(model.name) {
			continue
		}
		t.Run(model.name, func(t *testing.T) {
			cache, dir := t.TempDir(), mesh.Folder(t, model.files(0))
			t.Setenv("JETINFER_CACHE", cache)
			m := mesh.Up(t, dir)
			first, began := residentMiB(t, m.Broker), time.Now()
			for push := 1; push <= pushes; push++ {
				mesh.Write(t, dir, model.files(push))
				m.Push(dir)
				y, err := m.API("HTTP").Call(t.Context(), "big", make([]byte, 4))
				require.NoError(t, err)
				require.Equal(t, tensor.New("", nil, []float32{float32(push)}).Data, y)
			}
			each := time.Since(began).Seconds() / float64(pushes)
			time.Sleep(idleTime)
			rows = append(rows, append([]string{model.name, fmt.Sprintf("%.1f", each)},
				whole(diskMB(t, cache), diskMB(t, m.DataDir), first, residentMiB(t, m.Broker), peakMiB(t, m.Broker.PID()))...))
		})
	}
	printTable([]string{"Model", "Seconds a push", "Cache, MB", "Data folder, MB", "Resident at first, MiB", "At the end", "Peak"}, rows)
	fmt.Printf("%s. %d pushes.\n", describeMachine(), pushes)
}

// matrices gives a model that adds the push's number to x. Its weights are multiplied by x, so they do not count if that is 0.
func matrices(count int) func(push int) map[string]string {
	return func(push int) map[string]string {
		const columns = 500
		g := onnxtest.New()
		x := g.Input("x", tensor.FP32, "n", 1)
		y := g.Op("Add", x, tensor.New("", nil, []float32{float32(push)}))
		height := modelBytes / 4 / columns / count
		wide := g.Op("MatMul", x, onnxtest.Weights(1, height))
		for i := range count {
			weights := onnxtest.Weights(height, columns)
			weights.Data[0] = byte(i) // ONNX Runtime would keep one copy of equal ones.
			y = g.Op("Add", y, g.Op("ReduceSum", g.Op("MatMul", wide, weights), []int{1}))
		}
		return map[string]string{"big/model.onnx": g.Output("y", y, tensor.FP32, "n", 1).File()}
	}
}

func pythonWeights(push int) map[string]string {
	return map[string]string{
		"big/model.yaml":       rowsSignature,
		"big/requirements.txt": fmt.Sprintf("numpy>=1.%d\n", push/requirementsEvery),
		"big/weights":          string(bytes.Repeat([]byte{byte(push)}, modelBytes)),
		"big/model.py": "class Model:\n    def load(self, context):\n        self.weights = open('weights', 'rb').read()\n\n" +
			"    def predict(self, inputs):\n        return {'y': inputs['x'] + self.weights[-1]}\n",
	}
}

// TestLargeTensor sends 100 MB through an ensemble of three models in `up`, BENCH_ROUNDS times in a row.
// It counts `up` and all its children together.
func TestLargeTensor(t *testing.T) {
	s := readSettings(t)
	g := onnxtest.New()
	negate := g.Output("y", g.Op("Neg", g.Input("x", tensor.FP32, "n", "m")), tensor.FP32, "n", "m").File()
	x := bytes.Repeat(tensor.New("", nil, []float32{1.5}).Data, tensorBytes/4)
	want := bytes.Repeat(tensor.New("", nil, []float32{-1.5}).Data, tensorBytes/4)
	var rows [][]string
	for _, model := range []struct {
		name  string
		files map[string]string
	}{
		{"ONNX", map[string]string{"model.onnx": negate}},
		{"Python", map[string]string{"model.yaml": rowsSignature, "model.py": "class Model:\n    def predict(self, inputs):\n        return {'y': -inputs['x']}\n"}},
	} {
		if !s.rows.MatchString(model.name) {
			continue
		}
		t.Run(model.name, func(t *testing.T) {
			dir := mesh.Folder(t, map[string]string{"chain/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\n" +
				"steps: {a: {model: a, inputs: {x: x}}, b: {model: b, inputs: {x: a.y}}, c: {model: c, inputs: {x: b.y}}}\n" +
				"outputs: [{name: y, from: c.y}]"})
			for _, step := range []string{"a", "b", "c"} {
				mesh.Write(t, filepath.Join(dir, step), model.files)
			}
			m := mesh.Up(t, dir)
			var peaks, seconds []float64
			processes := newTree(t, m.Broker.PID())
			idle := heldMiB(processes.pids)
			for range s.rounds {
				began, peak := time.Now(), watchPeak(processes.pids)
				y, err := m.API("HTTP").Call(t.Context(), "chain", x)
				seconds, peaks = append(seconds, time.Since(began).Seconds()), append(peaks, peak())
				require.NoError(t, err)
				require.True(t, bytes.Equal(want, y), "the answer is another")
			}
			time.Sleep(4 * idleTime)
			rows = append(rows, append([]string{model.name, fmt.Sprintf("%.1f", median(seconds))},
				whole(idle, peaks[0], slices.Max(peaks), peakMiB(t, m.Broker.PID()), heldMiB(processes.pids))...))
		})
	}
	printTable([]string{"Steps", "Seconds a call", "Before, MiB", "Peak in the first call", "In all", "Of `up` alone", "After a rest"}, rows)
	fmt.Printf("%s. %d calls.\n", describeMachine(), s.rounds)
}

// heldMiB adds up the resident memory of processes. Pages of files count for each process that maps them, which overstates
// it. Shared memory counts once, and whether or not it is mapped.
func heldMiB(pids []int) (total float64) {
	seen := map[uint64]bool{}
	for _, pid := range pids {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		for line := range strings.Lines(string(status)) {
			var field string
			var kB float64
			if _, err := fmt.Sscan(line, &field, &kB); err == nil && (field == "RssAnon:" || field == "RssFile:") {
				total += kB / 1024
			}
		}
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range descriptors {
			var stat syscall.Stat_t
			if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:") && syscall.Stat(path, &stat) == nil && !seen[stat.Ino] {
				seen[stat.Ino] = true
				total += float64(stat.Blocks) * 512 / (1 << 20)
			}
		}
	}
	return total
}

// watchPeak samples heldMiB until its result is called, since the kernel keeps a peak only for single processes.
func watchPeak(pids []int) (peak func() float64) {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		for highest := 0.0; ; {
			highest = max(highest, heldMiB(pids))
			select {
			case <-stop:
				result <- highest
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	}()
	return func() float64 { close(stop); return <-result }
}

func whole(numbers ...float64) (texts []string) {
	for _, number := range numbers {
		texts = append(texts, fmt.Sprintf("%.0f", number))
	}
	return texts
}

func peakMiB(t *testing.T, pid int) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(t, err, "measuring a process needs Linux")
	return numberIn(t, string(status), `VmHWM:\s*(\d+) kB`) / 1024
}

// diskMB counts as du does: a file with several names counts once.
func diskMB(t *testing.T, dir string) (total float64) {
	t.Helper()
	seen := map[uint64]bool{}
	require.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if stat := info.Sys().(*syscall.Stat_t); !seen[stat.Ino] {
			seen[stat.Ino] = true
			total += float64(stat.Blocks) * 512 / 1e6
		}
		return nil
	}))
	return total
}
