package worker

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

// freshlyEmpty is how long the end of a waiting pull is as good as a poll that finds nothing.
const freshlyEmpty = 5 * time.Millisecond

// queueSource gets a slot's work from JetStream, through one feed for each subqueue: the plain one of each version
// and lane, and those of the priorities and keys that the worker's roster lists. urgency.go says which goes first.
//
// While the slot is free, every feed keeps a waiting pull open, and the first to deliver wins. A pull cannot be
// cancelled, so the others stay open for a while, and what they bring to the busy slot is handed back.
//
// That race would be a poor way to choose among backlogs. But a pull that is still open shows that its queue is
// empty, so only the feeds without one can have a backlog. Those are polled one after another, the most urgent
// first, until one delivers. The last needs no poll, since a waiting pull also returns at once with what is ready.
//
// With a backlog, a quick model would spend much of its time waiting for polls. Its next poll is therefore sent before the run.
type queueSource struct {
	slot  *slot
	feeds []*feed
	urgency
	// targets and listing are what the feeds were made for.
	targets []*Target
	listing *queue.Listing
	// joining takes a feed with its deliveries, but only while the slot waits for more to fill a batch.
	joining chan *feed
}

// feedKey says what a feed pulls from.
type feedKey struct {
	lane     infer.Lane
	number   int
	priority infer.Priority
	// member is nil for the plain subqueue.
	member *queue.Member
}

// feed pulls from one subqueue's consumer. It is itself the arrival that it offers.
type feed struct {
	feedKey
	source *queueSource
	puller *queue.Puller
	// retired is set for one that sends no more pulls.
	retired bool
	// inOrder is set for a version that keeps order.
	inOrder bool
	// rowsEach is the mean size of the latest messages. It keeps a pull to about one batch.
	rowsEach int
	// left is how many messages the latest that were admitted left in the queue.
	left int
	// lastAdmitted orders the feeds of a lane, so that keys and versions alternate.
	lastAdmitted int

	// open is set while a waiting pull is out, and until what it brought has been admitted or declined.
	// During that time, deliveries belongs to the puller's goroutine, and passes to the slot with the offer.
	open       atomic.Bool
	deliveries []*queue.Delivery
	// expired is when a waiting pull last ended with nothing. It passes to the slot in the same way.
	expired time.Time
	// fetched takes the result of a pull that the slot's goroutine waits for.
	fetched chan []*queue.Delivery
	// early is set from when a poll is sent ahead of a run until the slot has its result.
	// unclaimed hands that back if the slot does not come for it in time.
	early     bool
	unclaimed *time.Timer
}

func (q *queueSource) closed() bool { return len(q.feeds) == 0 }

func (q *queueSource) ask(targets []*Target, mayWait bool) (retry time.Duration) {
	return q.pull(targets, mayWait, math.MaxInt)
}

// askAheadOfLive is ask for a slot that has live work of some priority from elsewhere. It gets only the tasks that may go before that.
func (q *queueSource) askAheadOfLive(targets []*Target, priority infer.Priority) (retry time.Duration) {
	return q.pull(targets, false, q.place(priority, infer.Live))
}

