// Package status lets every process announce what it serves and holds, and lets any process see the whole mesh.
package status

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// The services that report and host no model.
const (
	Gateway spec.Service = "gateway"
	Agent   spec.Service = "agent"
	// Command is a command that calls models. Its requests count, but it is not listed.
	Command spec.Service = "command"
)

// Report is one service instance's account of itself.
type Report struct {
	ID      string       `json:"id"`
	Service spec.Service `json:"service"`
	Host    string       `json:"host"`
	PID     int          `json:"pid"`
	Parent  int          `json:"parent,omitempty"`
	Started time.Time    `json:"started"`
	// Names are the models that a replica was started for. Empty means all of its service.
	Names []string `json:"names,omitempty"`
	// Skips are models that the replica leaves to an agent.
	Skips    []string               `json:"skips,omitempty"`
	Draining bool                   `json:"draining"`
	Models   map[string]ModelReport `json:"models"`
	// GPUs are the devices that the process may use.
	GPUs    []GPU   `json:"gpus,omitempty"`
	Scaling Scaling `json:"scaling,omitzero"`
	// Registry is the sequence number of the latest write to the registry that a replica or a gateway knows of.
	Registry uint64 `json:"registry,omitempty"`
	// Custom has the metrics that its models keep.
	Custom []Series `json:"custom,omitempty"`
	// Gone marks the last report.
	Gone bool `json:"gone,omitempty"`
}

// message is a report as it travels.
type message struct {
	Report
	// Serial orders one process's messages, which come by two ways.
	Serial  uint64        `json:"serial"`
	Tallies []*keyedTally `json:"tallies,omitempty"`
	Trials  []trialReport `json:"trials,omitempty"`
}

type keyedTally struct {
	Key
	Tally
}

// Hosts reports whether the replica would load the version.
func (r Report) Hosts(v *spec.Version) bool {
	return !r.Draining && r.Service == v.Service && !slices.Contains(r.Skips, v.Model) &&
		(len(r.Names) == 0 || slices.Contains(r.Names, v.Model))
}

// Revision returns how far the replica is with a version's exact revision.
func (r Report) Revision(v *spec.Version) (Revision, bool) {
	for _, revision := range r.Models[v.Model].Revisions {
		if revision.Revision == v.Revision {
			return revision, true
		}
	}
	return Revision{}, false
}

// Serves reports whether the replica takes work for a version of a model, or for any if number is 0.
func (r Report) Serves(model string, number int) bool {
	return !r.Draining && slices.ContainsFunc(r.Models[model].Revisions, func(revision Revision) bool {
		return revision.State == Serving && (number == 0 || revision.Version == number)
	})
}

// ModelReport is the part of a report that concerns one model.
type ModelReport struct {
	Revisions []Revision `json:"revisions,omitempty"`
	// Places is what Meter.SetPlaces was given.
	Places int `json:"places,omitempty"`
	Counts
	CallsReport
}

// State is how far a replica is with a revision.
type State string

// The states of a revision.
const (
	Loading State = "loading"
	// Loaded is ready, and waits for a push to make it active.
	Loaded  State = "loaded"
	Serving State = "serving"
	Failed  State = "failed"
)

// Revision is the state of one revision on one replica.
type Revision struct {
	Version  int    `json:"version"`
	Revision string `json:"revision"`
	State    State  `json:"state"`
	Error    string `json:"error,omitempty"`
	// Batches means that the replica merges and splits the revision's requests.
	Batches bool `json:"batches,omitempty"`
	// Device is set for a revision with `gpu`: the UUID of the one that it holds, or "cpu" if it fell back.
	Device string `json:"device,omitempty"`
	// AwaitsGPU means that it has given up its device to another model, and gets a turn when it has work.
	AwaitsGPU bool `json:"awaits_gpu,omitempty"`
	// Failing is set while the revision has loaded and its runs do not succeed. An announcer takes it from Runs for each report.
	Failing Streak     `json:"failing,omitzero"`
	Runs    RunWatcher `json:"-"`
}

