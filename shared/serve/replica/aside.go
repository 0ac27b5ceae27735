package replica

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// A worker's slot takes turns between the versions, so a shadow version that is slow or hangs would hold up real calls.
// It therefore has a worker of its own, whose time does not count towards scaling either. When a push makes it an ordinary
// version, or the reverse, its loaded target moves between the two. A handler is for one goroutine at a time, so the
// target first ends what it has begun, while its new requests wait in the queue.

// lineup is what one worker is to serve.
type lineup struct{ targets, standbys []*worker.Target }

func (h *host) startWorker(gauges *status.Gauges) *worker.Worker {
	r := h.replica
	return worker.Start(worker.Config{
		Model: h.name, Conn: r.Conn, Process: r.Process, Requests: r.requests, Replies: r.replies, Claimer: r.claimer, Retention: r.Retention,
		Gauges: gauges, Tracer: r.Tracer, RestoreQueues: h.restoreQueues, DrainTimeout: r.DrainTimeout, Log: h.log,
	})
}

// assign gives each loaded revision that is wanted to the worker that should have it.
func (h *host) assign(ctx context.Context, wanted map[string]bool) {
	var main, aside lineup
	var leaving []*Revision
	needsAside := false
	for digest, r := range h.revisions {
		if r.state.Target == nil || !wanted[digest] {
			continue
		}
		if shadows := h.shadows(r); shadows != r.aside && !r.moving {
			r.aside, r.moving = shadows, r.assigned
			if r.moving {
				leaving = append(leaving, r)
			}
		}
		to := &main
		if r.aside {
			to = &aside
		}
		needsAside, r.assigned = needsAside || r.aside || r.moving, true
		switch {
		case r.moving:
		case h.serving[r.Version.Number] == r:
			to.targets = append(to.targets, r.state.Target)
		default:
			to.standbys = append(to.standbys, r.state.Target)
		}
	}
	h.worker.Serve(main.targets, main.standbys)
	h.serveAside(aside, needsAside)
	for _, r := range leaving {
		target := r.state.Target
		h.running.Go(func() {
			target.AwaitIdle()
			select {
			case h.moved <- r:
			case <-ctx.Done():
			}
		})
	}
}

// shadows reports whether a revision belongs aside. One that is not of an active version stays where it is, unless a staged push places it.
func (h *host) shadows(r *Revision) bool {
	states := h.record.States()
	for _, model := range states {
		v, err := model.Version(r.Version.Number)
		if err == nil && (v.Revision == r.Version.Revision || r.assigned && !r.replaced.IsZero()) {
			return model.Shadow.Version == v.Number
		}
	}
	return r.aside
}

// serveAside keeps the second worker only while it is needed.
func (h *host) serveAside(l lineup, needed bool) {
	if needed && h.aside == nil {
		h.aside = h.startWorker(h.worker.Gauges.Aside())
	}
	if h.aside == nil {
		return
	}
	h.aside.Serve(l.targets, l.standbys)
	if !needed {
		h.running.Go(h.aside.Stop)
		h.aside = nil
	}
}
