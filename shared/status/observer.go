package status

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/broker"
	"github.com/jetinfer/jetinfer/shared/wire"
)

const (
	// reportLife is how long a silent process still counts as present.
	reportLife = 4 * reportInterval
	// RollCallTime is how long a new observer should wait before it trusts that it has heard from everyone.
	RollCallTime = 300 * time.Millisecond
)

// Observer keeps the latest report of every process in the mesh.
type Observer struct {
	sub *nats.Subscription

	mu      sync.Mutex // guards the rest
	reports map[string]heard
	changed chan struct{}
}

type heard struct {
	Report
	at time.Time
}

// Observe starts listening, and asks everyone to report at once.
func Observe(conn *broker.Conn) (*Observer, error) {
	o := &Observer{reports: map[string]heard{}, changed: make(chan struct{})}
	var err error
	if o.sub, err = conn.NATS.Subscribe(wire.ReportSubject, o.receive); err != nil {
		return nil, fmt.Errorf("subscribing to reports: %w", err)
	}
	_ = conn.NATS.Publish(wire.RollCallSubject, nil) // Without it, reports still come within a second.
	return o, nil
}

// Close stops listening.
func (o *Observer) Close() { _ = o.sub.Unsubscribe() }

// Reports lists the processes that are present, by service and age.
func (o *Observer) Reports() []Report {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.reports, func(_ string, h heard) bool { return time.Since(h.at) > reportLife })
	reports := make([]Report, 0, len(o.reports))
	for _, h := range o.reports {
		reports = append(reports, h.Report)
	}
	slices.SortFunc(reports, func(a, b Report) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), a.Started.Compare(b.Started))
	})
	return reports
}

// Await blocks until the reports satisfy done, or ctx ends.
func (o *Observer) Await(ctx context.Context, done func([]Report) bool) error {
	for {
		o.mu.Lock()
		changed := o.changed
		o.mu.Unlock()
		if done(o.Reports()) {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(reportInterval): // A killed process sends no last report.
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (o *Observer) receive(msg *nats.Msg) {
	var report Report
	if json.Unmarshal(msg.Data, &report) != nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.reports[report.ID] = (heard{report, time.Now()}); report.Gone {
		delete(o.reports, report.ID)
	}
	close(o.changed)
	o.changed = make(chan struct{})
}
