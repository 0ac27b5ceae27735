package agent

import (
	"context"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/services/agent/internal/plan"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// scale is one round: offer, plan for the models that this agent leads, and do as planned.
func (a *agent) scale(ctx context.Context, reports []status.Report) {
	self := &reports[slices.IndexFunc(reports, func(r status.Report) bool { return r.ID == a.Announcer.ID() })]
	for _, f := range a.fleets {
		f.observe(*self, reports)
	}
	self.Scaling = status.Scaling{Offers: a.offers(), Plan: map[string]map[string]int{}}
	queues := a.readQueues(ctx)
	for name, f := range a.fleets {
		if a.Catalog.Unloaded()[name] {
			f.planner = plan.Planner{}
			if !status.Holds(reports, name) { // Until then, the replicas are finishing what was accepted.
				f.stopAll()
			}
			continue
		}
		// Reports come oldest first.
		leader := slices.IndexFunc(reports, func(r status.Report) bool { return r.Scales(name) })
		if q, known := queues[name]; reports[leader].ID != self.ID {
			f.planner = plan.Planner{}
		} else if known {
			self.Scaling.Plan[name] = f.planner.Plan(a.state(ctx, f, q, reports), time.Now(), a.config.ScaleDownAfter)
		}
		if planned, ok := reports[leader].Scaling.Plan[name][self.ID]; ok {
			f.resize(planned)
		}
	}
	a.Announcer.SetScaling(status.Scaling{Offers: a.offers(), Plan: self.Scaling.Plan})
}

func (a *agent) offers() map[string]status.Offer {
	offers := make(map[string]status.Offer, len(a.fleets))
	for name, f := range a.fleets {
		offers[name] = f.offer()
	}
	return offers
}

// readQueues gives nothing if JetStream's state cannot be read. Agents that do not lead read it too, to be ready to.
func (a *agent) readQueues(ctx context.Context) map[string]status.Queues {
	if len(a.fleets) == 0 {
		return nil
	}
	a.mesh.Sample(ctx)
	all, current := a.mesh.Queues()
	if !current {
		return nil
	}
	queues := make(map[string]status.Queues, len(all))
	for _, q := range all {
		queues[q.Model] = q
	}
	return queues
}

func (a *agent) state(ctx context.Context, f *fleet, q status.Queues, reports []status.Report) plan.State {
	latest := f.model.Latest()
	state := plan.State{Scale: f.model.Scale, Desired: a.desired(ctx, f.model, q, reports)}
	for _, r := range reports {
		if r.Scales(q.Model) {
			host := plan.Host{ID: r.ID, Offer: r.Scaling.Offers[q.Model]}
			for _, offer := range r.Scaling.Offers {
				host.Total += offer.Replicas
			}
			state.Hosts = append(state.Hosts, host)
		}
		managed := slices.ContainsFunc(reports, func(agent status.Report) bool { return agent.Service == status.Agent && r.StartedBy(agent) })
		switch {
		case !r.Hosts(latest) || managed || hasFailed(r, f.model):
		case f.loads.overdue(r.ID, r.Serves(q.Model, 0)):
			state.UnmanagedOverdue++
		default:
			state.Unmanaged++
		}
	}
	return state
}

// desired corrects the monitor's figure by a look at the tasks, where one that is due would change it.
// The broker counts a task that was handed back, or has become due, as it counts a postponed one.
func (a *agent) desired(ctx context.Context, model *spec.Model, q status.Queues, reports []status.Report) int {
	desired := q.DesiredReplicas
	if q.Replicas == 0 && q.InFlight+q.Lanes[infer.Live].Waiting == 0 {
		desired = 0
	}
	ifDue := 1
	if allTiedUp(reports, model.Name) {
		ifDue = min(q.Replicas+1, model.Scale.Max)
	}
	if ifDue > desired && q.Lanes[infer.Tasks].Waiting > 0 && a.hasDueTask(ctx, model) {
		return ifDue
	}
	return desired
}

// allTiedUp reports whether every instance of every replica has a job that lasts.
func allTiedUp(reports []status.Report, model string) bool {
	return !slices.ContainsFunc(reports, func(r status.Report) bool {
		return r.Serves(model, 0) && min(r.Models[model].Lasting, r.Models[model].Running) < int64(max(r.Models[model].Places, 1))
	})
}

func (a *agent) hasDueTask(ctx context.Context, model *spec.Model) bool {
	ctx, cancel := context.WithTimeout(ctx, monitor.Interval)
	defer cancel()
	return slices.ContainsFunc(model.Versions, func(v *spec.Version) bool { return a.claimer.AnyDue(ctx, v) })
}

// hasFailed reports whether a replica serves nothing of the model, and has failed to load some of it.
func hasFailed(r status.Report, model *spec.Model) bool {
	return !r.Serves(model.Name, 0) && slices.ContainsFunc(r.Models[model.Name].Revisions, func(revision status.Revision) bool {
		return revision.State == status.Failed
	})
}
