package monitor

import (
	"maps"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Survey is the figures of every model, with all verdicts on them. Views show these, and have no rules of their own. Its JSON form is public.
type Survey struct {
	// Current is false while the broker does not report on its queues.
	Current bool `json:"current"`
	// BrokerSilent means that no reports come through either, so that nothing is known of any model.
	BrokerSilent bool            `json:"broker_silent"`
	Queues       []status.Queues `json:"queues"`
	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	// AllClear is set if there are models and no findings.
	AllClear *AllClear `json:"all_clear,omitempty"`
}

// Survey judges the mesh as of the latest sample.
func (m *Monitor) Survey() Survey { return m.look().survey() }

// scene is all that verdicts follow from.
type scene struct {
	// models are in the order of their names, and demands has an entry for each.
	models       []*spec.Model
	demands      map[string]*demand
	reports      []status.Report
	unloaded     map[string]bool
	failedPushes []registry.FailedPush
	current      bool
	diskFull     bool
	reception    status.Reception
	// judged spares an ensemble that is a step of many from being judged for each.
	judged map[*spec.Version]status.Condition
}

func (s *scene) queues() []status.Queues {
	queues := make([]status.Queues, len(s.models))
	for i, model := range s.models {
		queues[i] = s.demands[model.Name].Queues
	}
	return queues
}

// weigh adds to each model's figures those that depend on other models.
func (s *scene) weigh() {
	for name, d := range s.demands {
		d.DesiredReplicas, d.Bottleneck = d.desiredReplicas(s.demands), d.bottleneck(s.demands)
		if s.unloaded[name] {
			d.Obstacle, d.DesiredReplicas = status.Unloaded, 0
		}
		inUse := d.inUse()
		for i, v := range d.model.Versions {
			if slices.Contains(inUse, v) {
				d.Versions[i].Bottleneck = d.bottleneckOf(s.demands, v)
			}
		}
	}
}

func (s *scene) survey() Survey {
	silent := s.silent()
	s.judged = map[*spec.Version]status.Condition{}
	for _, d := range s.demands {
		if silent {
			d.State = status.ConditionUnknown
			continue
		}
		for i, v := range d.model.Versions {
			d.Versions[i].State = s.hindrance(d, v)
		}
		d.State = s.condition(d)
	}
	if silent {
		return Survey{BrokerSilent: true, Queues: s.queues(), Findings: []Finding{brokerSilent()}}
	}
	survey := Survey{Current: s.current, Queues: s.queues(), Findings: s.findings()}
	if len(survey.Findings) == 0 {
		survey.AllClear = s.allClear()
	}
	return survey
}

// silent also covers the moments after a silence, in which a replica that seems to be missing may not have reconnected yet.
func (s *scene) silent() bool {
	return s.reception == status.Silent || s.reception == status.Resuming && slices.ContainsFunc(s.queues(), func(q status.Queues) bool {
		return q.Replicas == 0
	})
}

// hindrances are the conditions in which a version takes no calls, the worst first. In the first four it will not by itself.
var hindrances = []status.Condition{
	status.ConditionUnloaded, status.ConditionLoadFailed, status.ConditionNoReplica, status.ConditionCannotRun,
	status.ConditionLoading, status.ConditionAwaitsGPU, status.ConditionScaledToZero,
}

func stuck(condition status.Condition) bool { return slices.Contains(hindrances[:4], condition) }

// condition goes by the versions that take calls by default, so a shadow or an old version does not count.
func (s *scene) condition(d *demand) status.Condition {
	for _, condition := range hindrances {
		if slices.ContainsFunc(d.model.Defaults(), func(v *spec.Version) bool { return s.hindrance(d, v) == condition }) {
			return condition
		}
	}
	_, _, streak := s.streak(d.model.Defaults())
	switch limit := d.Bottleneck; {
	case streak.Runs > 0 || slices.ContainsFunc(slices.Collect(maps.Keys(d.Errors)), isFault):
		return status.ConditionFailing
	case limit != nil && limit.Saturated && limit.Model != d.Model:
		return status.ConditionHeldUp
	case d.saturated():
		return status.ConditionSaturated
	case d.Rate > 0 || !d.idle():
		return status.ConditionServing
	case s.awaitsGPU(d.Model):
		return status.ConditionAwaitsGPU
	}
	return status.ConditionIdle
}

// hindrance is empty for a version that takes calls.
func (s *scene) hindrance(d *demand, v *spec.Version) status.Condition {
	if _, known := s.judged[v]; !known {
		s.judged[v] = "" // It ends the search, should two pushes at once have made ensembles call each other.
		s.judged[v] = s.findHindrance(d, v)
	}
	return s.judged[v]
}

func (s *scene) findHindrance(d *demand, v *spec.Version) status.Condition {
	obstacle := status.FindObstacle(s.reports, v)
	switch {
	case s.unloaded[v.Model]:
		return status.ConditionUnloaded
	case obstacle == status.LoadFailed:
		return status.ConditionLoadFailed
	case obstacle == status.NoReplica:
		return status.ConditionNoReplica
	}
	if _, why := s.stuckStep(v); why != "" {
		return status.ConditionCannotRun
	}
	switch {
	case obstacle != status.StillLoading:
		return ""
	case s.awaitsGPU(v.Model):
		return status.ConditionAwaitsGPU
	case d.model.ScalesToZero() && d.backlog == 0 && d.InFlight == 0 && !status.Holds(s.reports, v.Model):
		return status.ConditionScaledToZero // A task that is not due yet is in no backlog.
	}
	return status.ConditionLoading
}

// stuckStep finds the first step of an ensemble that nothing will answer. why is empty if there is none.
func (s *scene) stuckStep(v *spec.Version) (step, why string) {
	for _, step := range v.ModelSteps() {
		called := s.demands[step.Model]
		if called == nil {
			return step.Name, "There is no model " + step.Model + "."
		}
		versions, err := called.model.Addressed(step.Version)
		if err != nil {
			return step.Name, err.Error()
		}
		for _, member := range versions {
			if condition := s.hindrance(called, member); stuck(condition) {
				return step.Name, "It calls " + called.describe(member) + ", which " + predicate(condition) + "."
			}
		}
	}
	return "", ""
}

// streak finds a replica on which one of the versions fails its runs, however long ago it was last called. found is zero if there is none.
func (s *scene) streak(versions []*spec.Version) (v *spec.Version, host string, found status.Streak) {
	for _, v := range versions {
		for _, report := range s.reports {
			if revision, _ := report.Revision(v); revision.Failing.Runs > 0 && !report.Draining {
				return v, report.Host, revision.Failing
			}
		}
	}
	return nil, "", status.Streak{}
}

// awaitsGPU reports whether the model is in line for a device on every replica that holds it.
func (s *scene) awaitsGPU(model string) (waits bool) {
	for _, report := range s.reports {
		revisions := report.Models[model].Revisions
		if len(revisions) > 0 && !slices.ContainsFunc(revisions, func(r status.Revision) bool { return r.AwaitsGPU }) {
			return false
		}
		waits = waits || len(revisions) > 0
	}
	return waits
}

// isFault is false for the codes with which a healthy model answers its callers' mistakes.
func isFault(code infer.Code) bool {
	return code == infer.SequenceLost || !code.BadRequest() && code.Status() >= 500
}
