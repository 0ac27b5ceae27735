package worker

import (
	"cmp"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// liveStreak is how many arrivals of one priority in a row may be live before its tasks are asked for first.
const liveStreak = 8

// urgency decides which of a slot's feeds is asked first. That is one of the highest priority, within it one for live requests,
// and among those the one that has waited longest, so that keys and versions alternate. Nothing starves, because a
// priority or a lane that has been passed over often enough comes first once. Arrays are indexed by infer.Priority.Rank.
type urgency struct {
	// admitted counts the feeds' arrivals so far.
	admitted int
	// passed counts the more urgent arrivals during which a priority may have had work waiting.
	passed [3]int
	// liveInARow counts a priority's live arrivals since the last of its tasks.
	liveInARow [3]int
}

// count notes an arrival, from a feed or from the direct lane. It lets suspects, which run one by one, alternate
// with live work. With a whole streak after each, a lost batch would take many times as long.
func (u *urgency) count(feeds []*feed, priority infer.Priority, lane infer.Lane, suspect bool) {
	var mayWait [3]bool
	for _, f := range feeds {
		mayWait[f.priority.Rank()] = mayWait[f.priority.Rank()] || !f.open.Load()
	}
	own := priority.Rank()
	u.passed[own] = 0
	for rank := own + 1; rank < len(u.passed); rank++ {
		u.passed[rank]++
		if !mayWait[rank] {
			u.passed[rank] = 0
		}
	}
	switch {
	case lane == infer.Live:
		u.liveInARow[own]++
	case suspect:
		u.liveInARow[own] = liveStreak - 1
	default:
		u.liveInARow[own] = 0
	}
}

// served sends a feed to the back of those that it alternates with.
func (u *urgency) served(f *feed) {
	u.admitted++
	f.lastAdmitted = u.admitted
}

// place orders the priorities and lanes. The least goes first.
func (u *urgency) place(priority infer.Priority, lane infer.Lane) int {
	rank := priority.Rank()
	place := 2 * rank
	if u.passed[rank] >= infer.Precedence {
		place -= 2 * len(u.passed)
	}
	if tasksFirst := u.liveInARow[rank] >= liveStreak; (lane == infer.Tasks) != tasksFirst {
		place++
	}
	return place
}

func (u *urgency) byUrgency(a, b *feed) int {
	return cmp.Or(u.place(a.priority, a.lane)-u.place(b.priority, b.lane), a.lastAdmitted-b.lastAdmitted)
}

// lineTurn is a direct request's place in its line: behind those of a higher priority, and of an earlier round.
type lineTurn struct {
	infer.Share
	round uint64
}

// lineOrder keeps a line in the order in which the subqueues would be served, since a quick model's line holds hundreds of runs.
// A key has one request in each round. What is passed over for too long moves to the queue, like all that overstays in a line.
type lineOrder struct {
	// mixed is set once the line holds more than one share, and until it is empty.
	mixed bool
}

// insert appends, unless the line has had other shares.
func (o *lineOrder) insert(waiting []*directMessage, p *directMessage) []*directMessage {
	p.turn.Share = p.request[0].Share()
	if len(waiting) == 0 {
		o.mixed = false
		return append(waiting, p)
	}
	last := waiting[len(waiting)-1].turn
	o.mixed = o.mixed || last.Share != p.turn.Share
	if !o.mixed {
		p.turn.round = last.round + 1
		return append(waiting, p)
	}
	p.turn.round = nextRound(waiting, p.turn.Share)
	i := len(waiting)
	for i > 0 && p.turn.before(waiting[i-1].turn) {
		i--
	}
	return slices.Insert(waiting, i, p)
}

// nextRound follows that of the share's last request. One that has none joins the round after the one under way,
// so that keys which come back at once cannot keep a flood waiting for ever.
func nextRound(waiting []*directMessage, share infer.Share) (round uint64) {
	for _, other := range slices.Backward(waiting) {
		if other.turn.Priority == share.Priority {
			round = other.turn.round + 1
		}
		if other.turn.Share == share {
			break
		}
	}
	return round
}

func (t lineTurn) before(other lineTurn) bool {
	return t.Priority > other.Priority || t.Priority == other.Priority && t.round < other.round
}
