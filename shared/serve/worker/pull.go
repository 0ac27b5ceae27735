package worker

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

// liveStreak is how many arrivals in a row may be live before tasks are asked for first.
const liveStreak = 8

// queueSource gets a slot's work from JetStream, through one feed for each version and lane.
//
// While the slot is free, every feed keeps a waiting pull open, and the first to deliver wins. A pull cannot be
// cancelled, so the others stay open for up to a second, and what they bring to the busy slot is handed back.
//
// That race would be a poor way to choose among backlogs. But a pull that is still open shows that its queue is
// empty, so only the feeds without one can have a backlog. Those are polled one after another, the most urgent
// first, until one delivers. The last needs no poll, since a waiting pull also returns at once with what is ready.
//
// With a backlog, a quick model would spend much of its time waiting for polls. Its next poll is therefore sent before the run.
type queueSource struct {
	slot  *slot
	feeds []*feed
	// admitted counts the arrivals so far, and liveInARow the live ones since the last of tasks.
	admitted, liveInARow int
}

// feed pulls from one version's consumer in one lane. It is itself the arrival that it offers.
type feed struct {
	source *queueSource
	lane   infer.Lane
	number int
	puller *queue.Puller
	// rowsEach is the mean size of the latest messages. It keeps a pull to about one batch.
	rowsEach int
	// left is how many messages the latest that were admitted left in the queue.
	left int
	// lastAdmitted orders the feeds of a lane, so that versions alternate.
	lastAdmitted int

	// open is set while a waiting pull is out, and until what it brought has been admitted or declined.
	// During that time, deliveries belongs to the puller's goroutine, and passes to the slot with the offer.
	open       atomic.Bool
	deliveries []*queue.Delivery
	// fetched takes the result of a pull that the slot's goroutine waits for.
	fetched chan []*queue.Delivery
	// early is set from when a poll is sent ahead of a run until the slot has its result.
	// unclaimed hands that back if the slot does not come for it in time.
	early     bool
	unclaimed *time.Timer
}

func (q *queueSource) closed() bool { return len(q.feeds) == 0 }

func (q *queueSource) ask(targets []*Target, mayWait bool) (retry time.Duration) {
	return q.pull(targets, mayWait, true)
}

// askAheadOfLive is ask for a slot that has live work from elsewhere. It gets only what may go before that.
func (q *queueSource) askAheadOfLive(targets []*Target) (retry time.Duration) {
	return q.pull(targets, false, q.liveInARow >= liveStreak)
}

func (q *queueSource) pull(targets []*Target, mayWait, tasks bool) (retry time.Duration) {
	q.matchFeeds(targets)
	slices.SortFunc(q.feeds, q.byUrgency)
	// Each feed is pulled from only when the next has been found, since the last is treated differently.
	var last *feed
	var size int
	for _, f := range q.feeds {
		target := f.target(targets)
		if target == nil || f.open.Load() || f.lane == infer.Tasks && !tasks {
			continue
		}
		rows, rest := q.slot.demand(target, f.lane)
		if rest > 0 && (retry == 0 || rest < retry) {
			retry = rest
		}
		if rows == 0 {
			continue
		}
		if last != nil {
			last.poll(size)
			if q.slot.busy.Load() {
				return 0
			}
		}
		last, size = f, max(rows/f.rowsEach, 1)
	}
	switch {
	case last == nil:
	case mayWait && !last.early && !last.target(targets).isBehind(last.lane):
		last.await(size)
	default:
		last.poll(size)
	}
	return retry
}

// onlyHas reports whether all of the slot's queues and lines are known to be empty, but for one of either.
func (q *queueSource) onlyHas(own *feed, ownLine *line) bool {
	if slices.ContainsFunc(q.feeds, func(f *feed) bool { return f != own && !f.open.Load() }) {
		return false
	}
	return !slices.ContainsFunc(q.slot.worker.served(), func(t *Target) bool {
		l := t.line.Load()
		return l != nil && l != ownLine && l.length.Load() > 0
	})
}

