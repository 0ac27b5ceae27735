package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// reportLife is how long a silent process still counts as present.
	reportLife = 4 * reportInterval
	// silenceTime without any report means that none get through. It ends before the first of them has reached reportLife.
	silenceTime = 5 * reportInterval / 2
	// RollCallTime is how long a new observer should wait before it trusts that it has heard from everyone.
	RollCallTime = 300 * time.Millisecond
)

// Observer keeps the latest report of every process in the mesh.
type Observer struct {
	conn *broker.Conn
	sub  *nats.Subscription
	// refreshes lets those who ask at the same time share a roll call.
	refreshes singleflight.Group

	decoding sync.Mutex // guards decoder
	decoder  decoder

	mu      sync.Mutex // guards the rest
	reports map[string]heard
	ledger  *ledger
	changed chan struct{}
	// latest is when a report last came, and resumed when one last ended a silence.
	latest, resumed time.Time
}

// Reception says whether a process that has no report is really gone.
type Reception int

// The kinds of reception.
const (
	// Clear means that it is.
	Clear Reception = iota
	// Silent means that no reports come, not even the observer's own process's, so the broker is away or frozen.
	Silent
	// Resuming means that a silence has only just ended, and some processes may not have reconnected yet.
	Resuming
)

// Reception is for an observer whose own process reports.
func (o *Observer) Reception() Reception {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case time.Since(o.latest) > silenceTime:
		return Silent
	case time.Since(o.resumed) < silenceTime:
		return Resuming
	}
	return Clear
}

type heard struct {
	Report
	at time.Time
}

// Observe starts listening, and asks everyone to report at once.
func Observe(conn *broker.Conn) (*Observer, error) {
	o := &Observer{conn: conn, ledger: newLedger(), reports: map[string]heard{}, changed: make(chan struct{}), latest: time.Now()}
	var err error
	o.sub, err = conn.NATS.Subscribe(wire.ReportSubject, func(msg *nats.Msg) { o.receive(msg) })
	if err != nil {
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

// Totals is what all processes that the observer has heard from have counted. No count ever falls.
func (o *Observer) Totals() map[Key]Tally {
	o.mu.Lock()
	defer o.mu.Unlock()
	return sum(o.ledger.earlier, o.ledger.seen)
}

// Seen is the part of Totals that was counted while the observer listened. The tallies must
// not be changed. Where two readings have the same one, nothing was counted between them.
func (o *Observer) Seen() map[Key]*Tally {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.ledger.seen)
}

// Past is the part of a model's Totals that is wanted every second.
type Past struct {
	Tokens Tokens
	Last   time.Time
}

// Pasts has each model's, and costs far less than Totals.
func (o *Observer) Pasts() map[string]Past {
	o.mu.Lock()
	defer o.mu.Unlock()
	pasts := map[string]Past{}
	for _, part := range []map[Key]*Tally{o.ledger.earlier, o.ledger.seen} {
		for key, tally := range part {
			past := pasts[key.Model]
			past.Tokens.add(tally.Tokens, 1)
			if tally.Last.After(past.Last) {
				past.Last = tally.Last
			}
			pasts[key.Model] = past
		}
	}
	return pasts
}

// Refresh returns once every process has reported anew, or has had RollCallTime to do so.
func (o *Observer) Refresh(ctx context.Context) {
	for asked := time.Now(); ; {
		select {
		case result := <-o.refreshes.DoChan("", func() (any, error) { return o.rollCall(), nil }):
			if !result.Val.(time.Time).Before(asked) {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// rollCall returns when it began.
func (o *Observer) rollCall() time.Time {
	began, awaited := time.Now(), map[string]bool{}
	for _, report := range o.Reports() {
		awaited[report.ID] = true
	}
	inbox := o.conn.NATS.NewInbox()
	sub, err := o.conn.NATS.SubscribeSync(inbox)
	if err != nil {
		return began
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only once the connection has closed.
	err = o.conn.NATS.PublishRequest(wire.RollCallSubject, inbox, nil)
	for err == nil && len(awaited) > 0 {
		var msg *nats.Msg
		msg, err = sub.NextMsg(RollCallTime - time.Since(began))
		if err == nil {
			delete(awaited, o.receive(msg))
		}
	}
	return began
}

// receive returns the sender's ID.
func (o *Observer) receive(msg *nats.Msg) string {
	o.decoding.Lock()
	m, ok := o.decoder.decode(msg.Data)
	o.decoding.Unlock()
	if !ok {
		return ""
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.ledger.enter(m) {
		return m.ID
	}
	now := time.Now()
	if now.Sub(o.latest) > silenceTime {
		o.resumed = now
	}
	o.reports[m.ID], o.latest = heard{m.Report, now}, now
	if m.Gone {
		delete(o.reports, m.ID)
	}
	close(o.changed)
	o.changed = make(chan struct{})
	return m.ID
}
