package monitor

import (
	"math"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// Replicas are added to be busy for growShare of their time, and removed only
	// while fewer would be busy for keepShare. The gap keeps the count from flapping.
	growShare = 0.8
	keepShare = 0.65
	// clearWithin is the time in which a backlog should be worked off.
	clearWithin = 10 * time.Second
	// maxGrowth bounds one step, since a service time says little about many more replicas.
	maxGrowth = 4
	// transport is a wait that even an idle replica causes.
	transport = 2 * time.Millisecond
)

// demand weighs the work that a model is given against its replicas.
type demand struct {
	status.Queues
	model *spec.Model
	// counted is all that the model has done lately, and recent the part that replicas are kept for.
	counted, recent recent
	// backlog leaves out postponed tasks, on which no replica could work, and the copies for shadows.
	backlog int64
	// places is how much the serving replicas can work on at once.
	places int
	// lastEnded is when a request last ended, even if that was before the monitor began to watch.
	lastEnded time.Time
}

func newDemand(model *spec.Model, reports []status.Report, depths map[string]queue.Depth, r recent) *demand {
	d := &demand{Queues: status.Summarize(model, reports, depths), model: model, counted: r, recent: r.forScaling(model)}
	d.Load, d.Errors, d.Versions = r.load(), r.Failures(), r.versionLoads(model)
	d.backlog = max(d.Lanes[infer.Live].Waiting-d.Copies, 0) + d.Pending +
		depths[wire.StreamName(infer.Tasks, model.Name)].Undelivered + depths[wire.IntakeName(model.Name)].Undelivered
	for _, report := range reports {
		if report.Serves(model.Name, 0) {
			d.places += max(report.Models[model.Name].Places, 1)
		}
	}
	return d
}

// serviceTime is how long one request takes a place for. If none has ended lately, it is a lower bound.
func (d *demand) serviceTime() float64 {
	return ratio(d.recent.BusyTime, float64(max(d.recent.Handled, d.Running, 1)))
}

// replicasFor is how many replicas would clear the backlog, and be busy with arrivals for the given share of their time.
func (d *demand) replicasFor(share float64) int {
	// Requests that are running now may have arrived before the window.
	steady := max(d.recent.perSecond(d.recent.Arrived)*d.serviceTime(), ratio(d.recent.BusyTime, d.recent.seconds))
	extra := float64(d.backlog) * min(d.serviceTime()/clearWithin.Seconds(), 1)
	return int(math.Ceil((steady/share + extra) * float64(d.Replicas) / float64(d.places)))
}

// saturated reports whether requests wait for want of a replica. Being busy is not enough:
// one caller keeps a replica busy, and a model that batches is busy long before it is full.
func (d *demand) saturated() bool {
	if d.Replicas == 0 {
		return d.backlog > 0
	}
	if d.shutOut() {
		return true
	}
	// Without batching, one request that always waits does so until the next of the places comes free.
	wait := 0.75 * d.recent.Compute.Mean()
	expected := transport.Seconds() + wait/float64(d.places)
	if batch := d.model.Latest().Batch; batch != nil {
		expected = transport.Seconds() + wait + batch.MaxWait.Seconds()
	}
	waits := d.recent.QueueWait.Mean() > expected || float64(d.backlog) > d.recent.perSecond(d.recent.Handled)
	if d.recent.Handled <= int64(d.places) { // So few waits say little: a long task may have waited for a replica to start.
		waits = d.backlog > 0
	}
	// An ensemble is also full when its requests' bytes are at their bound, which its places do not show.
	return waits && (d.recent.busy() >= keepShare || d.backlog > max(d.recent.Handled, int64(d.places)))
}

// shutOut reports whether live callers have found every instance held by a task. Those who gave up are in no backlog.
func (d *demand) shutOut() bool {
	return d.Obstacle == status.HeldByTasks && d.InFlight+d.recent.Live[infer.DeadlineExceeded]+d.recent.Live[infer.Cancelled] > 0
}

