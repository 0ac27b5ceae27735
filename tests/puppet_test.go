package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const puppetSignature = `
inputs: [{name: command, datatype: BYTES, shape: [-1]}]
outputs: [{name: tag, datatype: BYTES, shape: [-1]}, {name: pid, datatype: INT64, shape: [-1]}]
`

// puppets is a folder of models that run testdata/puppet/model.py, and the folder that steers them.
type puppets struct {
	t            *testing.T
	dir, control string
}

func newPuppets(t *testing.T) *puppets {
	return &puppets{t: t, dir: t.TempDir(), control: t.TempDir()}
}

// write makes a model, or one version of it, that answers with tag. keys are added to its model.yaml.
func (p *puppets) write(folder, tag string, keys ...string) {
	p.t.Helper()
	mesh.Write(p.t, p.path(folder), map[string]string{
		"model.py":     mesh.Read(p.t, "tests/testdata/puppet/model.py"),
		"model.yaml":   fmt.Sprintf("%sparameters: {control: %q}\n%s\n", puppetSignature, p.control, strings.Join(keys, "\n")),
		"warm-up.json": puppetCommand("warm"),
	})
	p.retag(folder, tag)
}

// retag changes one file of a model. A tag that starts with "broken" fails to load.
func (p *puppets) retag(folder, tag string) {
	p.t.Helper()
	mesh.Write(p.t, p.path(folder), map[string]string{"identity.py": fmt.Sprintf("TAG = %q\n", tag)})
}

// addInput changes a model's signature.
func (p *puppets) addInput(folder string) {
	p.t.Helper()
	config, err := os.ReadFile(p.path(folder, "model.yaml"))
	require.NoError(p.t, err)
	changed := strings.Replace(string(config), "inputs: [", "inputs: [{name: extra, datatype: FP32, shape: [-1]}, ", 1)
	mesh.Write(p.t, p.path(folder), map[string]string{"model.yaml": changed})
}

func (p *puppets) path(elements ...string) string {
	return filepath.Join(p.dir, filepath.Join(elements...))
}

// raise creates a control file, and returns the function that removes it.
func (p *puppets) raise(name string) (lower func()) {
	p.t.Helper()
	mesh.Write(p.t, p.control, map[string]string{name: ""})
	return func() { require.NoError(p.t, os.Remove(filepath.Join(p.control, name))) }
}

func puppetCommand(command string) string { return fmt.Sprintf(`{"command": [%q]}`, command) }

type puppetReply struct {
	Version int
	Outputs struct {
		Tag []string
		PID []int
	}
}

func (r puppetReply) String() string { return fmt.Sprintf("%d:%s", r.Version, r.Outputs.Tag[0]) }

// puppetAsk requires a plain call to succeed.
func puppetAsk(t *testing.T, m *mesh.Mesh, model string) puppetReply {
	t.Helper()
	return mesh.Decode[puppetReply](t, m.Predict(model, puppetCommand("answer")))
}

// puppetRefusal requires a command of jetinfer to fail, and returns its output.
func puppetRefusal(t *testing.T, m *mesh.Mesh, args ...string) string {
	t.Helper()
	output, exitCode := m.Run(args...)
	require.Equal(t, 1, exitCode, output)
	return output
}

// puppetAwaitStates waits until the replicas' revisions of a model are in just these states.
func puppetAwaitStates(t *testing.T, m *mesh.Mesh, model string, want ...status.State) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("the revisions of %s are %v", model, want), func() bool {
		var states []status.State
		for _, report := range mesh.Decode[struct{ Replicas []status.Report }](t, m.Get("/api/replicas")).Replicas {
			for _, revision := range report.Models[model].Revisions {
				states = append(states, revision.State)
			}
		}
		return slices.Equal(slices.Sorted(slices.Values(states)), slices.Sorted(slices.Values(want)))
	})
}

// puppetLoad is a few callers that call a model without a pause.
type puppetLoad struct {
	t    *testing.T
	stop func()

	mu sync.Mutex // guards the rest
	// counts has the answers by "version:tag".
	counts   map[string]int
	failures []string
}

func startPuppetLoad(t *testing.T, m *mesh.Mesh, model string) *puppetLoad {
	stopped := make(chan struct{})
	var callers sync.WaitGroup
	l := &puppetLoad{t: t, counts: map[string]int{}, stop: sync.OnceFunc(func() { close(stopped); callers.Wait() })}
	t.Cleanup(l.stop)
	for range 4 {
		callers.Go(func() {
			for {
				select {
				case <-stopped:
					return
				default:
					l.record(m.Predict(model, puppetCommand("work")))
				}
			}
		})
	}
	return l
}

func (l *puppetLoad) record(answer mesh.Answer) {
	var reply puppetReply
	ok := answer.Status == http.StatusOK && json.Unmarshal([]byte(answer.Body), &reply) == nil
	l.mu.Lock()
	defer l.mu.Unlock()
	if ok {
		l.counts[reply.String()]++
	} else {
		l.failures = append(l.failures, answer.Body)
	}
}

func (l *puppetLoad) count(answer string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	require.Empty(l.t, l.failures[:min(len(l.failures), 3)], "%d requests failed", len(l.failures))
	return l.counts[answer]
}

// await waits for a good number of further answers that read "version:tag".
func (l *puppetLoad) await(answer string) {
	l.t.Helper()
	enough := l.count(answer) + 50
	mesh.Until(l.t, "the answers are "+answer, func() bool { return l.count(answer) >= enough })
}

// finish stops the callers and requires that none of their requests failed.
func (l *puppetLoad) finish() {
	l.t.Helper()
	l.stop()
	l.count("")
}
