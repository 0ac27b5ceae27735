package agent

import (
	"context"
	"log/slog"
	"math"
	"os/exec"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/services/agent/internal/children"
	"github.com/jetinfer/jetinfer/services/agent/internal/plan"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// exitGrace is how long after its drain timeout a replica may take to hand back its work and unload.
const exitGrace = 30 * time.Second

// fleet is an agent's replicas of one model, oldest first.
type fleet struct {
	agent    *agent
	log      *slog.Logger
	model    *spec.Model
	replicas []*replica
	planner  plan.Planner
	// tried has the revisions that some replica has loaded, or failed to.
	tried map[string]bool
	loads loadTimer
}

// replica is a child, and what its last report said.
type replica struct {
	*children.Child
	serving, failed, overdue bool
	// loads means that its latest process to report had loaded the model, whatever has become of it since.
	loads bool
	// lasting means that it has work which a drain might cut short.
	lasting bool
}

func (r *replica) starting() bool { return !r.serving && !r.failed && !r.overdue }

func (f *fleet) observe(self status.Report, reports []status.Report) {
	f.loads.tick(time.Now())
	for _, child := range f.replicas {
		var report status.Report
		if i := slices.IndexFunc(reports, func(r status.Report) bool { return r.StartedBy(self) && r.PID == child.PID() }); i >= 0 {
			report = reports[i]
		}
		child.serving = report.Serves(f.model.Name, 0)
		child.loads = child.serving || child.loads && !hasFailed(report, f.model)
		child.failed = !child.serving && (child.Crashing() || hasFailed(report, f.model))
		child.overdue = !child.failed && f.loads.overdue(child, child.serving)
		child.lasting = report.Models[f.model.Name].Lasting > 0
	}
	tried := map[string]bool{}
	for _, v := range f.model.Versions {
		if f.tried[v.Revision] || slices.ContainsFunc(reports, func(r status.Report) bool {
			revision, _ := r.Revision(v)
			return revision.State == status.Serving || revision.State == status.Failed
		}) {
			tried[v.Revision] = true
		}
	}
	f.tried = tried
}

func (f *fleet) offer() status.Offer {
	offer := status.Offer{Replicas: len(f.replicas), Untried: f.agent.config.Embedded && len(f.tried) < len(f.model.Versions)}
	offer.Room, offer.Capable = f.room()
	for _, child := range f.replicas {
		switch {
		case child.failed:
			offer.Failed++
			offer.Restarting = offer.Restarting || child.loads
		case child.overdue:
			offer.Overdue++
		case child.starting():
			offer.Starting++
		}
	}
	return offer
}

// room says how many more replicas fit on the host's GPUs, and whether one ever could.
func (f *fleet) room() (room int, capable bool) {
	need := f.need()
	if need == nil {
		return math.MaxInt32, true
	}
	gpus := f.agent.gpus()
	if gpus.CouldFit(*need) != nil {
		if need.Optional {
			return math.MaxInt32, true
		}
		return 0, false
	}
	room = gpus.Room(*need)
	// A replica that is starting may not have made its reservation yet.
	for _, other := range f.agent.fleets {
		for _, child := range other.replicas {
			if other.need() == nil || !child.starting() {
				continue
			}
			if other != f {
				return 0, true
			}
			room--
		}
	}
	return max(room, 0), true
}

// need is the largest that a version which takes calls by default has, or nil.
func (f *fleet) need() (need *spec.GPU) {
	for _, v := range f.model.Defaults() {
		if v.GPU != nil && (need == nil || v.GPU.Exclusive || !need.Exclusive && v.GPU.Memory > need.Memory) {
			need = v.GPU
		}
	}
	return need
}

// resize checks for room itself, since the plan was made from an earlier offer.
func (f *fleet) resize(planned int) {
	if missing := planned - len(f.replicas); missing > 0 {
		room, _ := f.room()
		if len(f.replicas) == 0 {
			room = max(room, 1)
		}
		for range min(missing, room) {
			f.start()
		}
	}
	for _, dispensable := range []func(*replica) bool{
		func(r *replica) bool { return r.failed },
		func(r *replica) bool { return r.overdue },
		func(r *replica) bool { return !r.lasting },
	} {
		for i := len(f.replicas) - 1; i >= 0 && len(f.replicas) > planned; i-- {
			if dispensable(f.replicas[i]) {
				f.stop(i)
			}
		}
	}
}

func (f *fleet) start() {
	model, config := f.model, f.agent.config
	command := func(ctx context.Context) *exec.Cmd { return config.Replica(ctx, model) }
	f.replicas = append(f.replicas, &replica{Child: children.Start(command, config.DrainTimeout+exitGrace, f.log)})
	f.log.Info("starting a replica", "replicas", len(f.replicas))
}

func (f *fleet) stop(i int) {
	child := f.replicas[i]
	f.replicas = slices.Delete(f.replicas, i, i+1)
	f.log.Info("draining a replica", "pid", child.PID(), "replicas", len(f.replicas))
	child.Stop()
	f.agent.stopping.Go(child.Wait)
}

func (f *fleet) stopAll() {
	for len(f.replicas) > 0 {
		f.stop(len(f.replicas) - 1)
	}
}
