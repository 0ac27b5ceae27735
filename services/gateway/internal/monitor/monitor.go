// Package monitor keeps a gateway's picture of the whole mesh, and turns it into metrics.
package monitor

import (
	"context"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/node"
	"github.com/jetinfer/jetinfer/shared/queue"
	"github.com/jetinfer/jetinfer/shared/status"
)

const (
	// depthsLife bounds the load on the broker, however often the mesh is asked about.
	depthsLife    = 500 * time.Millisecond
	depthsTimeout = 2 * time.Second
)

// Monitor joins the processes' reports with JetStream's state.
type Monitor struct {
	*status.Observer
	node *node.Node

	mu     sync.Mutex // guards depths and readAt
	depths map[string]queue.Depth
	readAt time.Time
}

// New starts listening to reports.
func New(n *node.Node) (*Monitor, error) {
	observer, err := n.Observer()
	if err != nil {
		return nil, err
	}
	return &Monitor{Observer: observer, node: n}, nil
}

// Queues describes every model, by name. current is false if JetStream's state could not be read.
func (m *Monitor) Queues() (queues []status.Queues, current bool) {
	depths, reports := m.readDepths(), m.Reports()
	queues = []status.Queues{}
	for _, model := range m.node.Catalog.Models() {
		queues = append(queues, status.Summarize(model, reports, depths))
	}
	return queues, depths != nil
}

func (m *Monitor) readDepths() map[string]queue.Depth {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.readAt) > depthsLife {
		ctx, cancel := context.WithTimeout(context.Background(), depthsTimeout)
		defer cancel()
		var err error
		if m.depths, err = queue.Depths(ctx, m.node.Conn.JS); err != nil {
			m.node.Log.Debug("cannot read the queues", "error", err)
		}
		m.readAt = time.Now()
	}
	return m.depths
}