// matchFeeds adds feeds for new versions, and drops those of old ones once their pulls have ended.
func (q *queueSource) matchFeeds(targets []*Target) {
	q.feeds = slices.DeleteFunc(q.feeds, func(f *feed) bool {
		if f.target(targets) != nil || f.open.Load() {
			return false
		}
		if f.early {
			handBack(f.collect())
		}
		f.puller.Close()
		return true
	})
	for _, target := range targets {
		for _, lane := range queue.Lanes() {
			// A version that was away for a moment, as from its GPU, may have lost one feed and kept the other.
			exists := slices.ContainsFunc(q.feeds, func(f *feed) bool { return f.number == target.Version.Number && f.lane == lane })
			if !exists && q.slot.index < len(target.Handlers) {
				q.addFeed(target, lane)
			}
		}
	}
}

func (q *queueSource) addFeed(target *Target, lane infer.Lane) {
	w := q.slot.worker
	f := &feed{source: q, lane: lane, number: target.Version.Number, rowsEach: 1, fetched: make(chan []*queue.Delivery, 1)}
	puller, err := queue.NewPuller(w.Conn, queue.LaneSource(lane, target.Version), f.pullEnded, w.RestoreQueues)
	if err != nil {
		w.Log.Error("cannot take work", "error", err) // Only a closed connection refuses a subscription.
		return
	}
	f.puller, f.unclaimed = puller, time.AfterFunc(time.Hour, f.handBackEarly)
	f.unclaimed.Stop()
	q.feeds = append(q.feeds, f)
}

// countAdmitted lets suspects, which run one by one, alternate with live work.
// With a whole streak after each, a lost batch would take many times as long.
func (q *queueSource) countAdmitted(f *feed, suspect bool) {
	q.admitted++
	f.lastAdmitted = q.admitted
	switch {
	case f.lane == infer.Live:
		q.liveInARow++
	case suspect:
		q.liveInARow = liveStreak - 1
	default:
		q.liveInARow = 0
	}
}

func (q *queueSource) byUrgency(a, b *feed) int {
	if a.lane == b.lane {
		return a.lastAdmitted - b.lastAdmitted
	}
	if tasksFirst := q.liveInARow >= liveStreak; (a.lane == infer.Tasks) == tasksFirst {
		return -1
	}
	return 1
}

func (f *feed) target(targets []*Target) *Target {
	for _, target := range targets {
		if target.Version.Number == f.number && f.source.slot.index < len(target.Handlers) {
			return target
		}
	}
	return nil
}

// await opens a waiting pull, whose result is offered to the slot.
func (f *feed) await(size int) {
	f.open.Store(true)
	f.puller.Open(queue.Await(size))
}

// poll offers what is ready now. If the slot is still without work after that, it leaves a waiting pull open.
func (f *feed) poll(size int) {
	if deliveries := f.fetch(queue.Poll(size)); len(deliveries) > 0 {
		f.open.Store(true)
		f.pullEnded(deliveries)
		return
	}
	f.report(0, false)
	if !f.source.slot.busy.Load() {
		f.await(size)
	}
}

// report tells the direct lane how many requests a pull has left in the live queue, and whether the slot took any.
func (f *feed) report(left int, took bool) {
	if target := f.target(f.source.slot.worker.served()); target != nil && f.lane == infer.Live {
		target.sawQueue(left, took)
	}
}

// pollEarly has the next batch on its way while this one runs, if the run is so short that no other replica misses those requests.
func (f *feed) pollEarly(target *Target, jobs []*job, room int) {
	v := target.Version
	fills := target.maxWait() > 0 && countRows(jobs) < target.Batch.MaxRows
	if fills || target.Admits > 0 || !target.live.quick(0) || v.RunsOnce() || v.CanStream() || v.Ordered || target.breaker.tripped() {
		return
	}
	f.early = true
	f.unclaimed.Reset(maxStay)
	f.puller.Open(queue.Poll(max(room/f.rowsEach, 1)))
}

