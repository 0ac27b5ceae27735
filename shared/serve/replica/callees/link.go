// Package callees lets a model's own code call other models, by the same path as an ensemble's steps.
//
// A Link belongs to one loaded revision, and a caller (caller.go) to one of its runs. The caller gives each call what the run's
// requests have, and picks the callee's revision from the push that the run belongs to. Since no file says what such a
// model calls, the link reports what it has seen. That is what draining, the dashboard and the search for deadlocks go by.
package callees

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const (
	// lookInterval is how often a link looks for deadlocks and for a push that has replaced its revision.
	lookInterval = registry.RetentionInterval / 2
	// deadlockTime is how long reports must show a deadlock, which is enough for every process to have sent new ones.
	deadlockTime = 2500 * time.Millisecond
)

// Link is the load.Mesh of one revision. It costs nothing until the revision names a model.
type Link struct {
	node    *node.Node
	version *spec.Version
	counts  *status.Calls
	ctx     context.Context
	stop    context.CancelFunc
	looking sync.WaitGroup
	warn    sync.Once

	mu sync.Mutex // guards the rest
	// loaded is set once the revision can take work.
	loaded bool
	named  []string
	// waits has the calls that have had no response yet.
	waits map[*wait]struct{}
	// known is the result of pinsOf for knownIn and all that is named.
	known   infer.Pins
	knownIn *registry.State
	// strays has the latest call of each model that was made outside any run, and strayFleeting is when one last went wrong.
	strays        map[string]strayCall
	strayFleeting time.Time
}

var _ load.Mesh = (*Link)(nil)

// wait is the time until a call's first response.
type wait struct {
	model  string
	since  time.Time
	cancel context.CancelCauseFunc
}

// NewLink returns a link that must be closed after the revision's last instance.
func NewLink(n *node.Node, v *spec.Version) *Link {
	l := &Link{node: n, version: v, counts: &n.Announcer.Gauges(v.Model).Calls, waits: map[*wait]struct{}{}, strays: map[string]strayCall{}}
	l.ctx, l.stop = context.WithCancel(context.Background())
	return l
}

// Loaded says that the revision's load and warm-up are over.
func (l *Link) Loaded() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.loaded = true
}

func (l *Link) isLoaded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loaded
}

// stillLoads reports whether a callee, or a model that it calls, is on its way to being loaded. One that leads back to this model may never get there.
func (l *Link) stillLoads(callee *spec.Version) bool {
	g := l.graph()
	reached := g.Reached(callee.Model)
	loading := func(v *spec.Version) bool { return status.FindObstacle(g.Reports, v) == status.StillLoading }
	return !slices.Contains(reached, l.version.Model) && (loading(callee) || slices.ContainsFunc(reached[1:], func(name string) bool {
		model, known := g.Lookup(name)
		return known && slices.ContainsFunc(model.Defaults(), loading)
	}))
}

// Close withdraws what the link has reported and retained.
func (l *Link) Close() {
	l.stop()
	l.looking.Wait()
	l.node.Announcer.Custom.Release(l)
	for _, model := range l.names() {
		l.counts.Name(model, -1)
	}
}

// Record implements load.Mesh.
func (l *Link) Record(changes []byte) {
	if err := l.node.Announcer.Custom.Record(l, changes); err != nil {
		l.warn.Do(func() {
			l.node.Log.Warn("leaving out a metric of the model's", "model", l.version.Model, "reason", err)
		})
	}
}

// Expect ignores a name that is no model's, so that requests cannot make the list grow.
func (l *Link) Expect(model string) {
	if records, _ := l.node.Catalog.Records(); len(records[model].States()) > 0 {
		l.name(model)
	}
}

func (l *Link) name(model string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.named, model) {
		return
	}
	if len(l.named) == 0 {
		l.looking.Go(l.look)
	}
	l.named, l.knownIn = append(l.named, model), nil
	l.counts.Name(model, 1)
}

func (l *Link) names() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.named)
}

func (l *Link) graph() status.CallGraph {
	g := status.CallGraph{Lookup: l.node.Catalog.State().Model}
	if observer, err := l.node.Observer(); err == nil { // It fails only on a closed connection.
		g.Reports = observer.Reports()
	}
	return g
}

func (l *Link) look() {
	l.node.Caller.WatchReplicas()
	var retained infer.Pins
	l.node.Retention.Retain(retained)
	defer func() { l.node.Retention.Release(retained) }()
	suspected := map[string]time.Time{}
	for broker.Sleep(l.ctx, lookInterval) == nil {
		needed := l.stillNeeded()
		l.node.Retention.Retain(needed)
		l.node.Retention.Release(retained)
		retained = needed
		l.breakDeadlocks(suspected)
	}
}

// stillNeeded pins the callees of a revision that a push has replaced, and which may yet have work. It leaves out those
// that lead back to this model, or the old revisions of a cycle would keep each other loaded for ever.
func (l *Link) stillNeeded() infer.Pins {
	if l.node.Catalog.State().Has(l.version.Revision) {
		return ""
	}
	g := l.graph()
	return pinsOf(l.push("", ""), slices.DeleteFunc(l.names(), func(model string) bool { return slices.Contains(g.Reached(model), l.version.Model) }))
}

// breakDeadlocks fails the calls that can never begin. suspected says since when that has seemed so, for each callee.
func (l *Link) breakDeadlocks(suspected map[string]time.Time) {
	lasting := map[string][]*wait{}
	l.mu.Lock()
	for w := range l.waits {
		if time.Since(w.since) > lookInterval {
			lasting[w.model] = append(lasting[w.model], w)
		}
	}
	l.mu.Unlock()
	maps.DeleteFunc(suspected, func(model string, _ time.Time) bool { return lasting[model] == nil })
	if len(lasting) == 0 {
		return
	}
	g := l.graph()
	for model, waits := range lasting {
		reason := g.Deadlock(model)
		switch {
		case reason == "":
			delete(suspected, model)
		case suspected[model].IsZero():
			suspected[model] = time.Now()
		case time.Since(suspected[model]) >= deadlockTime:
			for _, w := range waits {
				if time.Since(w.since) >= deadlockTime {
					w.cancel(infer.Errorf(infer.ModelFailed, "%s", reason))
				}
			}
		}
	}
}
