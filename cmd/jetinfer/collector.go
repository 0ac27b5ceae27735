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
	// leanGCPercent is for a large heap that is nearly all tensors.
	leanGCPercent = 5
	// startEnds is how long the first pause between cycles must be to count as the end of the start.
	startEnds = 2 * calmCycle
)

// paceCollector sets the room for garbage, unless GOGC is set. By Go's default that is as large as the live heap.
// A busy process gets more, since its heap is small and it would collect dozens of times a second. One that holds
// large tensors gets less: they have no pointers to follow, so a cycle costs no more for them, and the default
// would double their memory. GOMEMLIMIT still holds.
//
// The broker needs that bound most. The buffers of its files pass through a pool, and so count as live for some
// cycles after their use. If the room were as large as the live heap, both would grow with every model that is pushed.
//
// A start is busy too, and an idle process would keep its garbage for minutes. So that is given back once.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		p := &pacer{room: minRoom, percent: defaultGCPercent, last: time.Now()}
		p.tidy = time.AfterFunc(startEnds, debug.FreeOSMemory)
		p.awaitCycle()
	}
}

type pacer struct {
	room, percent int
	last          time.Time
	// tidy is put off by each cycle until it has run, and is nil from then on.
	tidy *time.Timer
}

func (p *pacer) awaitCycle() { runtime.AddCleanup(new(*int), (*pacer).adjust, p) }

func (p *pacer) adjust() {
	defer p.awaitCycle()
	if p.tidy != nil && p.tidy.Stop() {
		p.tidy.Reset(startEnds)
	} else {
		p.tidy = nil
	}
	scanned := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(scanned)
	now := time.Now()
	p.room, p.last = nextRoom(p.room, now.Sub(p.last)), now
	live, stacks, pointers := int(scanned[0].Value.Uint64()), int(scanned[1].Value.Uint64()), int(scanned[2].Value.Uint64())
	if percent := percentFor(p.room, live+stacks, pointers+stacks); percent != p.percent {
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

// percentFor takes the bytes that are live, and those of them that a cycle must scan. It rounds, since each change stops the world.
func percentFor(room, live, scanned int) int {
	if live <= maxRoom {
		return defaultGCPercent * max(room/max(live, minRoom), 1)
	}
	percent := defaultGCPercent * max(maxRoom, 2*scanned) / live
	return min(max(percent-percent%leanGCPercent, leanGCPercent), defaultGCPercent)
}
