package status

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	reportInterval = time.Second
	// maxErrorLength keeps the report of many failed models within one message.
	maxErrorLength = 4 << 10
)

// Announcer publishes a report every second, on every change of state and on
// request. It also registers the process with NATS's service discovery.
type Announcer struct {
	// Custom has the metrics that models keep.
	Custom Custom

	conn     *broker.Conn
	service  micro.Service
	rollCall *nats.Subscription
	gauges   sync.Map // model name to *Gauges
	due      chan struct{}
	closing  chan struct{}
	closed   chan struct{}

	mu        sync.Mutex // guards the rest
	serial    uint64
	report    Report
	revisions map[string][]Revision
}

// Announce starts reporting for a service instance that was started for the given models.
func Announce(conn *broker.Conn, service spec.Service, names []string) (*Announcer, error) {
	host, _ := os.Hostname()
	a := &Announcer{
		conn: conn, revisions: map[string][]Revision{},
		due: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{}),
		report: Report{Service: service, Host: host, PID: os.Getpid(), Parent: os.Getppid(), Started: time.Now().UTC(), Names: names},
	}
	var err error
	a.service, err = micro.AddService(conn.NATS, micro.Config{
		Name: "jetinfer-" + string(service), Version: wire.Release,
		Description: strings.TrimSpace(fmt.Sprintf("jetinfer %s %s", service, strings.Join(names, " "))),
		Metadata:    map[string]string{"host": host, "models": strings.Join(names, ",")},
	})
	if err != nil {
		return nil, fmt.Errorf("registering the %s service: %w", service, err)
	}
	a.report.ID = a.service.Info().ID
	a.rollCall, err = conn.NATS.Subscribe(wire.RollCallSubject, a.answerRollCall)
	if err != nil {
		_ = a.service.Stop()
		return nil, fmt.Errorf("subscribing to roll calls: %w", err)
	}
	go a.run()
	return a, nil
}

// ID names this service instance in the mesh.
func (a *Announcer) ID() string { return a.report.ID }

// Report is what the process would report now.
func (a *Announcer) Report() Report { return a.current().Report }

// Gauges returns the gauges of a registered model.
func (a *Announcer) Gauges(model string) *Gauges {
	gauges, ok := a.gauges.Load(model)
	if !ok {
		gauges, _ = a.gauges.LoadOrStore(model, &Gauges{})
	}
	return gauges.(*Gauges)
}

// SetRevisions replaces what is reported about a model's revisions.
func (a *Announcer) SetRevisions(model string, revisions []Revision) {
	for i, revision := range revisions {
		if excess := len(revision.Error) - maxErrorLength; excess > 0 {
			revisions[i].Error = "..." + revision.Error[excess:] // A traceback ends with its cause.
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.revisions[model] = revisions
	if len(revisions) == 0 {
		delete(a.revisions, model)
	}
	a.reportSoon()
}

// SetGPUs replaces what is reported about devices, from the next report on.
func (a *Announcer) SetGPUs(gpus []GPU) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.GPUs = gpus
}

// SetScaling replaces an agent's part of the report.
func (a *Announcer) SetScaling(scaling Scaling) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !reflect.DeepEqual(a.report.Scaling, scaling) {
		a.report.Scaling = scaling
		a.reportSoon()
	}
}

// SetRegistry reports how far the process has followed the registry, and which models in it are left to an agent.
func (a *Announcer) SetRegistry(sequence uint64, skips []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.Registry, a.report.Skips = sequence, skips
	a.reportSoon()
}

// SetDraining reports that the process takes no new work.
func (a *Announcer) SetDraining() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.report.Draining = true
	a.reportSoon()
}

// Close sends a last report.
func (a *Announcer) Close() {
	_ = a.rollCall.Unsubscribe()
	_ = a.service.Stop()
	close(a.closing)
	<-a.closed
}

// answerRollCall reports to everyone, or only to an observer who waits for it.
func (a *Announcer) answerRollCall(msg *nats.Msg) {
	if strings.HasPrefix(msg.Reply, nats.InboxPrefix) {
		a.publish(msg.Reply, a.current())
	} else {
		a.reportSoon()
	}
}

func (a *Announcer) reportSoon() {
	select {
	case a.due <- struct{}{}:
	default:
	}
}

func (a *Announcer) run() {
	defer close(a.closed)
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	for {
		a.publish(wire.ReportSubject, a.current())
		select {
		case <-ticker.C:
		case <-a.due:
		case <-a.closing:
			last := a.current()
			last.Gone = true
			a.publish(wire.ReportSubject, last)
			return
		}
	}
}

func (a *Announcer) current() message {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.serial++
	m := message{Report: a.report, Serial: a.serial}
	m.Models, m.Custom = make(map[string]ModelReport, len(a.revisions)), a.Custom.read()
	for model, revisions := range a.revisions {
		revisions = slices.Clone(revisions)
		for i, revision := range revisions {
			if revision.Runs != nil {
				revisions[i].Failing = revision.Runs.Failing()
			}
		}
		m.Models[model] = ModelReport{Revisions: revisions}
	}
	for key, value := range a.gauges.Range {
		name, gauges := key.(string), value.(*Gauges)
		model := ModelReport{Revisions: m.Models[name].Revisions, Counts: gauges.read(), CallsReport: gauges.Calls.read()}
		m.Tallies, model.Places = gauges.appendTallies(m.Tallies, name)
		m.Tallies, m.Trials = gauges.addApart(&model.Counts, m.Tallies, name), gauges.Trials.appendReport(m.Trials, name)
		if model.Counts != (Counts{}) || model.Places > 0 || len(model.Calls) > 0 {
			m.Models[name] = model
		}
	}
	return m
}

// publish drops a report that cannot be sent; the next one replaces it.
func (a *Announcer) publish(subject string, m message) {
	body, err := json.Marshal(m)
	if err == nil && int64(len(body)) > a.conn.MaxPayload() {
		m.Tallies, m.Trials, m.Custom = nil, nil, nil // With thousands of versions, being seen at all matters more.
		body, err = json.Marshal(m)
	}
	if err == nil {
		_ = a.conn.NATS.Publish(subject, body)
	}
}