func (d *demand) idle() bool {
	return d.backlog == 0 && d.Running == 0 && d.InFlight == 0 && d.recent.Arrived == 0 && d.recent.Handled == 0
}

func (d *demand) desiredReplicas(all map[string]*demand) int {
	desired := d.unbounded(all)
	if scale := d.model.Scale; d.model.Scaled() {
		return min(max(desired, scale.Min), scale.Max)
	}
	if d.Lanes[infer.Tasks].Waiting > 0 {
		return max(desired, 1) // Only an agent can tell when a postponed task is due.
	}
	return desired
}

func (d *demand) unbounded(all map[string]*demand) int {
	switch {
	case d.idle():
		return 0
	case d.Replicas == 0:
		return 1
	}
	needed := d.replicasFor(growShare)
	if d.shutOut() {
		return min(max(needed, d.Replicas+1), maxGrowth*d.Replicas)
	}
	// An ensemble fills up when a step does, and more of it would only move the queue.
	if limit := d.bottleneck(all); needed > d.Replicas && d.saturated() && (limit == nil || limit.Model == d.Model) {
		return min(needed, maxGrowth*d.Replicas)
	}
	return max(min(d.replicasFor(keepShare), d.Replicas), 1)
}

// inUse lists the versions that take calls by default, and those that callers have named lately.
func (d *demand) inUse() []*spec.Version {
	return slices.DeleteFunc(slices.Clone(d.model.Versions), func(v *spec.Version) bool {
		return !slices.Contains(d.model.Defaults(), v) && d.counted.versions[v.Number].Arrived == 0
	})
}

// bottleneck is nil except for an ensemble with work.
func (d *demand) bottleneck(all map[string]*demand) *status.Bottleneck {
	return d.bottleneckOf(all, d.inUse()...)
}

func (d *demand) bottleneckOf(all map[string]*demand, versions ...*spec.Version) *status.Bottleneck {
	if d.Service != spec.ServiceEnsemble || d.idle() {
		return nil
	}
	var worst *status.Bottleneck
	var worstPressure float64
	weigh := func(v *spec.Version, name string, step *demand) {
		found, pressure := &status.Bottleneck{Version: v.Number, Step: name, Model: step.Model, Saturated: step.saturated()}, step.pressure()
		if step.Service == spec.ServiceEnsemble && step.Replicas > 0 {
			return // Its own steps speak for it.
		}
		if worst == nil || found.Saturated && !worst.Saturated || found.Saturated == worst.Saturated && pressure > worstPressure {
			worst, worstPressure = found, pressure
		}
	}
	visited := map[string]bool{d.Model: true}
	for _, v := range versions {
		eachStep(v, all, "", visited, func(name string, step *demand) { weigh(v, name, step) })
	}
	if (worst == nil || !worst.Saturated) && d.saturated() {
		return &status.Bottleneck{Model: d.Model, Saturated: true}
	}
	return worst
}

// pressure orders steps: the share of their time that they work, plus the seconds that their backlog would take.
func (d *demand) pressure() float64 {
	if d.Replicas == 0 {
		if d.backlog > 0 {
			return math.Inf(1)
		}
		return 0
	}
	return d.recent.busy() + float64(d.backlog)*d.serviceTime()/float64(d.places)
}

// eachStep visits every model that a version of an ensemble calls once, those of nested ensembles too.
func eachStep(v *spec.Version, all map[string]*demand, prefix string, visited map[string]bool, visit func(name string, step *demand)) {
	for _, step := range v.ModelSteps() {
		called := all[step.Model]
		if called == nil || visited[step.Model] {
			continue
		}
		visited[step.Model] = true
		visit(prefix+step.Name, called)
		if members, err := called.model.Addressed(step.Version); err == nil {
			for _, member := range members {
				eachStep(member, all, prefix+step.Name+"/", visited, visit)
			}
		}
	}
}
