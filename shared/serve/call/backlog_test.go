package call

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// simulation is one instance behind a FIFO queue, on a clock of its own.
type simulation struct {
	run, between, timeout time.Duration
	// patience is when callers leave without having said so, and 0 for never.
	patience time.Duration
	// asleep is how long there is no replica.
	asleep time.Duration
	// pause is how long the replica stops, as for a reload, at each of pausesAt.
	pause    time.Duration
	pausesAt []time.Duration
	// callers is how many processes take the arrivals, at random. 0 stands for one.
	callers int
}

type arrival struct {
	caller backlogs
	ticket
}

type played struct {
	// useful is the share of the instance's runs in the second half that somebody got an answer from.
	useful float64
	// late counts the requests that were accepted and timed out.
	late, refused int
}

var simulated = &spec.Version{Model: "m", Number: 1}

// ended takes out a request whose caller has left, or whose time is up.
func (s simulation) ended(p *played, a arrival, now time.Time) bool {
	switch {
	case s.patience > 0 && now.Sub(a.began) >= s.patience:
		end(a.caller, a.ticket, infer.ErrCallerLeft, false, now)
	case now.Sub(a.began) >= s.timeout:
		end(a.caller, a.ticket, &infer.Error{Code: infer.DeadlineExceeded}, false, now)
		p.late++
	default:
		return false
	}
	return true
}

func (s simulation) play(length time.Duration) (p played) {
	start, dice := time.Unix(1, 0), rand.New(rand.NewPCG(1, 1))
	callers := make([]backlogs, max(s.callers, 1))
	for i := range callers {
		callers[i] = backlogs{}
	}
	var waiting []arrival
	var running arrival
	var done time.Time
	var followed bool
	for elapsed := time.Duration(0); elapsed < length; elapsed += time.Millisecond {
		now := start.Add(elapsed)
		if elapsed%s.between == 0 {
			caller := callers[dice.IntN(len(callers))]
			if t, err := caller.enter(simulated, infer.Share{}, true, s.timeout, now); err != nil {
				p.refused++
			} else {
				waiting = append(waiting, arrival{caller, t})
			}
		}
		for len(waiting) > 0 && s.ended(&p, waiting[0], now) {
			waiting = waiting[1:]
		}
		if running.caller != nil && s.ended(&p, running, now) {
			running = arrival{}
		}
		paused := slices.ContainsFunc(s.pausesAt, func(at time.Duration) bool { return elapsed >= at && elapsed < at+s.pause })
		if now.Before(done) || elapsed < s.asleep || paused {
			continue
		}
		if running.caller != nil {
			end(running.caller, running.ticket, nil, followed, now)
			if running = (arrival{}); elapsed >= length/2 {
				p.useful += float64(s.run) / float64(length/2)
			}
		}
		if len(waiting) > 0 {
			running, waiting, done, followed = waiting[0], waiting[1:], now.Add(s.run), len(waiting) > 1
		}
	}
	return p
}

func TestProcessesThatShareAQueueAcceptOnlyWhatIsAnswered(t *testing.T) {
	for _, timeout := range []time.Duration{10 * time.Second, time.Minute} {
		for _, callers := range []int{2, 8} {
			s := simulation{run: 20 * time.Millisecond, between: 2 * time.Millisecond, timeout: timeout, callers: callers}
			p, firstHalf := s.play(5*timeout), s.play(5*timeout/2) // The first burst is queued before any pace is known.
			require.Equal(t, firstHalf.late, p.late, "%d callers, %v", callers, timeout)
			require.Greater(t, p.useful, 0.95, "%d callers, %v", callers, timeout)
		}
	}
}

func TestOverloadKeepsTheModelUseful(t *testing.T) {
	const ms = time.Millisecond
	for name, s := range map[string]simulation{
		"the default timeout":     {run: 20 * ms, between: 2 * ms, timeout: time.Minute},
		"a short timeout":         {run: 20 * ms, between: 2 * ms, timeout: time.Second},
		"a slow model":            {run: 5 * time.Second, between: 500 * ms, timeout: time.Minute},
		"slight overload":         {run: 20 * ms, between: 15 * ms, timeout: 5 * time.Second},
		"callers who leave":       {run: 20 * ms, between: 2 * ms, timeout: time.Minute, patience: time.Second},
		"callers who leave early": {run: 20 * ms, between: 2 * ms, timeout: time.Minute, patience: 200 * ms},
		"callers who leave late":  {run: 20 * ms, between: 2 * ms, timeout: time.Minute, patience: 20 * time.Second},
	} {
		p := s.play(5 * time.Minute)
		require.Greater(t, p.useful, 0.95, name)
		require.Positive(t, p.refused, name)
	}
}

func TestNothingIsRefusedThatWouldBeAnswered(t *testing.T) {
	const ms = time.Millisecond
	for name, s := range map[string]simulation{
		"a model that keeps up":     {run: 20 * ms, between: 21 * ms, timeout: 100 * ms},
		"no replica":                {run: 20 * ms, between: 10 * ms, timeout: 10 * time.Second, asleep: time.Hour},
		"a replica that comes late": {run: 2 * ms, between: 10 * ms, timeout: time.Minute, asleep: 40 * time.Second},
		"a backlog within the time": {run: 20 * ms, between: 15 * ms, timeout: time.Minute},
	} {
		require.Zero(t, s.play(time.Minute).refused, name)
	}
}

func TestAPauseIsNotTakenForTheModelsPace(t *testing.T) {
	// The replica comes late, so that it has a backlog when it pauses.
	s := simulation{run: 20 * time.Millisecond, between: 50 * time.Millisecond, timeout: time.Minute, asleep: 5 * time.Second,
		pause: 30 * time.Second, pausesAt: []time.Duration{6 * time.Second}}
	p := s.play(2 * time.Minute)
	require.Zero(t, p.refused)
	require.Zero(t, p.late)
}

func TestPausesThatRecurArePartOfThePace(t *testing.T) {
	s := simulation{run: 20 * time.Millisecond, between: 25 * time.Millisecond, timeout: 30 * time.Second, pause: 5 * time.Second}
	for at := time.Second; at < 5*time.Minute; at += 6 * time.Second {
		s.pausesAt = append(s.pausesAt, at)
	}
	p, firstHalf := s.play(5*time.Minute), s.play(5*time.Minute/2)
	require.Positive(t, p.refused)
	require.Equal(t, firstHalf.late, p.late)
}

func TestAFloodGetsOnlyItselfAndLowerPrioritiesRefused(t *testing.T) {
	t.Parallel()
	all, now, flood := backlogs{}, time.Unix(1, 0), infer.Share{Key: "flood"}
	var first ticket
	for range 600 {
		first, _ = all.enter(simulated, flood, true, time.Second, now)
	}
	for range 100 { // Answers at 50 a second show the pace.
		now = now.Add(20 * time.Millisecond)
		end(all, first, nil, true, now)
	}
	accepted := func(share infer.Share) (count int) {
		for ; ; count++ {
			if _, err := all.enter(simulated, share, true, time.Second, now); err != nil {
				return count
			}
		}
	}
	require.Zero(t, accepted(flood))
	require.InDelta(t, 4, accepted(infer.Share{Priority: infer.Low}), 1)
	require.InDelta(t, 20, accepted(infer.Share{Key: "other"}), 1)
	require.InDelta(t, 40, accepted(infer.Share{Priority: infer.High}), 1)
}

func end(all backlogs, t ticket, failure *infer.Error, backlogged bool, now time.Time) {
	t.learn(failure, backlogged, now)
	all.leave(simulated, t)
}
