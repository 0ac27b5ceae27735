// Package flow moves requests through an ensemble's graph.
package flow

import (
	"sync"
	"sync/atomic"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/callback"
	"github.com/jetinfer/jetinfer/shared/graph"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/node"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// What one replica has in progress for one version, in each lane. The rest waits in the queue.
const (
	maxRequests   = 256
	maxInputBytes = 256 << 20
	// maxPull leaves a part of every burst to other replicas.
	maxPull = 64
)

// Handler is the infer.Handler of one ensemble version. It never merges requests.
type Handler struct {
	node    *node.Node
	version *spec.Version
	graph   *graph.Graph
	pool    *callback.Pool
	waiting *atomic.Int64
	loads   map[infer.Lane]*load
	// children counts the goroutines that wait for the steps of tasks.
	children sync.WaitGroup
}

type load struct{ requests, bytes atomic.Int64 }

func (l *load) add(sign int64, job *infer.Job) {
	l.requests.Add(sign)
	l.bytes.Add(sign * int64(tensor.DataSize(job.Inputs)))
}

// NewHandler does not need the steps' models to exist yet.
func NewHandler(n *node.Node, v *spec.Version, pool *callback.Pool) (*Handler, error) {
	linked, err := graph.Link(v)
	if err != nil {
		return nil, err
	}
	return &Handler{
		node: n, version: v, graph: linked, pool: pool, waiting: &n.Announcer.Gauges(v.Model).CallbacksWaiting,
		loads: map[infer.Lane]*load{infer.Live: {}, infer.Tasks: {}},
	}, nil
}

// Close waits for the clean-up after jobs, which must all have ended.
func (h *Handler) Close() { h.children.Wait() }

// Room counts each lane apart, so that long tasks cannot keep live requests out.
func (h *Handler) Room(lane infer.Lane) int {
	l := h.loads[lane]
	if l.bytes.Load() >= maxInputBytes {
		return 0
	}
	return min(max(maxRequests-int(l.requests.Load()), 0), maxPull)
}

// Handle starts each job's first steps and returns.
func (h *Handler) Handle(jobs []*infer.Job) {
	for _, job := range jobs {
		h.loads[job.Lane].add(1, job)
		newRun(h, job).begin()
	}
}
