package replica

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// linger is how long a dropped version is still served, and a replaced revision stays loaded, for
// callers that have not heard yet. After that, each goes as soon as no work is queued for it or pinned to it.
const linger = 4 * registry.RetentionInterval

// host keeps one model's revisions in step with its record. All of its state belongs to run, which
// reconciles after each new record and each event of a revision.
//
// A rollover goes like this. A push stages a revision, and the host starts to load it beside the one that serves.
// When the record makes it active and it has loaded, it takes over its version's queue in one step, so the old one
// serves on if the load is slow or fails. The old one then lingers as a standby, which runs only the jobs that
// ensembles and sequences have pinned to it. When nothing retains it any more, the host drops it, and its goroutine
// unloads it after its last job. A version that leaves the record lingers too, and is served until its queues are empty.
// So does a model that an operator unloads, but only for its live requests: its tasks stay queued until it is loaded again.
type host struct {
	replica *replica
	name    string
	log     *slog.Logger
	worker  *worker.Worker
	records chan registry.Record
	events  chan event
	// aside is the worker of a shadow version, if there is one, and moved has the revisions that are ready to change workers.
	aside  *worker.Worker
	moved  chan *Revision
	cancel context.CancelFunc
	// running counts run and the goroutine of each revision.
	running sync.WaitGroup

	record    registry.Record
	revisions map[string]*Revision
	// serving has the revision that works for each version number.
	serving map[int]*Revision
}

func startHost(r *replica, name string) *host {
	h := &host{
		replica: r, name: name, log: r.Log.With("model", name),
		records: make(chan registry.Record, 1), events: make(chan event), moved: make(chan *Revision),
		revisions: map[string]*Revision{}, serving: map[int]*Revision{},
	}
	h.worker = h.startWorker(r.Announcer.Gauges(name))
	var ctx context.Context
	ctx, h.cancel = context.WithCancel(context.Background())
	h.running.Go(func() { h.run(ctx) })
	return h
}

// update never blocks: a record that the host has not read yet is replaced.
func (h *host) update(record registry.Record) {
	select {
	case <-h.records:
	default:
	}
	h.records <- record
}

// stop drains the worker and unloads every revision.
func (h *host) stop() {
	h.cancel()
	h.running.Wait()
}

func (h *host) restoreQueues() {
	if err := h.replica.Catalog.RestoreQueues(h.name); err != nil && !broker.Transient(err) {
		h.log.Warn("cannot restore the model's queues", "error", err)
	}
}

func (h *host) run(ctx context.Context) {
	var applied chan struct{}
	for {
		var recheck <-chan time.Time
		if h.reconcile(ctx) {
			recheck = time.After(linger / 4)
		}
		if applied != nil {
			close(applied)
			applied = nil
		}
		select {
		case h.record = <-h.records:
		case e := <-h.events:
			e.revision.state, applied = e.state, e.applied
		case r := <-h.moved:
			r.moving = false
		case <-recheck:
		case <-ctx.Done():
			h.serveAside(lineup{}, false)
			h.worker.Stop()
			for _, r := range h.revisions {
				r.drop()
			}
			return
		}
	}
}

// reconcile loads what is new, switches to what is loaded and active, and then
// unloads what nothing needs. It reports whether a version or a revision lingers.
func (h *host) reconcile(ctx context.Context) (lingering bool) {
	wanted := map[string]bool{}
	for _, model := range h.loadable().States() {
		for _, v := range model.Versions {
			wanted[v.Revision] = true
			if h.revisions[v.Revision] == nil {
				h.revisions[v.Revision] = h.startRevision(v)
			}
		}
	}
	lingering = h.chooseServing(ctx)
	for digest, r := range h.revisions {
		if h.serving[r.Version.Number] == r {
			wanted[digest] = true
		} else if !wanted[digest] && h.retains(r) {
			wanted[digest], lingering = true, true
		}
	}
	h.assign(ctx, wanted)
	maps.DeleteFunc(h.revisions, func(digest string, r *Revision) bool {
		if !wanted[digest] {
			r.drop()
		}
		return !wanted[digest]
	})
	if h.record.Active == nil {
		h.replica.natsAPI.Shut(h.name)
	} else if err := h.replica.natsAPI.Open(h.name); err != nil {
		h.log.Error("cannot admit NATS callers", "error", err)
	}
	h.announce()
	return lingering
}

