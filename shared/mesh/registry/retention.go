package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// RetentionInterval is how often a process names the replaced revisions that it still needs.
const RetentionInterval = 500 * time.Millisecond

// Retention tells replicas which replaced revisions are pinned by work in progress anywhere in the mesh.
// Nothing is stored, and nothing is sent while all pins are active. The pins of a process that dies lapse by themselves.
type Retention struct {
	catalog *Catalog

	mu sync.Mutex // guards the rest
	// retained counts this process's users of each set of pins.
	retained map[infer.Pins]pinUsers
	// heard is when any process last asked for a revision.
	heard map[string]time.Time
}

// pinUsers counts all users, and those of them that also outlast an unload.
type pinUsers struct{ all, underway int }

// NewRetention does nothing until Run is called.
func NewRetention(catalog *Catalog) *Retention {
	return &Retention{catalog: catalog, retained: map[infer.Pins]pinUsers{}, heard: map[string]time.Time{}}
}

// Retain asks replicas to keep the pinned revisions loaded until a matching Release.
func (r *Retention) Retain(pins infer.Pins) { r.count(pins, 1, false) }

// Release ends one Retain.
func (r *Retention) Release(pins infer.Pins) { r.count(pins, -1, false) }

// Begin is Retain for a live run. Unless one of the revisions is unloaded already, the run is underway:
// replicas serve them until a matching End, even if an operator unloads them meanwhile.
func (r *Retention) Begin(pins infer.Pins) (underway bool) {
	underway = len(r.catalog.Unloaded()) == 0 || !slices.ContainsFunc(slices.Collect(pins.Revisions()), r.isUnloaded)
	r.count(pins, 1, underway)
	return underway
}

// End takes what its Begin has reported.
func (r *Retention) End(pins infer.Pins, underway bool) { r.count(pins, -1, underway) }

func (r *Retention) count(pins infer.Pins, change int, underway bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	users := r.retained[pins]
	users.all += change
	if underway {
		users.underway += change
	}
	if users.all == 0 {
		delete(r.retained, pins)
	} else {
		r.retained[pins] = users
	}
}

func (r *Retention) isUnloaded(revision string) bool {
	v := r.catalog.Revision(revision)
	return v != nil && r.catalog.Unloaded()[v.Model]
}

// Wanted reports whether a process has lately asked for a revision that is no longer active, or is unloaded.
func (r *Retention) Wanted(revision string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, heard := r.heard[revision]
	return heard
}

// Run announces this process's pins and listens to everyone's, until ctx ends.
func (r *Retention) Run(ctx context.Context) error {
	conn := r.catalog.conn.NATS
	sub, err := conn.Subscribe(wire.RetainSubject, func(msg *nats.Msg) { r.hear(infer.Pins(msg.Data)) })
	if err != nil {
		return fmt.Errorf("subscribing to pinned revisions: %w", err)
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	ticker := time.NewTicker(RetentionInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		r.forgetSilent()
		if replaced := r.replaced(); replaced != "" {
			_ = conn.Publish(wire.RetainSubject, []byte(replaced)) // Another follows.
		}
	}
}

func (r *Retention) hear(pins infer.Pins) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for revision := range pins.Revisions() {
		r.heard[revision] = time.Now()
	}
}

func (r *Retention) forgetSilent() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.heard, func(_ string, last time.Time) bool { return time.Since(last) > wire.MaxSilence })
}

// replaced lists the retained revisions that are no longer active, and those under way that are unloaded.
func (r *Retention) replaced() infer.Pins {
	state := r.catalog.State()
	r.mu.Lock()
	defer r.mu.Unlock()
	var revisions []string
	for pins, users := range r.retained {
		for revision := range pins.Revisions() {
			gone := !state.Has(revision) || users.underway > 0 && r.isUnloaded(revision)
			if gone && !slices.Contains(revisions, revision) {
				revisions = append(revisions, revision)
			}
		}
	}
	return infer.NewPins(revisions)
}
