package worker

import (
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

// Each key has a feed of its own, and many keys with one request each would make batches of one. So a batch that
// its feed cannot fill is filled from that feed's peers: those of the same version, lane and priority.

// hasPeers reports whether the feed's batches may be filled from others. A replica that fails takes no more than it has asked for.
func (f *feed) hasPeers(target *Target) bool {
	return len(f.source.listing.Members) > 0 && target.Batch != nil && !target.Version.KeepsState() && !target.breaker.tripped()
}

func (f *feed) isPeer(other *feed) bool {
	return f.number == other.number && f.lane == other.lane && f.priority == other.priority && !other.retired
}

// peersToPoll picks those that may have a backlog, in the order of their turns, and no more than could each add to the batch.
func (f *feed) peersToPoll(rows int, withOwn bool) []*feed {
	peers := slices.DeleteFunc(slices.Clone(f.source.feeds), func(p *feed) bool {
		if p == f {
			return !withOwn || p.open.Load()
		}
		return !f.isPeer(p) || p.open.Load() || p.rowsEach > rows
	})
	slices.SortFunc(peers, f.source.byUrgency)
	return peers[:min(len(peers), rows)]
}

// topUp returns jobs of about so many rows from f's peers, and from f itself if withOwn is set. It polls
// them together, each for its part, and leaves waiting pulls open on those that it has emptied.
// futile means that messages came which brought no job. They may have been handed back, and would only come again.
func (f *feed) topUp(target *Target, forming []*job, rows int, withOwn bool) (jobs []*job, futile bool) {
	for rows > 0 && !futile {
		peers := f.peersToPoll(rows, withOwn)
		if len(peers) == 0 {
			break
		}
		for _, p := range peers {
			if !p.early {
				p.puller.Open(queue.Poll(max(rows/len(peers)/p.rowsEach, 1)))
			}
		}
		for _, p := range peers {
			p.deliveries = p.collect()
		}
		var more []*job
		more, futile = join(target, peers, slices.Concat(forming, jobs), rows)
		jobs, rows = append(jobs, more...), rows-max(countRows(more), len(more))
		for _, p := range peers {
			if p.left == 0 {
				p.await(max(target.Batch.MaxRows/p.rowsEach, 1))
			}
		}
	}
	return jobs, futile
}

// join admits as many of the peers' deliveries as fit in so many further rows, and hands the others back.
// They are admitted together, so that the claims of tasks share a sync.
func join(target *Target, peers []*feed, forming []*job, rows int) (jobs []*job, futile bool) {
	var taken []*queue.Delivery
	from, free := map[*queue.Delivery]*feed{}, rows
	for _, p := range peers {
		n := min(max(free/p.rowsEach, min(free, 1), 0), len(p.deliveries))
		for _, delivery := range p.deliveries[:n] {
			taken, from[delivery] = append(taken, delivery), p
		}
		handBack(p.deliveries[n:])
		p.left, free = followers(p.deliveries)+len(p.deliveries)-n, free-n*p.rowsEach
		p.deliveries = nil
		p.report(p.left, n > 0)
	}
	q := peers[0].source
	jobs = q.slot.worker.admit(peers[0].lane, target, taken, forming, rows)
	for _, j := range jobs { // A task that could not share the run has not had its turn.
		p := from[j.delivery()]
		p.rowsEach = max(countRows([]*job{j}), 1)
		q.served(p)
	}
	return jobs, len(jobs) < len(taken)
}

// delivery is for a job that came from a queue.
func (j *job) delivery() *queue.Delivery {
	if m, isTask := j.origin.(*taskMessage); isTask {
		return m.delivery
	}
	return j.origin.(*liveMessage).delivery
}

// gather is more for a slot that has subqueues. It does not wait while work of another priority does.
func (f *feed) gather(target *Target, forming []*job, rows int, wait time.Duration) ([]*job, bool) {
	q := f.source
	jobs, futile := f.topUp(target, forming, rows, true)
	if len(jobs) > 0 || futile {
		return jobs, !futile
	}
	waits := func(p *feed) bool {
		return p.lane == infer.Live && !p.open.Load() && (p.priority > f.priority || p.priority < f.priority && p.left > 0)
	}
	if slices.ContainsFunc(q.feeds, waits) {
		return nil, false
	}
	select {
	case p := <-q.joining:
		if !f.isPeer(p) {
			p.decline()
			return nil, p.priority <= f.priority
		}
		p.open.Store(false)
		jobs, futile = join(target, []*feed{p}, forming, rows)
		return jobs, !futile
	case <-q.slot.wake:
	case <-time.After(wait):
	}
	return nil, true
}
