package flow

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

const (
	minRefusalPause = 5 * time.Millisecond
	maxRefusalPause = time.Second
	// searchTime is how long a request that cannot start over looks for a replica that still has a replaced revision.
	searchTime = 5 * time.Second
)

// refusals paces the tries of one call whose step's replicas answer Superseded.
type refusals struct {
	run   *run
	step  *step
	first time.Time
}

// next takes a refusal, and gives the pause before the next try, or the error with which the call
// ends. It may abort the evaluation, which cancels the call, so no lock must be held.
func (f *refusals) next() (time.Duration, error) {
	r, s := f.run, f.step
	if f.first.IsZero() {
		f.first = time.Now()
	}
	if s.runsOnce() {
		r.mu.Lock()
		r.irrevocable--
		r.mu.Unlock()
	}
	if err := r.abandonIfReplaced(s); err != nil {
		return 0, err
	}
	elapsed := time.Since(f.first)
	if elapsed > searchTime && !r.active(s) {
		return 0, infer.Errorf(infer.Unavailable, "a push has replaced %v while the request was under way, and no replica has the old revision any more", s.version)
	}
	return min(minRefusalPause+elapsed/4, maxRefusalPause), nil
}

// await is next for a caller that can block, and returns after the pause.
func (f *refusals) await(ctx context.Context) error {
	pause, err := f.next()
	if err != nil {
		return err
	}
	return broker.Sleep(ctx, pause)
}

// active reports whether no push has replaced what a step runs on.
func (r *run) active(s *step) bool {
	state := r.node.Catalog.State()
	for revision := range s.pins.Revisions() {
		if !state.Has(revision) {
			return false
		}
	}
	return true
}

// abandonIfReplaced ends the run so that its request starts over, if a push has replaced the step and starting over is
// possible. It aborts the whole evaluation: a step that merely failed could be left out by a quorum or an optional input.
func (r *run) abandonIfReplaced(s *step) error {
	if r.active(s) || !r.hasNewerPlan() {
		return nil
	}
	r.mu.Lock()
	r.abandoned = r.irrevocable == 0
	abandoned := r.abandoned
	r.mu.Unlock()
	if !abandoned {
		return nil
	}
	err := infer.Errorf(infer.Superseded, "a push has replaced a step of %v; the ensemble that called it runs it again", r.version)
	r.abort(err)
	return err
}

func (r *run) hasNewerPlan() bool {
	switch r.choice {
	case byParent:
		return true
	case bySequence:
		return false
	default:
		latest, err := r.planner.latest(r.seed())
		return err == nil && latest.pins != r.pins
	}
}

// beforeCall notes a call that cannot be taken back, and refuses it if the run is about to start over.
func (r *run) beforeCall(s *step) error {
	if !s.runsOnce() {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.abandoned {
		return infer.Errorf(infer.Cancelled, "the step was withdrawn")
	}
	r.irrevocable++
	return nil
}

// startsOver reports whether this replica gives the request a new run. A nested ensemble leaves that to its parent.
func (r *run) startsOver() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.abandoned && r.choice == byLatestPush
}
