// Package monitor keeps a picture of the whole mesh: where requests are, how each model
// fares, and what limits it. Readers get it from memory, so they cost the broker nothing.
package monitor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const (
	// Interval is the time between samples.
	Interval = time.Second
	// window is the time over which rates and means are taken.
	window        = 10 * time.Second
	depthsTimeout = 2 * time.Second
)

// Monitor joins the processes' reports with JetStream's state.
type Monitor struct {
	observer *status.Observer
	node     *node.Node
	reader   depthReader

	mu sync.Mutex // guards the rest
	// samples reach back one window, oldest first.
	samples []sample
	// depths is nil if the latest sample could not read them.
	depths map[string]queue.Depth
	// recent works out the window's counts when they are first wanted.
	recent func() map[string]recent
	// ever is each model's past, as of the latest sample.
	ever    map[string]status.Past
	history map[string]*History
	// remembered is the time of the latest point that all models were given.
	remembered float64
	// failedPushes are as of the latest sample that could read them.
	failedPushes []registry.FailedPush
}

// New starts listening to reports. The picture of queues and rates is as new as the last Sample.
func New(n *node.Node) (*Monitor, error) {
	observer, err := n.Observer()
	if err != nil {
		return nil, err
	}
	return &Monitor{observer: observer, node: n, recent: func() map[string]recent { return nil }, history: map[string]*History{}}, nil
}

// Run samples until ctx ends.
func (m *Monitor) Run(ctx context.Context) error {
	for broker.Sleep(ctx, Interval) == nil {
		m.Sample(ctx)
	}
	return nil
}

// Warm takes the two samples that rates need, for a monitor that has not been running.
func (m *Monitor) Warm(ctx context.Context) error {
	for _, pause := range []time.Duration{status.RollCallTime, Interval} {
		if err := broker.Sleep(ctx, pause); err != nil {
			return err
		}
		m.observer.Refresh(ctx)
		m.Sample(ctx)
	}
	return nil
}

// Sample reads JetStream's state and the mesh's counts. It must not be called concurrently.
func (m *Monitor) Sample(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, depthsTimeout)
	defer cancel()
	depths, err := m.reader.read(ctx, m.node.Conn.JS)
	if err != nil {
		m.node.Log.Debug("cannot read the queues", "error", err)
	}
	failedPushes, err := m.node.Catalog.FailedPushes(ctx)
	latest := newSample(m.node.Catalog.Models(), m.observer.Seen(), depths)
	ever := m.observer.Pasts()
	m.mu.Lock()
	if err == nil {
		m.failedPushes = failedPushes
	}
	m.depths, m.samples, m.ever = depths, append(m.samples, latest), ever
	for len(m.samples) > 2 && latest.at.Sub(m.samples[1].at) >= window-Interval/2 {
		m.samples = slices.Delete(m.samples, 0, 1)
	}
	oldest := m.samples[0]
	m.recent = sync.OnceValue(func() map[string]recent { return latest.since(oldest) })
	due := pointTime(latest.at) != m.remembered
	m.mu.Unlock()
	if !due {
		return
	}
	if s := m.look(); !s.silent() {
		m.remember(latest.at, s.queues())
	}
}

// Queues is the figures of a Survey, for those who need no verdicts.
func (m *Monitor) Queues() (queues []status.Queues, current bool) {
	s := m.look()
	return s.queues(), s.current
}

func (m *Monitor) look() *scene {
	m.mu.Lock()
	depths, recent, ever, failedPushes := m.depths, m.recent, m.ever, m.failedPushes
	m.mu.Unlock()
	s := &scene{
		models: m.node.Catalog.Models(), demands: map[string]*demand{}, reports: m.observer.Reports(), reception: m.observer.Reception(),
		unloaded: m.node.Catalog.Unloaded(), failedPushes: failedPushes, current: depths != nil, diskFull: m.node.Conn.DiskFull(),
	}
	for _, model := range s.models {
		d := newDemand(model, s.reports, depths, recent()[model.Name])
		d.Tokens, d.Shadow = d.counted.tokenLoad(ever[model.Name].Tokens), m.shadow(model.Name)
		d.lastEnded = ever[model.Name].Last
		s.demands[model.Name] = d
	}
	s.weigh()
	return s
}

// Reports lists the services' processes that are present.
func (m *Monitor) Reports() []status.Report {
	return slices.DeleteFunc(m.observer.Reports(), func(report status.Report) bool { return report.Service == status.Command })
}

// Totals is what the mesh has counted. No count ever falls.
func (m *Monitor) Totals() map[status.Key]status.Tally { return m.observer.Totals() }

// GPUs lists each device once, however many processes see it, by host.
func (m *Monitor) GPUs() []status.GPU {
	devices := map[string]status.GPU{}
	for _, report := range m.observer.Reports() {
		for _, gpu := range report.GPUs {
			devices[gpu.UUID] = gpu
		}
	}
	gpus := slices.AppendSeq([]status.GPU{}, maps.Values(devices))
	slices.SortFunc(gpus, func(a, b status.GPU) int { return slices.Compare([]string{a.Host, a.UUID}, []string{b.Host, b.UUID}) })
	return gpus
}

// CheckReady says what a version, or a step of it, lacks to answer.
func (m *Monitor) CheckReady(ctx context.Context, v *spec.Version) error {
	return m.checkReady(infer.WithAllowance(ctx, infer.Allowance{}), m.Reports(), v) // A key's limits do not hold for steps.
}

func (m *Monitor) checkReady(ctx context.Context, reports []status.Report, v *spec.Version) error {
	if err := m.checkServed(ctx, reports, v); err != nil {
		return err
	}
	for _, step := range v.ModelSteps() {
		member, err := m.node.Catalog.Resolve(ctx, step.Model, step.Version)
		if err == nil {
			err = m.checkReady(ctx, reports, member)
		}
		if err != nil {
			return infer.Errorf(infer.Unavailable, "step %q of ensemble %q: %v", step.Name, v.Model, err)
		}
	}
	return nil
}

func (m *Monitor) checkServed(ctx context.Context, reports []status.Report, v *spec.Version) error {
	if m.node.Catalog.Unloaded()[v.Model] {
		return infer.Errorf(infer.Unavailable, "%s", status.Unloaded.Explain(v))
	}
	obstacle := status.FindObstacle(reports, v)
	if obstacle == "" || obstacle == status.HeldByTasks {
		return nil
	}
	// A model that has scaled to zero answers too, only later.
	if model, err := m.node.Catalog.Model(ctx, v.Model); err == nil && model.ScalesToZero() && obstacle != status.LoadFailed &&
		slices.ContainsFunc(reports, func(report status.Report) bool { return report.Scales(v.Model) }) {
		return nil
	}
	return infer.Errorf(infer.Unavailable, "%s", obstacle.Explain(v))
}