// handBackEarly leaves an empty result in place of the early poll's.
func (f *feed) handBackEarly() {
	select {
	case deliveries := <-f.fetched:
		handBack(deliveries)
		f.fetched <- nil
	default:
	}
}

// collect waits for the result of the early poll.
func (f *feed) collect() []*queue.Delivery {
	f.early = false
	f.unclaimed.Stop()
	return <-f.fetched
}

// fetch sends a pull and waits for its result, unless an early poll has brought something.
func (f *feed) fetch(pull queue.Pull) []*queue.Delivery {
	if f.early {
		if deliveries := f.collect(); len(deliveries) > 0 {
			return deliveries
		}
	}
	f.puller.Open(pull)
	return <-f.fetched
}

func (f *feed) pullEnded(deliveries []*queue.Delivery) {
	if !f.open.Load() {
		f.fetched <- deliveries
		return
	}
	f.deliveries = deliveries
	accepted := len(deliveries) > 0 && f.source.slot.offer(f)
	if !accepted {
		f.decline()
	}
}

func (f *feed) version() int { return f.number }

func (f *feed) decline() {
	f.report(len(f.deliveries)+followers(f.deliveries), false)
	handBack(f.deliveries)
	f.deliveries = nil
	f.open.Store(false)
	f.source.slot.wake.notify() // The feed needs a new pull.
}

func (f *feed) admit(target *Target) []*job {
	s, deliveries := f.source.slot, f.deliveries
	f.deliveries = nil
	f.open.Store(false)
	room := s.room(target, f.lane)
	taken := min(room, len(deliveries))
	handBack(deliveries[taken:])
	f.left = followers(deliveries)
	f.report(f.left+len(deliveries)-taken, taken > 0)
	jobs := s.worker.admit(f.lane, target, deliveries[:taken], nil, room)
	f.source.countAdmitted(f, target.Batch != nil && len(jobs) == 1 && jobs[0].alone)
	switch {
	case len(jobs) == 0, target.Version.KeepsState():
	case target.Batch != nil && f.lane == infer.Tasks && len(jobs) < taken:
		// The others could not share the run and went back, so pull at most twice as many as ran.
		f.rowsEach = max(countRows(jobs)/len(jobs), target.Batch.MaxRows/(2*len(jobs)), 1)
	case target.Batch != nil:
		f.rowsEach = max(countRows(jobs)/countMessages(jobs), 1)
	case target.Admits > 0:
		f.rowsEach = len(jobs) / countMessages(jobs)
	}
	if f.lane == infer.Live && f.left > 0 && len(jobs) > 0 {
		f.pollEarly(target, jobs, room)
	}
	return jobs
}

// more gives up when messages bring no job, since they may have been handed back and would only come again.
func (f *feed) more(target *Target, forming []*job, rows int, wait time.Duration) ([]*job, bool) {
	deliveries := f.fetch(queue.AwaitFor(max(rows/f.rowsEach, 1), wait))
	jobs := f.source.slot.worker.admit(f.lane, target, deliveries, forming, rows)
	return jobs, len(jobs) > 0 || len(deliveries) == 0
}

// following takes what the early poll has brought, if the queue had a full batch for that.
func (f *feed) following(target *Target, rows int, _ <-chan struct{}) []*job {
	if !f.early || (f.left+1)*f.rowsEach <= rows || !f.source.slot.mayGoOn(target) || !f.source.onlyHas(f, nil) {
		return nil
	}
	f.deliveries = f.collect()
	return f.admit(target)
}

// followers counts the messages that a pull has left in its queue.
func followers(deliveries []*queue.Delivery) int {
	if len(deliveries) == 0 {
		return 0
	}
	return deliveries[len(deliveries)-1].Followers()
}

func handBack(deliveries []*queue.Delivery) {
	for _, delivery := range deliveries {
		delivery.HandBack()
	}
}
