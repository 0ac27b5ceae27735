package call

import (
	"context"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

const (
	// obstaclePoll is how often a caller looks for models that cannot load.
	obstaclePoll = 200 * time.Millisecond
	// slowCall is the wait at which a caller begins to listen to the mesh's reports.
	// Most replicas never have to, which spares each of them the reports of all the others.
	slowCall = 500 * time.Millisecond
	// reconnectGrace is how long after a reconnection the reports of healthy replicas may still be missing.
	reconnectGrace = 3 * time.Second
)

// meshView is what a caller knows of the replicas.
type meshView struct {
	observer *status.Observer
	failing  map[string]bool
}

// WatchReplicas has the caller listen to the mesh's reports from now on, and not only after its first slow call.
func (c *Caller) WatchReplicas() { c.eager.Store(true) }

// watchObstacles fails the calls that wait for a model which no replica can load, or will.
func (c *Caller) watchObstacles(ctx context.Context) {
	isSlow := func(call *Call) bool { return time.Since(call.request.Began) > slowCall }
	for !c.eager.Load() && !slices.ContainsFunc(c.open(), isSlow) {
		if broker.Sleep(ctx, obstaclePoll) != nil {
			return
		}
	}
	observer, err := c.Observer()
	if err != nil {
		return // Only a closed connection refuses a subscription.
	}
	for pause := status.RollCallTime; broker.Sleep(ctx, pause) == nil; pause = obstaclePoll {
		view := &meshView{observer: observer, failing: status.Failing(observer.Reports())}
		c.view.Store(view)
		c.failStranded(observer)
		if len(view.failing) == 0 {
			continue
		}
		verdicts := map[*spec.Version]error{}
		for _, call := range c.open() {
			v := call.request.Version
			if _, judged := verdicts[v]; !judged {
				verdicts[v] = c.checkLoads(v)
			}
			if err := verdicts[v]; err != nil {
				call.Cancel(err)
			}
		}
	}
}

func (c *Caller) checkUnloaded(v *spec.Version) error {
	if c.Unloaded == nil || !c.Unloaded()[v.Model] {
		return nil
	}
	return infer.Errorf(infer.Unavailable, "%s", status.Unloaded.Explain(v))
}

// failStranded ends the calls that were accepted before their model was unloaded, and that no replica is left to answer.
func (c *Caller) failStranded(observer *status.Observer) {
	if c.Unloaded == nil || len(c.Unloaded()) == 0 || !c.hearsEveryone() {
		return
	}
	reports := observer.Reports()
	for _, call := range c.open() {
		v := call.request.Version
		// An ensemble's run outlives its revision, and ends by itself.
		if err := c.checkUnloaded(v); err != nil && v.Ensemble == nil && !status.Holds(reports, v.Model) {
			call.Cancel(err)
		}
	}
}

// checkLoads refuses a version that every replica has failed to load. It reads the
// reports anew, so that the first call after a push that mends the model is not refused.
func (c *Caller) checkLoads(v *spec.Version) error {
	view := c.view.Load()
	if view == nil || !view.failing[v.Model] || !c.hearsEveryone() || status.FindObstacle(view.observer.Reports(), v) != status.LoadFailed {
		return nil
	}
	return infer.Errorf(infer.Unavailable, "%s", status.LoadFailed.Explain(v))
}

func (c *Caller) hearsEveryone() bool {
	return !c.Conn.Cut() && (c.Conn.Epoch() == 0 || c.Conn.Age() > reconnectGrace)
}

// whyLate says, as far as is known, why the call has no answer yet.
func (c *Call) whyLate() string {
	var arrived bool
	var obstacle error
	c.mu.Lock()
	if c.delivery != nil {
		arrived, obstacle = c.delivery.Status()
	}
	c.mu.Unlock()
	if !arrived && obstacle != nil {
		return "the request could not be queued" + infer.Details(obstacle)
	}
	if view := c.caller.view.Load(); arrived && view != nil && c.caller.hearsEveryone() {
		if why := c.caller.ExplainWait(view.observer.Reports(), c.request.Version); why != "" {
			return why
		}
	}
	return "see /api/queues for its replicas and backlog"
}