// loadable is the record without a state that has been unloaded.
func (h *host) loadable() registry.Record {
	record := h.record
	if record.Unloaded {
		record.Active = nil
	}
	return record
}

func (h *host) chooseServing(ctx context.Context) (lingering bool) {
	active := map[int]*spec.Version{}
	if model := h.loadable().Active; model != nil {
		for _, v := range model.Versions {
			active[v.Number] = v
		}
	}
	for number, v := range active {
		r := h.revisions[v.Revision]
		r.hasQueue.Store(true)
		if r.state.works() && h.serving[number] != r {
			if old := h.serving[number]; old != nil {
				old.replaced = time.Now()
			}
			h.serving[number] = r
			h.log.Info("serving", "version", number, "revision", v.Revision[:8])
		}
	}
	for number, r := range h.serving {
		switch {
		case active[number] != nil:
			r.retired = time.Time{}
		case h.hasMoved(r.Version):
			delete(h.serving, number)
			h.log.Info("no longer serving; the model has moved to another service", "version", number)
		case r.retired.IsZero():
			r.retired, lingering = time.Now(), true
		case time.Since(r.retired) < linger || h.hasWorkLeft(ctx, r.Version):
			lingering = true
		default:
			delete(h.serving, number)
			h.log.Info("no longer serving", "version", number)
		}
	}
	return lingering
}

// retains reports whether a replaced revision stays for the requests of ensembles that began on it.
// One that has lost its GPU does not, since it would take turns with its successor.
func (h *host) retains(r *Revision) bool {
	if r.state.Target == nil || r.state.Target.AnyRevision || r.replaced.IsZero() || h.record.Unloaded {
		return false
	}
	return time.Since(r.replaced) < linger || h.replica.Retention.Wanted(r.Version.Revision)
}

// hasMoved reports whether a version's queues, which may never be empty, are now another service's, or an agent's, to work on.
func (h *host) hasMoved(v *spec.Version) bool {
	records, _ := h.replica.Catalog.Records()
	model := records[h.name].Active
	if model == nil || model.Service() == h.replica.service && !h.replica.skips(model) {
		return false
	}
	_, err := model.Version(v.Number)
	return err == nil
}

// hasWorkLeft reports whether a version that is on its way out must still be served.
func (h *host) hasWorkLeft(ctx context.Context, v *spec.Version) bool {
	if h.replica.Retention.Wanted(v.Revision) {
		return true
	}
	if h.record.Unloaded {
		backlog, err := queue.Backlog(ctx, h.replica.Conn.JS, infer.Live, v)
		return backlog > 0 || err != nil
	}
	backlog, err := queue.TotalBacklog(ctx, h.replica.Conn.JS, v)
	return backlog > 0 || err != nil
}

func (h *host) announce() {
	var states []status.Revision
	for _, r := range h.revisions {
		state := status.Revision{Version: r.Version.Number, Revision: r.Version.Revision, State: status.Loading}
		state.Batches, state.Device, state.AwaitsGPU = r.state.Batches, r.state.Device, r.state.AwaitsGPU
		if r.state.Target != nil {
			state.Runs = r.state.Target
		}
		switch {
		case r.state.Err != nil:
			state.State, state.Error = status.Failed, r.state.Err.Error()
		case !r.state.works():
		case h.serving[r.Version.Number] == r:
			state.State = status.Serving
		default:
			state.State = status.Loaded
		}
		states = append(states, state)
	}
	slices.SortFunc(states, func(a, b status.Revision) int {
		return cmp.Or(a.Version-b.Version, cmp.Compare(a.Revision, b.Revision))
	})
	h.replica.Announcer.SetRevisions(h.name, states)
}
