package call

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// simulation is one instance behind a FIFO queue, on a clock of its own.
type simulation struct {
	run, between, timeout time.Duration
	// patience is when callers leave without having said so, and 0 for never.
	patience time.Duration
	// asleep is how long there is no replica.
	asleep time.Duration
}

// play returns the share of the instance's runs in the second half that somebody got an answer from.
func (s simulation) play(length time.Duration) (useful float64, refused int) {
	all, v, start := newBacklogs(), &spec.Version{Model: "m", Number: 1}, time.Unix(1, 0)
	var waiting []time.Time
	var running, done time.Time
	var followed bool
	ended := func(began, now time.Time) bool {
		switch {
		case s.patience > 0 && now.Sub(began) >= s.patience:
			all.leave(v, infer.Reply{Err: infer.ErrCallerLeft}, began, now)
		case now.Sub(began) >= s.timeout:
			all.leave(v, infer.Reply{Err: &infer.Error{Code: infer.DeadlineExceeded}}, began, now)
		default:
			return false
		}
		return true
	}
	for elapsed := time.Duration(0); elapsed < length; elapsed += time.Millisecond {
		now := start.Add(elapsed)
		if elapsed%s.between == 0 {
			if _, err := all.enter(v, true, s.timeout, now); err != nil {
				refused++
			} else {
				waiting = append(waiting, now)
			}
		}
		for len(waiting) > 0 && ended(waiting[0], now) {
			waiting = waiting[1:]
		}
		if !running.IsZero() && ended(running, now) {
			running = time.Time{}
		}
		if now.Before(done) || elapsed < s.asleep {
			continue
		}
		if !running.IsZero() {
			all.leave(v, infer.Reply{Backlog: followed}, running, now)
			if running = (time.Time{}); elapsed >= length/2 {
				useful += float64(s.run) / float64(length/2)
			}
		}
		if len(waiting) > 0 {
			running, waiting, done, followed = waiting[0], waiting[1:], now.Add(s.run), len(waiting) > 1
		}
	}
	return useful, refused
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
		useful, refused := s.play(5 * time.Minute)
		require.Greater(t, useful, 0.95, name)
		require.Positive(t, refused, name)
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
		_, refused := s.play(time.Minute)
		require.Zero(t, refused, name)
	}
}

func TestRequestsShareOnlyWhileTheModelKeepsUp(t *testing.T) {
	all, start := newBacklogs(), time.Unix(1, 0)
	v := &spec.Version{Model: "m", Number: 1}
	v.Queue.MaxRequests = 2 * sharedPart
	shares := func(now time.Time) bool {
		share, err := all.enter(v, false, time.Minute, now)
		require.NoError(t, err)
		return share
	}
	require.False(t, shares(start), "before any invitation")
	all.leave(v, infer.Reply{Share: true}, start, start)
	require.True(t, shares(start))
	require.True(t, shares(start))
	require.False(t, shares(start), "with too much of the queue's bound out")
	for range 3 {
		all.leave(v, infer.Reply{Share: true}, start, start.Add(keepingUp))
	}
	require.False(t, shares(start.Add(keepingUp)), "after answers that came late")
}
