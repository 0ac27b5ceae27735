package call

import (
	"fmt"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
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

// watchObstacles fails the calls that wait for a model which no replica can load.
func (c *Caller) watchObstacles(observe func() (*status.Observer, error)) {
	isSlow := func(call *Call) bool { return time.Since(call.began) > slowCall }
	for !c.eager.Load() && !slices.ContainsFunc(c.open(), isSlow) {
		if broker.Sleep(c.ctx, obstaclePoll) != nil {
			return
		}
	}
	observer, err := observe()
	if err != nil {
		return // Only a closed connection refuses a subscription.
	}
	for pause := status.RollCallTime; broker.Sleep(c.ctx, pause) == nil; pause = obstaclePoll {
		view := &meshView{observer: observer, failing: status.Failing(observer.Reports())}
		c.view.Store(view)
		if len(view.failing) == 0 {
			continue
		}
		verdicts := map[*spec.Version]error{}
		for _, call := range c.open() {
			if _, judged := verdicts[call.version]; !judged {
				verdicts[call.version] = c.checkLoads(call.version)
			}
			if err := verdicts[call.version]; err != nil {
				call.Cancel(err)
			}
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
	return !c.conn.Cut() && (c.conn.Epoch() == 0 || c.conn.Age() > reconnectGrace)
}

// explainWait says what holds up a version or one of its steps, and is empty if the reports show nothing.
func (c *Caller) explainWait(v *spec.Version) string {
	view := c.view.Load()
	if view == nil || !c.hearsEveryone() {
		return ""
	}
	return explain(view.observer.Reports(), c.catalog.State(), v)
}

func explain(reports []status.Report, state *registry.State, v *spec.Version) string {
	if obstacle := status.FindObstacle(reports, v); obstacle != "" {
		return obstacle.Explain(v)
	}
	if v.Ensemble == nil {
		return ""
	}
	for _, step := range v.Ensemble.Steps {
		model, found := state.Model(step.Model)
		if !found {
			continue
		}
		callee, err := model.Pick(step.Version)
		if err != nil {
			continue
		}
		if why := explain(reports, state, callee); why != "" {
			return fmt.Sprintf("step %q of ensemble %q: %s", step.Name, v.Model, why)
		}
	}
	return ""
}
