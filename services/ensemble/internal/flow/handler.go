// Package flow takes an ensemble's requests from the worker loop, and connects
// their evaluation to the models of the mesh.
package flow

import (
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/callback"
	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// Handler is the infer.Handler of one ensemble version, in whichever revision a request needs. It never merges requests.
type Handler struct {
	node     *node.Node
	planner  *planner
	pool     *callback.Pool
	gauges   *status.Gauges
	observer *status.Observer
	// admissions has one for each lane, so that long tasks cannot keep live requests out.
	admissions map[infer.Lane]*admission
	// background counts the goroutines that wait for streams and for the steps of tasks.
	background sync.WaitGroup
}

// NewHandler does not need the steps' models to exist yet.
func NewHandler(n *node.Node, v *spec.Version, pool *callback.Pool, memory *Memory) (*Handler, error) {
	_, err := graph.Link(v)
	if err != nil {
		return nil, err
	}
	h := &Handler{node: n, planner: newPlanner(n.Catalog, v), pool: pool, gauges: n.Announcer.Gauges(v.Model)}
	h.observer, err = n.Observer()
	if err != nil {
		return nil, err
	}
	n.Caller.WatchReplicas()
	h.admissions = map[infer.Lane]*admission{
		infer.Live: newAdmission(v.Ensemble.Admit, h.guessBytes, memory), infer.Tasks: newAdmission(v.Ensemble.Admit, h.guessBytes, memory),
	}
	return h, nil
}

// Close waits for the clean-up after jobs, which must all have ended.
func (h *Handler) Close() { h.background.Wait() }

// Room is what the lane's bounds leave.
func (h *Handler) Room(lane infer.Lane) int { return h.admissions[lane].room() }

// Admits is how many requests of one lane it has in progress at most.
func (h *Handler) Admits() int { return int(h.admissions[infer.Live].limits.MaxRequests) }

// Handle starts each job's first steps and returns.
func (h *Handler) Handle(jobs []*infer.Job) {
	for _, job := range jobs {
		h.start(job)
	}
}

// guessBytes is what one row takes on its way through the graph, as far as the signatures tell.
func (h *Handler) guessBytes() int64 {
	latest, err := h.planner.latest("")
	if err != nil {
		return 0
	}
	var total int64
	for _, step := range latest.steps {
		if step.version == nil {
			continue
		}
		for _, info := range step.version.Outputs {
			if !slices.Contains(step.node.Outputs, info.Name) {
				continue
			}
			size := int64(info.Datatype.Size())
			for _, dim := range info.Shape {
				size *= int64(max(dim, 1))
			}
			total += size
		}
	}
	return total
}
