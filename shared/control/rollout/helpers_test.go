package rollout_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

const (
	signature = "inputs: [{name: x, datatype: FP32, shape: [-1]}]\noutputs: [{name: y, datatype: FP32, shape: [-1]}]\n"
	// otherSignature would break the callers of signature.
	otherSignature = "inputs: [{name: x, datatype: INT64, shape: [-1]}]\noutputs: [{name: y, datatype: FP32, shape: [-1]}]\n"
	// ensembleOfA calls the model a.
	ensembleOfA = "runtime: ensemble\ninputs: [{name: x, datatype: FP32, shape: [-1]}]\n" +
		"steps: {first: {model: a, inputs: {x: x}}}\noutputs: [{name: y, from: first.y}]\n"
)

var quiet = slog.New(slog.DiscardHandler)

// mesh is a broker of the test's own. The test plays its replicas, so no model is ever run.
type mesh struct {
	t       *testing.T
	ctx     context.Context
	conn    *broker.Conn
	catalog *registry.Catalog
	tasks   *task.Store
}

func newMesh(t *testing.T) *mesh {
	t.Setenv("JETINFER_CACHE", t.TempDir()) // A removal also clears this host's cache.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	conn := brokertest.Start(t).Conn
	catalog, err := registry.Watch(ctx, conn, quiet)
	require.NoError(t, err)
	t.Cleanup(catalog.Close)
	return &mesh{t: t, ctx: ctx, conn: conn, catalog: catalog, tasks: task.NewStore(conn, catalog, quiet)}
}

// folder is a directory of models.
type folder struct {
	t   *testing.T
	dir string
}

func (m *mesh) folder() folder { return folder{m.t, m.t.TempDir()} }

func (f folder) write(path, text string) folder {
	path = filepath.Join(f.dir, path)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(f.t, os.WriteFile(path, []byte(text), 0o644))
	return f
}

// model writes a Python model, whose revision changes with edition.
func (f folder) model(path, edition string) folder {
	return f.write(path+"/model.yaml", signature).write(path+"/model.py", "# "+edition)
}

// push is for a mesh without replicas, and does not wait for any to report.
func (m *mesh) push(f folder, force bool) ([]rollout.Outcome, error) {
	return rollout.Push(m.ctx, m.conn, f.dir, rollout.Options{Force: force, NewBroker: true, Log: quiet})
}

func (m *mesh) mustPush(f folder) []rollout.Outcome {
	m.t.Helper()
	outcomes, err := m.push(f, false)
	require.NoError(m.t, err)
	return outcomes
}

type pushed struct {
	outcomes []rollout.Outcome
	err      error
}

// startPush begins a push that waits for the replicas.
func (m *mesh) startPush(ctx context.Context, f folder) <-chan pushed {
	done := make(chan pushed, 1)
	go func() {
		outcomes, err := rollout.Push(ctx, m.conn, f.dir, rollout.Options{Log: quiet})
		done <- pushed{outcomes, err}
	}()
	return done
}

// record reads from the broker, since the catalog's copy may be behind.
func (m *mesh) record(name string) registry.Record {
	m.t.Helper()
	records, err := m.catalog.All(m.ctx)
	require.NoError(m.t, err)
	return records[name]
}

func (m *mesh) active(name string) *spec.Version { return m.record(name).Active.Latest() }

// await returns a model's record once it is as wanted.
func (m *mesh) await(name string, wanted func(registry.Record) bool) registry.Record {
	m.t.Helper()
	for {
		records, changed := m.catalog.Records()
		if wanted(records[name]) {
			return records[name]
		}
		select {
		case <-changed:
		case <-m.ctx.Done():
			require.FailNow(m.t, "the record did not change as expected", "%s: %+v", name, records[name])
		}
	}
}

func (m *mesh) awaitStaged(name string) *spec.Version {
	m.t.Helper()
	return m.await(name, func(record registry.Record) bool { return record.Staged != nil }).Staged.Latest()
}

func (m *mesh) awaitActive(v *spec.Version) {
	m.t.Helper()
	m.await(v.Model, func(record registry.Record) bool {
		return record.Active != nil && record.Active.Latest().Revision == v.Revision
	})
}

// submit queues a task that no replica will take.
func (m *mesh) submit(v *spec.Version) (id string) {
	m.t.Helper()
	m.awaitActive(v)
	request := infer.Request{Inputs: []tensor.Tensor{tensor.New("x", tensor.Shape{1}, []float32{1})}}
	submitted, err := m.tasks.Submit(m.ctx, task.Submission{Version: v, Request: request})
	require.NoError(m.t, err)
	return submitted.ID
}

func (m *mesh) cancel(id string) {
	m.t.Helper()
	_, err := m.tasks.Cancel(m.ctx, id)
	require.NoError(m.t, err)
}

// replica reports as one of the model service does.
type replica struct{ *status.Announcer }

func (m *mesh) replica() replica {
	announcer, err := status.Announce(m.conn, spec.ServiceModel, nil)
	require.NoError(m.t, err)
	m.t.Cleanup(announcer.Close)
	return replica{announcer}
}

func (r replica) report(v *spec.Version, state status.State) {
	revision := status.Revision{Version: v.Number, Revision: v.Revision, State: state}
	if state == status.Failed {
		revision.Error = "no module named torch"
	}
	r.SetRevisions(v.Model, []status.Revision{revision})
}

// changed names the models that a push has changed.
func changed(outcomes []rollout.Outcome) (names []string) {
	for _, outcome := range outcomes {
		if outcome.Changed {
			names = append(names, outcome.Model.Name)
		}
	}
	return names
}
