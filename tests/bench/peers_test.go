//go:build bench

package bench

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const mosecRow, tritonRow = "mosec", "Triton"

// peer is another project's server. Its script is testdata/peers/on_<name>.py, and its environment bin/<name>.
type peer struct {
	name, path string
	// v2 means that it speaks the Open Inference Protocol, and not lists of rows.
	v2 bool
	// chains means that steps can be models of their own.
	chains bool
	// variant describes plan.Variant.
	variant string
	// plans are the settings to try. The first takes least memory.
	plans []plan
}

// plan is read by testdata/peers/plan.py.
type plan struct {
	Steps   []string `json:"steps"`
	Port    int      `json:"port"`
	Workers int      `json:"workers"`
	Batch   int      `json:"batch"`
	WaitMS  int      `json:"wait_ms"`
	Variant bool     `json:"variant"`
	Width   int      `json:"width"`
}

func peers() []peer {
	cores := runtime.NumCPU()
	alone, each := plan{Workers: 1, Batch: 1}, plan{Workers: cores, Batch: 1}
	batched := func(workers, waitMS int) plan { return plan{Workers: workers, Batch: 64, WaitMS: waitMS} }
	variant := func(p plan) plan { p.Variant = true; return p }
	return []peer{
		{name: "MLServer", path: "/v2/models/model/infer", v2: true, variant: "in the server's process",
			plans: []plan{variant(alone), variant(batched(1, 2)), each, batched(cores, 2)}},
		{name: "BentoML", path: "/predict", chains: true, plans: []plan{alone, each, batched(1, 0), batched(cores, 0)}},
		{name: "LitServe", path: "/predict", variant: "fast_queue",
			plans: []plan{alone, variant(alone), variant(each), variant(batched(1, 2)), variant(batched(cores, 2)), batched(cores, 2)}},
		{name: mosecRow, path: "/inference", chains: true, plans: []plan{alone, each, batched(1, 1), batched(1, 3), batched(cores, 1)}},
		{name: tritonRow, path: "/v2/models/model/infer", v2: true, chains: true,
			plans: []plan{alone, each, batched(1, 0), batched(1, 1), batched(cores, 0)}},
	}
}

func peerRows() (names []string) {
	for _, p := range peers() {
		names = append(names, p.name)
	}
	return names
}

func (p peer) entrant(w work) entrant {
	e := entrant{name: p.name, peer: true}
	if len(w.steps) > 1 && !p.chains {
		e.absent = "has no pipelines"
		return e
	}
	for _, settings := range p.plans {
		settings.Steps, settings.Width = w.steps, w.width
		e.candidates = append(e.candidates, candidate{p.describe(settings), func(t *testing.T) (*runner, error) { return p.start(t, w, settings) }})
	}
	return e
}

func (p peer) describe(settings plan) string {
	text := fmt.Sprintf("workers: %d", settings.Workers)
	if settings.Batch > 1 {
		text += fmt.Sprintf(", batch: %d", settings.Batch)
	}
	if settings.WaitMS > 0 {
		text += fmt.Sprintf(", wait: %d ms", settings.WaitMS)
	}
	if settings.Variant {
		text += ", " + p.variant
	}
	return text
}

func (p peer) start(t *testing.T, w work, settings plan) (*runner, error) {
	t.Helper()
	address, name := mesh.ReservePort(t), strings.ToLower(p.name)
	settings.Port = int(numberIn(t, address, `:(\d+)`))
	encoded, err := json.Marshal(settings)
	require.NoError(t, err)
	cmd := script(t, name, "on_"+name+".py")
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, "BENCH_PLAN="+string(encoded), "HF_HUB_OFFLINE=1")
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // A server may signal its whole group when it stops.
	require.NoError(t, cmd.Start())
	go func() { _ = cmd.Wait() }() // await notices an early end.

	g := target{url: "http://" + address + p.path, contentType: jsonType}
	for _, c := range w.cases {
		g.samples = append(g.samples, p.sample(c))
	}
	if w.tensors != nil {
		g.contentType, g.samples = binaryType, w.tensors
	}
	r, err := await(t, g, newTree(t, cmd.Process.Pid))
	if err != nil {
		output, _ := os.ReadFile(log.Name())
		return nil, fmt.Errorf("%w\n%s", err, output[max(len(output)-2000, 0):])
	}
	return r, nil
}

func (p peer) sample(c example) *sample {
	if !p.v2 {
		return &sample{body: fmt.Appendf(nil, `{"x":[%s]}`, c.row), check: func(answer []byte) error {
			var rows [1][]float64
			if err := json.Unmarshal(answer, &rows); err != nil {
				return err
			}
			return expectNumbers(rows[0], c.want)
		}}
	}
	input := `"datatype":"FP32","shape":[1,4],"data":` + c.row
	if strings.HasPrefix(c.row, `"`) {
		input = `"datatype":"BYTES","shape":[1,1],"data":[` + c.row + "]"
	}
	body := cmp.Or(c.v2, fmt.Sprintf(`{"inputs":[{"name":"x",%s}]}`, input))
	return &sample{body: []byte(body), check: func(answer []byte) error {
		var decoded struct{ Outputs [1]struct{ Data []float64 } }
		if err := json.Unmarshal(answer, &decoded); err != nil {
			return err
		}
		return expectNumbers(decoded.Outputs[0].Data, c.want)
	}}
}

// script is a file of testdata/peers, to run in one of the environments of .ci/install.
func script(t *testing.T, environment, file string, args ...string) *exec.Cmd {
	t.Helper()
	python, folder := mesh.Path("bin", environment, "bin", "python"), mesh.Path("tests", "bench", "testdata", "peers")
	require.FileExists(t, python, "`task bench:peers` installs it")
	cmd := exec.Command(python, append([]string{filepath.Join(folder, file)}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+folder)
	return cmd
}

// bare returns the result of a function of bare.py.
func bare[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	var complaints bytes.Buffer
	cmd := script(t, "bare", "bare.py", args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	require.NoError(t, err, "%s", &complaints)
	require.NoError(t, json.Unmarshal(output, &result))
	return result
}

// bareLoop is a function of bare.py that takes a number of seconds last, and returns a rate.
func bareLoop(settings string, args ...string) candidate {
	return candidate{settings, func(t *testing.T) (*runner, error) {
		return &runner{loop: func(length time.Duration) (figures, error) {
			return figures{rate: bare[float64](t, append(args, fmt.Sprint(length.Seconds()))...)}, nil
		}}, nil
	}}
}
