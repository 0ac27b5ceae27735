package replica

import (
	"maps"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Group is the replicas of one process. Their services stop one after another, in the order in which ensembles call models.
// But a model's own code may call a model of any service, so those that do have to stop before any of the services does.
type Group struct {
	mu    sync.Mutex // guards hosts
	hosts []*host
}

func (g *Group) add(h *host) {
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.hosts = append(g.hosts, h)
	}
}

// StopCallers drains the models that call others, each before those that it calls. It does nothing if only ensembles do.
func (g *Group) StopCallers() {
	g.mu.Lock()
	hosts := slices.Clone(g.hosts)
	g.mu.Unlock()
	if !slices.ContainsFunc(hosts, func(h *host) bool { return len(h.worker.Gauges.Calls.Named()) > 0 }) {
		return
	}
	graph := callGraph(hosts)
	closed := map[*replica]bool{}
	for _, h := range hosts {
		if !closed[h.replica] {
			closed[h.replica] = true
			h.replica.natsAPI.Close()
		}
	}
	stopInOrder(slices.DeleteFunc(hosts, func(h *host) bool { return len(graph.Callees(h.name)) == 0 }), graph)
}

// drain first answers the callers that this process admitted, for which its own workers may be the only ones.
func (r *replica) drain() {
	r.Announcer.SetDraining()
	r.natsAPI.Close()
	if hosts := slices.Collect(maps.Values(r.hosts)); len(hosts) > 0 {
		stopInOrder(hosts, callGraph(hosts))
	}
}

// callGraph has what these hosts' models are known to call, and the steps of all ensembles.
func callGraph(hosts []*host) status.CallGraph {
	graph := status.CallGraph{Lookup: hosts[0].replica.Catalog.State().Model}
	for _, h := range hosts {
		model := status.ModelReport{CallsReport: status.CallsReport{Calls: h.worker.Gauges.Calls.Named()}}
		graph.Reports = append(graph.Reports, status.Report{Models: map[string]status.ModelReport{h.name: model}})
	}
	return graph
}

// stopInOrder stops each host once no other leads to it. The models of a cycle stop together.
func stopInOrder(hosts []*host, graph status.CallGraph) {
	reached := map[string][]string{}
	for _, h := range hosts {
		reached[h.name] = graph.Reached(h.name)
	}
	for len(hosts) > 0 {
		var stopping sync.WaitGroup
		var later []*host
		for _, h := range hosts {
			precedes := func(other *host) bool {
				return slices.Contains(reached[other.name], h.name) && !slices.Contains(reached[h.name], other.name)
			}
			if slices.ContainsFunc(hosts, precedes) {
				later = append(later, h)
			} else {
				stopping.Go(h.stop)
			}
		}
		stopping.Wait()
		hosts = later
	}
}