// pull leaves out the tasks whose place is not before tasksBefore.
func (q *queueSource) pull(targets []*Target, mayWait bool, tasksBefore int) (retry time.Duration) {
	q.matchFeeds(targets)
	slices.SortFunc(q.feeds, q.byUrgency)
	// Each feed is pulled from only when the next has been found, since the last is treated differently.
	var last *feed
	var size int
	for _, f := range q.feeds {
		target := f.target(targets)
		if f.retired || f.open.Load() || f.lane == infer.Tasks && q.place(f.priority, f.lane) >= tasksBefore {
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
			if q.slot.busy.Load() || q.outdated() { // A change of the roster wakes the slot.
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

func (q *queueSource) outdated() bool { return q.listing != q.slot.worker.roster.Listing() }

// onlyHas reports whether all of the slot's queues and lines are known to be empty, but for one of either.
func (q *queueSource) onlyHas(own *feed, ownLine *line) bool {
	if q.outdated() || slices.ContainsFunc(q.feeds, func(f *feed) bool { return f != own && !f.open.Load() }) {
		return false
	}
	return !slices.ContainsFunc(q.slot.worker.served(), func(t *Target) bool {
		l := t.line.Load()
		return l != nil && l != ownLine && l.length.Load() > 0
	})
}

// matchFeeds adds feeds for new versions and subqueues, and drops those of old ones once their pulls have ended.
func (q *queueSource) matchFeeds(targets []*Target) {
	listing := q.slot.worker.roster.Listing()
	if listing != q.listing || !slices.Equal(targets, q.targets) {
		q.listing, q.targets = listing, targets
		q.renewFeeds()
	}
	q.feeds = slices.DeleteFunc(q.feeds, func(f *feed) bool {
		if !f.retired || f.open.Load() {
			return false
		}
		if f.early {
			handBack(f.collect())
		}
		f.puller.Close()
		return true
	})
}

// renewFeeds retires the feeds that the targets and the listing do not call for, and adds those that are missing.
func (q *queueSource) renewFeeds() {
	missing := map[feedKey]*Target{}
	for _, target := range q.targets {
		if q.slot.index >= len(target.Handlers) {
			continue
		}
		number := target.Version.Number
		for _, lane := range queue.Lanes() {
			missing[feedKey{lane: lane, number: number}] = target
		}
		for _, m := range q.listing.Members {
			if m.Version == number {
				missing[feedKey{lane: m.Lane, number: number, priority: m.Priority, member: m}] = target
			}
		}
	}
	for _, f := range q.feeds {
		switch {
		case f.retired:
		case missing[f.feedKey] != nil:
			f.inOrder = keepsOrder(missing[f.feedKey].Version)
			delete(missing, f.feedKey)
		default:
			f.retired = true
			f.puller.Interrupt()
		}
	}
	for key, target := range missing {
		q.addFeed(key, target)
	}
}

func keepsOrder(v *spec.Version) bool { return v.Ordered || v.Sequence != nil }

func (q *queueSource) addFeed(key feedKey, target *Target) {
	w := q.slot.worker
	f := &feed{source: q, feedKey: key, inOrder: keepsOrder(target.Version), rowsEach: 1, fetched: make(chan []*queue.Delivery, 1)}
	source, repair := queue.LaneSource(key.lane, target.Version), w.RestoreQueues
	if m := key.member; m != nil {
		source, repair = m.Source(), func() { w.roster.Doubt(m) }
	}
	puller, err := queue.NewPuller(w.Conn, source, f.pullEnded, repair)
	if err != nil {
		w.Log.Error("cannot take work", "error", err) // Only a closed connection refuses a subscription.
		return
	}
	f.puller, f.unclaimed = puller, time.AfterFunc(time.Hour, f.handBackEarly)
	f.unclaimed.Stop()
	q.feeds = append(q.feeds, f)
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
	f.expired = time.Time{}
	f.open.Store(true)
	if f.inOrder { // A session that comes late in a long pull is handed back, and the next might pass it.
		f.puller.Open(queue.AwaitFor(size, time.Second))
	} else {
		f.puller.Open(queue.Await(size))
	}
}

// poll offers what is ready now. If the slot is still without work after that, it leaves a waiting pull open.
func (f *feed) poll(size int) {
	if time.Since(f.expired) < freshlyEmpty {
		f.await(size)
		return
	}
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
	w := f.source.slot.worker
	target := f.target(w.served())
	if target == nil || f.lane != infer.Live {
		return
	}
	if f.member != nil {
		f.member.Left.Store(int64(left))
	} else {
		target.plainLeft.Store(int64(left))
	}
	target.sawQueue(w.queued(target), took)
}

// queued is how many live requests of a target were last seen waiting, in all of its subqueues.
func (w *Worker) queued(target *Target) int {
	return int(target.plainLeft.Load() + w.roster.Listing().Left(target.Version.Number))
}

// othersWait reports a backlog that a delivery does not tell of, since that knows only its own subqueue.
func (w *Worker) othersWait(target *Target) bool {
	return len(w.roster.Listing().Members) > 0 && w.queued(target) > 0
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

// collect waits for the result of a poll that has been sent.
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
	if len(deliveries) == 0 {
		f.expired = time.Now()
		f.decline()
		return
	}
	if f.source.slot.offer(f) {
		return
	}
	select {
	case f.source.joining <- f:
	default:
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
	q := f.source
	q.served(f)
	q.count(q.feeds, f.priority, f.lane, target.Batch != nil && len(jobs) == 1 && jobs[0].alone)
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
	if f.hasPeers(target) && len(jobs) > 0 && !jobs[0].alone {
		more, _ := f.topUp(target, jobs, room-max(countRows(jobs), len(jobs)), false)
		jobs = append(jobs, more...)
	}
	if f.lane == infer.Live && f.left > 0 && len(jobs) > 0 && !f.retired {
		f.pollEarly(target, jobs, room)
	}
	return jobs
}

// more gives up when messages bring no job, since they may have been handed back and would only come again.
func (f *feed) more(target *Target, forming []*job, rows int, wait time.Duration) ([]*job, bool) {
	if q := f.source; q.outdated() {
		q.matchFeeds(q.targets)
	}
	if f.retired {
		return nil, false
	}
	if len(f.source.listing.Members) > 0 && !target.Version.KeepsState() {
		return f.gather(target, forming, rows, wait)
	}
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
