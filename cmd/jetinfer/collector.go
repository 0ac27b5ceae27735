package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The room for garbage doubles after a cycle shorter than busyCycle, and halves after one longer than calmCycle.
	busyCycle, calmCycle = 200 * time.Millisecond, time.Second
	// minRoom is Go's smallest heap.
	minRoom, maxRoom = 4 << 20, 64 << 20
	defaultGCPercent = 100
)

// paceCollector gives a busy process more room for garbage, unless GOGC is set. Its live heap is small, so
// by Go's default it would collect dozens of times a second. GOMEMLIMIT still holds.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		(&pacer{room: minRoom, percent: defaultGCPercent, last: time.Now()}).awaitCycle()
	}
}

type pacer struct {
	room, percent int
	last          time.Time
}

func (p *pacer) awaitCycle() { runtime.AddCleanup(new(*int), (*pacer).adjust, p) }

func (p *pacer) adjust() {
	defer p.awaitCycle()
	scanned := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(scanned)
	now := time.Now()
	p.room, p.last = nextRoom(p.room, now.Sub(p.last)), now
	if percent := percentFor(p.room, int(scanned[0].Value.Uint64()+scanned[1].Value.Uint64())); percent != p.percent {
		p.percent = percent
		debug.SetGCPercent(percent)
	}
}

func nextRoom(room int, cycle time.Duration) int {
	if cycle < busyCycle {
		return min(2*room, maxRoom)
	}
	return max(room>>(cycle/calmCycle), minRoom)
}

// percentFor rounds down to a multiple of the default, since each change stops the world.
func percentFor(room, live int) int { return defaultGCPercent * max(room/max(live, minRoom), 1) }
