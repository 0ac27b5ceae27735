package replica_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

const patience = 30 * time.Second

// TestMain gives the tests one cache, which they share as the meshes of a host do.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "replica-test-")
	if err := errors.Join(err, os.Setenv("JETINFER_CACHE", dir)); err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

// puppet is a runtime whose models answer with the text of their file. The test decides how each load ends, and when each run does.
type puppet struct {
	// loads has one entry for each load that has begun, which takes the load's error.
	loads chan chan error
	// stalled has one entry for each run of a request "stall", which goes on until that is closed.
	stalled chan chan struct{}
	// unloaded has the text of each instance that was closed.
	unloaded chan string
}

const puppetFile = "answer.txt"

func (*puppet) Traits() modeldir.Traits {
	return modeldir.Traits{Name: "puppet", Services: []spec.Service{spec.ServiceModel}, Entry: puppetFile}
}

func (*puppet) Recognize(*modeldir.Builder) modeldir.Clue {
	return modeldir.Clue{Evidence: puppetFile, Strength: modeldir.Strong}
}

func (*puppet) Describe(_ context.Context, b *modeldir.Builder) error {
	b.Inputs = []tensor.Info{{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{1}}}
	b.Outputs, b.Entry = b.Inputs, puppetFile
	return nil
}

func (*puppet) Prepare(context.Context, load.Request) error { return nil }

func (p *puppet) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	text, err := os.ReadFile(filepath.Join(r.Dir, r.Version.Entry))
	if err != nil {
		return nil, err
	}
	outcome := make(chan error, 1)
	p.loads <- outcome
	select {
	case err = <-outcome:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return r.Each(func(load.Device) (infer.Runner, error) { return &puppetRunner{p, string(text)}, err })
}

type puppetRunner struct {
	*puppet
	text string
}

func (r *puppetRunner) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	if string(batch.Inputs[0].Elements()[0]) == "stall" {
		release := make(chan struct{})
		r.stalled <- release
		select {
		case <-release:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return texts(r.text), nil
}

func (r *puppetRunner) Close() error {
	r.unloaded <- r.text
	return nil
}

func texts(text string) []tensor.Tensor {
	return []tensor.Tensor{tensor.NewBytes("text", tensor.Shape{1}, [][]byte{[]byte(text)})}
}

// mesh is a real broker, and a node from which the test pushes and calls one model.
type mesh struct {
	*puppet
	*node.Node
	t        *testing.T
	config   node.Config
	observer *status.Observer
}

func newMesh(t *testing.T) *mesh {
	t.Parallel()
	address := broker.Address{URL: brokertest.Start(t).Conn.NATS.ConnectedUrl()}
	m := &mesh{
		t:      t,
		puppet: &puppet{loads: make(chan chan error, 8), stalled: make(chan chan struct{}, 8), unloaded: make(chan string, 8)},
		config: node.Config{Broker: address, DrainTimeout: patience, Log: slog.New(slog.NewTextHandler(t.Output(), nil))},
	}
	var err error
	m.Node, err = node.Join(t.Context(), m.config, status.Command, nil)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	require.NoError(t, queue.EnsureShared(t.Context(), m.Conn.JS))
	m.observer, err = m.Observer()
	require.NoError(t, err)
	return m
}

// startReplica returns a function that tells the replica to stop, and a channel that closes when it has.
func (m *mesh) startReplica() (stop func(), stopped <-chan struct{}) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	var err error
	config := replica.Config{Config: m.config}
	go func() {
		defer close(done)
		err = replica.Run(ctx, config, spec.ServiceModel, replica.Batching(load.List{m.puppet}, load.Device{}))
	}()
	m.t.Cleanup(func() {
		stop()
		<-done
		require.NoError(m.t, err)
	})
	return stop, done
}

// stage stores a model with the text of each version, as the first half of a push does.
func (m *mesh) stage(versions map[string]string) *spec.Model {
	ctx, dir := m.t.Context(), filepath.Join(m.t.TempDir(), m.t.Name())
	for number, text := range versions {
		require.NoError(m.t, os.MkdirAll(filepath.Join(dir, number), 0o755))
		require.NoError(m.t, os.WriteFile(filepath.Join(dir, number, puppetFile), []byte(text), 0o644))
	}
	folders, err := modeldir.Load(ctx, dir, modeldir.Readers{m.puppet}, nil, modeldir.Options{})
	require.NoError(m.t, err)
	model := folders[0].Model
	var files []spec.File
	for _, v := range model.Versions {
		files = append(files, v.Files...)
	}
	record, err := m.Catalog.Get(ctx, model.Name)
	require.NoError(m.t, err)
	record.Staged = model
	require.NoError(m.t, m.Catalog.Upload(ctx, files, folders[0].Paths, func() error {
		_, err := m.Catalog.Put(ctx, model.Name, record)
		return err
	}))
	return model
}

// activate is the second half of a push, without its wait for the replicas.
func (m *mesh) activate(model *spec.Model) {
	ctx := m.t.Context()
	require.NoError(m.t, queue.Provision(ctx, m.Conn.JS, model))
	record, err := m.Catalog.Get(ctx, model.Name)
	require.NoError(m.t, err)
	record.Active, record.Staged = model, nil
	_, err = m.Catalog.Put(ctx, model.Name, record)
	require.NoError(m.t, err)
}

// serve pushes a model of one version, lets the replica load it, and returns it once it is served.
func (m *mesh) serve(number, text string) *spec.Version {
	model := m.stage(map[string]string{number: text})
	receive(m.t, m.loads) <- nil
	m.activate(model)
	m.awaitState(model.Latest(), status.Serving)
	return model.Latest()
}

func (m *mesh) awaitReport(wanted func(status.Report) bool) {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	defer cancel()
	require.NoError(m.t, m.observer.Await(ctx, func(reports []status.Report) bool {
		for _, report := range reports {
			if report.Service == spec.ServiceModel && wanted(report) {
				return true
			}
		}
		return false
	}))
}

func (m *mesh) awaitState(v *spec.Version, state status.State) (revision status.Revision) {
	m.t.Helper()
	m.awaitReport(func(report status.Report) bool {
		revision, _ = report.Revision(v)
		return revision.State == state
	})
	return revision
}

// start sends a request. Its channel gets the answer's text, or the error's code.
func (m *mesh) start(v *spec.Version, text string, pins infer.Pins) <-chan string {
	answer := make(chan string, 1)
	request := infer.Request{Inputs: texts(text), Headers: map[string]string{infer.HeaderPins: string(pins)}}
	_, err := m.Caller.Start(v, request, call.Refuse, func(reply infer.Reply) {
		if reply.Err != nil {
			answer <- string(reply.Err.Code)
			return
		}
		answer <- string(reply.Outputs[0].Elements()[0])
	})
	require.NoError(m.t, err)
	return answer
}

func (m *mesh) ask(v *spec.Version, pins infer.Pins) string {
	m.t.Helper()
	return receive(m.t, m.start(v, "", pins))
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(t, "waited in vain")
		panic("unreachable")
	}
}
