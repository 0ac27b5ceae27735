package broker

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// ReportInterval is how often an embedded broker reports on its storage.
const ReportInterval = time.Second

const (
	// reportLife is how long a broker's report stands without another.
	reportLife = 5 * ReportInterval
	// maxReports is far above the size of any cluster.
	maxReports = 256
	// probeLife is how long the limit found by probing is trusted. A reload of the server's configuration can raise it.
	probeLife = time.Minute
	// Probing finds a limit below 2^probeHighBit bytes, to within 2^probeLowBit.
	probeHighBit, probeLowBit = 46, 20
)

// ErrDiskFull is what callers and probes are told while Conn.DiskFull holds.
var ErrDiskFull = errors.New("the broker's disk is full; it recovers by itself once space is freed")

// storageReports has what the brokers last said of their storage. Its zero value is empty.
type storageReports struct {
	mu    sync.Mutex // guards heard
	heard map[string]heardReport

	probing  sync.Mutex // guards the rest, and lets one goroutine at a time probe
	probed   int64
	probedAt time.Time
}

type heardReport struct {
	wire.StorageReport
	at time.Time
}

func (c *Conn) followStorage() error {
	_, err := c.NATS.Subscribe(wire.StorageSubject, func(msg *nats.Msg) {
		var report wire.StorageReport
		if json.Unmarshal(msg.Data, &report) == nil && report.Limit >= 0 {
			c.storage.note(report)
		}
	})
	_ = c.NATS.Publish(wire.StorageCallSubject, nil) // Or the next report comes by itself.
	return err
}

func (r *storageReports) note(report wire.StorageReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heard == nil {
		r.heard = map[string]heardReport{}
	}
	if _, known := r.heard[report.Broker]; known || len(r.heard) < maxReports {
		r.heard[report.Broker] = heardReport{report, time.Now()}
	}
}

// summary gives the lowest limit of the brokers that can write, and how many can and cannot.
func (r *storageReports) summary() (limit int64, writing, full int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.heard, func(_ string, report heardReport) bool { return time.Since(report.at) > reportLife })
	for _, report := range r.heard {
		if report.DiskFull {
			full++
			continue
		}
		if writing == 0 || report.Limit < limit {
			limit = report.Limit
		}
		writing++
	}
	return limit, writing, full
}

// DiskFull reports whether the broker says that its disk is full, or half of a cluster's brokers do. Only jetinfer's own say so.
func (c *Conn) DiskFull() bool {
	_, writing, full := c.storage.summary()
	return full > 0 && full >= writing
}

// StorageLimit is how many bytes one copy of all streams on disk can have together. It is
// not known for a cluster of other NATS servers, unless the account has a limit.
func (c *Conn) StorageLimit(ctx context.Context) (limit int64, known bool, err error) {
	copies, err := Copies(ctx, c.JS)
	if err != nil {
		return 0, false, err
	}
	account, err := ReadAccount(ctx, c.JS, copies)
	if err != nil {
		return 0, false, err
	}
	limit, writing, full := c.storage.summary()
	known = writing+full > 0
	if !known && !c.clustered {
		limit, known = c.probeLimit(ctx, int64(account.ReservedStore))
	}
	if allowed := account.Limits.MaxStore; allowed > 0 && (!known || allowed < limit) {
		return allowed, true, nil
	}
	return limit, known, nil
}

// probeLimit finds the limit of a single server that sends no reports. The server refuses a stream that would reserve more
// than its limit leaves, and checks that before the stream's other settings. So asking for a stream that has an
// invalid setting tells whether the reservation would fit, and never creates anything.
func (c *Conn) probeLimit(ctx context.Context, reserved int64) (limit int64, known bool) {
	r := &c.storage
	r.probing.Lock()
	defer r.probing.Unlock()
	if time.Since(r.probedAt) < min(probeLife, c.Age()) {
		return r.probed, true
	}
	var fits int64
	for bit := probeHighBit - 1; bit >= probeLowBit; bit-- {
		size := fits | 1<<bit
		_, err := c.JS.CreateStream(ctx, jetstream.StreamConfig{Name: "jetinfer-probe", MaxBytes: size, Duplicates: -1})
		switch {
		case hasCode(err, codeInvalidStream):
			fits = size
		case !Full(err):
			return 0, false
		}
	}
	r.probed, r.probedAt = reserved+fits, time.Now()
	return r.probed, true
}
