package worker

import (
	"runtime"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// directSource gets a slot's work from the lines of the direct lane, and from the queues through the source that it wraps.
// While both have live work they alternate, and direct requests count towards the streak after which tasks go first.
type directSource struct {
	slot  *slot
	queue *queueSource
	// line is the one on offer, or else the last that was.
	line *line
	// admitted is the queue's count of arrivals when a line was last served.
	admitted int
	// priority is that of the requests that were served then.
	priority infer.Priority
}

func (d *directSource) closed() bool { return d.queue.closed() }

func (d *directSource) ask(targets []*Target, mayWait bool) (retry time.Duration) {
	// This comes before the look at the lines, so that a request which that misses wakes the slot.
	d.slot.away.Store(false)
	d.slot.looking.Store(true)
	next := d.nextLine(targets)
	if next == nil {
		return d.queue.ask(targets, mayWait)
	}
	// Queued requests are the older ones. They always go first where a run is so long that the line will be declined.
	if d.queue.admitted == d.admitted || next.target.Admits == 0 && !next.target.live.quick(0) {
		retry = d.queue.askAheadOfLive(targets, d.priority)
	}
	d.line = next
	d.slot.offer(d) // If the queue has brought work, the line waits.
	return retry
}

// nextLine tells each line what room the slot has, and returns one that has requests for that. Versions alternate.
func (d *directSource) nextLine(targets []*Target) (next *line) {
	for _, target := range targets {
		l := target.line.Load()
		if l == nil || d.slot.index >= len(l.slots) {
			continue
		}
		room := d.slot.room(target, infer.Live)
		l.seats[d.slot.index].Store(int64(room))
		if room > 0 && l.length.Load() > 0 && (next == nil || l.served.Load() < next.served.Load()) {
			next = l
		}
	}
	return next
}

func (d *directSource) version() int { return d.line.target.Version.Number }

// decline has nothing to give back, since the requests stay in their line until they are admitted.
func (d *directSource) decline() {}

func (d *directSource) admit(target *Target) []*job {
	d.admitted = d.queue.admitted
	d.gather(target)
	messages := d.line.take(d.slot.room(target, infer.Live), false)
	if len(messages) > 0 {
		d.priority = messages[0].turn.Priority
	}
	d.queue.count(d.queue.feeds, d.priority, infer.Live, false)
	return d.jobs(target, messages)
}

// gather lets callers that are ready to run add to the line, while that brings it nearer to a full batch. A slot that has been woken
// runs ahead of them, and would otherwise pay a run's fixed cost for a few rows. No timer is involved, and neither a lone caller
// nor a model whose runs dwarf that cost is held up.
func (d *directSource) gather(target *Target) {
	const maxYields, cheapRun = 4, time.Millisecond
	if !target.live.batches() || !target.countsJobs() && target.live.usualRun() >= cheapRun {
		return
	}
	room := int64(d.slot.room(target, infer.Live))
	for range maxYields {
		before := d.line.rows.Load()
		if before >= room {
			return
		}
		runtime.Gosched()
		if d.line.rows.Load() == before {
			return
		}
	}
}

func (d *directSource) more(target *Target, _ []*job, rows int, wait time.Duration) ([]*job, bool) {
	d.slot.looking.Store(true)
	if d.line.length.Load() == 0 {
		select {
		case <-d.slot.wake:
		case <-time.After(wait):
		}
	}
	messages := d.line.take(rows, true)
	return d.jobs(target, messages), len(messages) > 0 || d.line.length.Load() == 0
}

func (d *directSource) following(target *Target, rows int, ended <-chan struct{}) []*job {
	s := d.slot
	s.wants.Store(int64(rows))
	defer s.wants.Store(0)
	for s.mayGoOn(target) && d.queue.onlyHas(nil, d.line) {
		if d.line.rows.Load() >= int64(rows) {
			return d.admit(target)
		}
		select {
		case <-s.wake:
		case <-ended:
			return nil
		}
	}
	return nil
}

func (d *directSource) jobs(target *Target, messages []*directMessage) []*job {
	jobs, now := make([]*job, 0, len(messages)), time.Now()
	d.line.served.Store(now.UnixNano())
	backlog := d.line.queued.Load() > 0
	for _, p := range messages {
		p.target, p.backlog = target, backlog
		jobs = p.appendJobs(jobs, now)
		if p.withdrawn.Load() { // That came before the job could hear of it.
			d.slot.worker.stopJob(p.key())
		}
	}
	return jobs
}