// Streak is the runs that have failed since one last succeeded. Callers' mistakes are not among them.
type Streak struct {
	Runs int `json:"runs"`
	// Code is that of the latest.
	Code infer.Code `json:"code"`
}

// RunWatcher knows how a revision's runs end.
type RunWatcher interface {
	// Failing is zero unless no run has ever succeeded, or many have failed in a row.
	Failing() Streak
}

// Gauges count where one process holds one model's requests. Counts explains each.
type Gauges struct {
	Meter
	Lasting, LongTasks                                         atomic.Int64
	Calls                                                      Calls
	Pending, InFlight, BatchWaiting, Running, CallbacksWaiting atomic.Int64
	CallbacksPooled, CallbacksInline, CallbacksOrdered         atomic.Int64
	CacheBytes                                                 atomic.Int64
	Trials                                                     Trials
	copies, aside                                              apart
	unackedLive, unackedTasks                                  atomic.Int64
}

// Unacked counts the messages of a lane that the process has taken and not settled.
func (g *Gauges) Unacked(lane infer.Lane) *atomic.Int64 {
	if lane == infer.Tasks {
		return &g.unackedTasks
	}
	return &g.unackedLive
}

// Counts is a reading of Gauges, or a sum of readings.
type Counts struct {
	// Pending requests are accepted and not yet queued.
	Pending int64 `json:"pending"`
	// InFlight requests are accepted and not yet answered.
	InFlight int64 `json:"in_flight"`
	// BatchWaiting requests are in a replica, and wait for their run.
	BatchWaiting int64 `json:"batch_waiting"`
	// Running requests are with a handler.
	Running int64 `json:"running"`
	// CallbacksWaiting are finished ensemble steps that wait for the callback pool.
	CallbacksWaiting int64 `json:"callbacks_waiting"`
	// Copies are in flight for a shadow's sake, and are not among those that are Pending or InFlight.
	Copies int64 `json:"copies,omitempty"`
	// CacheBytes is what the model's kept answers take.
	CacheBytes int64 `json:"cache_bytes,omitempty"`
	// Lasting is the work that stopping the replica might cut short: open sequences, and jobs that have taken over a second.
	Lasting int64 `json:"lasting,omitempty"`
	// LongTasks counts the instances that have been running the same tasks for over a second.
	LongTasks    int64 `json:"long_tasks,omitempty"`
	UnackedLive  int64 `json:"held_live"`
	UnackedTasks int64 `json:"held_tasks"`
	// These count the callbacks that one process has ever run, by where they ran. They are not summed.
	CallbacksPooled  int64 `json:"callbacks_pooled,omitempty"`
	CallbacksInline  int64 `json:"callbacks_inline,omitempty"`
	CallbacksOrdered int64 `json:"callbacks_ordered,omitempty"`
}

func (g *Gauges) read() Counts {
	return Counts{
		Pending: g.Pending.Load(), InFlight: g.InFlight.Load(), BatchWaiting: g.BatchWaiting.Load(),
		Running: g.Running.Load(), CallbacksWaiting: g.CallbacksWaiting.Load(),
		CacheBytes: g.CacheBytes.Load(), Lasting: g.Lasting.Load(), LongTasks: g.LongTasks.Load(),
		UnackedLive: g.unackedLive.Load(), UnackedTasks: g.unackedTasks.Load(),
		CallbacksPooled: g.CallbacksPooled.Load(), CallbacksInline: g.CallbacksInline.Load(), CallbacksOrdered: g.CallbacksOrdered.Load(),
	}
}

func (c *Counts) add(other Counts) {
	c.Pending += other.Pending
	c.InFlight += other.InFlight
	c.BatchWaiting += other.BatchWaiting
	c.Running += other.Running
	c.Copies += other.Copies
	c.CacheBytes += other.CacheBytes
	c.CallbacksWaiting += other.CallbacksWaiting
	c.UnackedLive += other.UnackedLive
	c.UnackedTasks += other.UnackedTasks
}

func (c Counts) unacked(lane infer.Lane) int64 {
	if lane == infer.Tasks {
		return c.UnackedTasks
	}
	return c.UnackedLive
}
