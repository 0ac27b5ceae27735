package status

import (
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Obstacle is why no instance takes a version's live requests. It is empty if there is none but the queue itself.
type Obstacle string

// The obstacles. Their names are public.
const (
	NoReplica Obstacle = "no_replica"
	// StillLoading includes a replica that an agent is about to start.
	StillLoading Obstacle = "loading"
	// LoadFailed means that every replica has failed, and that no other is on its way.
	LoadFailed Obstacle = "load_failed"
	// HeldByTasks means that every instance runs a task that lasts.
	HeldByTasks Obstacle = "held_by_tasks"
	// Unloaded means that an operator has unloaded the model. The registry says that, so FindObstacle never does.
	Unloaded Obstacle = "unloaded"
)

// FindObstacle judges by all revisions of the version, since any of them may come to take its queue.
func FindObstacle(reports []Report, v *spec.Version) Obstacle {
	var held, draining, coming, failed bool
	for _, report := range reports {
		model := report.Models[v.Model]
		if report.Serves(v.Model, v.Number) {
			if model.LongTasks < int64(max(model.Places, 1)) {
				return ""
			}
			held = true
			continue
		}
		states := map[State]bool{}
		for _, revision := range model.Revisions {
			if revision.Version == v.Number {
				states[revision.State] = true
				coming = coming || revision.AwaitsGPU // It is still in line for one, also if it has found no room.
			}
		}
		switch offer := report.Scaling.Offers[v.Model]; {
		case report.Draining:
			draining = draining || states[Serving]
		case states[Loading] || states[Loaded] || offer.Restarting:
			coming = true
		case states[Failed] || offer.Failed > 0:
			failed = true
		case report.Hosts(v) || offer.Capable:
			coming = true
		}
	}
	switch {
	case held:
		return HeldByTasks
	case coming:
		return StillLoading
	case failed && !draining: // A replica that drains still answers what it has taken.
		return LoadFailed
	default:
		return NoReplica
	}
}

// Explain is fit for any caller. Why a load failed is not: that is a traceback or an installer's output.
func (o Obstacle) Explain(v *spec.Version) string {
	switch o {
	case StillLoading:
		return fmt.Sprintf("%v is still loading", v)
	case LoadFailed:
		return fmt.Sprintf("%v failed to load; `jetinfer status` and the replica's log say why", v)
	case Unloaded:
		return fmt.Sprintf("model %q is unloaded; POST /v2/repository/models/%s/load loads it", v.Model, v.Model)
	case HeldByTasks:
		return fmt.Sprintf("every instance of %v is busy with a long task; more `instances` or replicas leave room for live calls", v)
	default:
		return fmt.Sprintf("%v has no replica that is ready; `%s` starts one", v, StartCommand(v.Service, v.Model))
	}
}

// Failing names the models of which some replica has failed to load something.
func Failing(reports []Report) map[string]bool {
	failing := map[string]bool{}
	for _, report := range reports {
		for name, model := range report.Models {
			for _, revision := range model.Revisions {
				if revision.State == Failed {
					failing[name] = true
				}
			}
		}
		for name, offer := range report.Scaling.Offers {
			if offer.Failed > 0 {
				failing[name] = true
			}
		}
	}
	return failing
}

// Holds reports whether some replica has a model in its memory. One that has dropped it keeps it for the jobs
// that are running, unless it is an ensemble, whose jobs only wait for steps.
func Holds(reports []Report, model string) bool {
	return slices.ContainsFunc(reports, func(report Report) bool {
		held := report.Models[model]
		return len(held.Revisions) > 0 || held.Running > 0 && report.Service != spec.ServiceEnsemble
	})
}
