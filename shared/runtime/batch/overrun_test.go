package batch_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// These values of a row make a timed model hang, or fail.
const hangs, fails = -1, -2

// timed is a model with the default timeouts, whose runs take as long as the test says.
type timed struct {
	*rig
	lane infer.Lane
	// A run takes fixed, and perRow for each row. It first waits for reload if the run before was interrupted.
	fixed, perRow, reload time.Duration
	interrupted           bool
}

func newTimed(lane infer.Lane, fixed time.Duration) *timed {
	v, m := version(-1), &timed{lane: lane, fixed: fixed}
	v.Timeout, v.Queue.Timeout = time.Minute, time.Minute
	m.rig = newRig(v, &spec.Batch{MaxRows: 128}, m.run)
	return m
}

func (m *timed) run(ctx context.Context, b infer.Batch) ([]tensor.Tensor, error) {
	if m.interrupted {
		loaded := b.AwaitLoad()
		time.Sleep(m.reload)
		loaded()
	}
	values := tensor.Values[float32](b.Inputs[0])
	takes := m.fixed + time.Duration(len(values))*m.perRow
	if slices.Contains(values, fails) {
		return nil, infer.Errorf(infer.ModelFailed, "boom")
	}
	if slices.Contains(values, hangs) {
		takes = b.Timeout
	}
	select {
	case <-ctx.Done():
		m.interrupted = true
		return nil, context.Cause(ctx)
	case <-time.After(takes):
		m.interrupted = false
	}
	if takes >= b.Timeout {
		return nil, infer.Errorf(infer.ModelHung, "hung")
	}
	return echo(ctx, b)
}

// send handles n requests at once, some with other values than their places. It requires
// that the others are echoed, and returns how long the last of those took.
func (m *timed) send(t *testing.T, n int, odd map[int]float32) (calls []*call, took time.Duration) {
	began := time.Now()
	m.batches = nil
	var sound []*call
	for i := range n {
		value, isOdd := odd[i]
		if !isOdd {
			value = float32(i)
		}
		c := column(value)
		c.Lane, c.RunTimeout = m.lane, 6*time.Hour
		if m.lane == infer.Live {
			c.RunTimeout, c.Deadline = time.Minute, began.Add(time.Minute)
		}
		if emit := c.Emit; !isOdd {
			c.Emit = func(reply infer.Reply) { took = time.Since(began); emit(reply) }
			sound = append(sound, c)
		}
		calls = append(calls, c)
	}
	m.handle(t, calls...)
	requireEchoed(t, sound...)
	return calls, took
}

func TestAHungRequestRunsLastAndAlone(t *testing.T) {
	for name, test := range map[string]struct {
		lane          infer.Lane
		fixed, reload time.Duration
		cold          bool
		n             int
		within        time.Duration
	}{
		"live":                  {lane: infer.Live, fixed: 10 * time.Millisecond, n: 25, within: 11 * time.Second},
		"live, slower":          {lane: infer.Live, fixed: 500 * time.Millisecond, n: 25, within: 40 * time.Second},
		"live, seconds a run":   {lane: infer.Live, fixed: 2 * time.Second, n: 25, within: 55 * time.Second},
		"live, slow to restart": {lane: infer.Live, fixed: 10 * time.Millisecond, reload: 20 * time.Second, n: 25, within: 51 * time.Second},
		"tasks":                 {lane: infer.Tasks, fixed: 10 * time.Millisecond, n: 100, within: 32 * time.Second},
		"tasks, in a first run": {lane: infer.Tasks, fixed: 10 * time.Millisecond, cold: true, n: 100, within: 77 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			for place := range test.n {
				synctest.Test(t, func(t *testing.T) {
					m := newTimed(test.lane, test.fixed)
					m.reload = test.reload
					if !test.cold {
						m.send(t, 1, nil)
					}
					calls, took := m.send(t, test.n, map[int]float32{place: hangs})
					require.Less(t, took, test.within, "place %d", place)
					calls[place].failure(t, infer.ModelHung)
					require.Equal(t, []float32{hangs}, m.seen()[len(m.batches)-1])
				})
			}
		})
	}
}

func TestAHangAmongOtherFaults(t *testing.T) {
	for _, odd := range []map[int]float32{{0: hangs, 1: fails}, {0: hangs, 1: hangs}, {0: hangs, 1: hangs, 2: hangs, 3: hangs, 4: hangs}, {0: hangs, 24: hangs}, {3: hangs, 9: hangs, 20: hangs, 21: fails}} {
		synctest.Test(t, func(t *testing.T) {
			m := newTimed(infer.Live, 10*time.Millisecond)
			m.send(t, 1, nil)
			m.send(t, 25, odd)
		})
	}
}

func TestHonestLongRunsAreNotCut(t *testing.T) {
	for name, test := range map[string]struct {
		lane          infer.Lane
		fixed, perRow time.Duration
		before        int
	}{
		"a first run":          {lane: infer.Live, fixed: 55 * time.Second},
		"a first run of tasks": {lane: infer.Tasks, fixed: 55 * time.Second},
		"as long as before":    {lane: infer.Tasks, fixed: time.Hour, before: 1},
		"more rows than ever":  {lane: infer.Live, perRow: 2 * time.Second, before: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newTimed(test.lane, test.fixed)
				m.perRow = test.perRow
				m.send(t, test.before, nil)
				m.send(t, 25, nil)
				require.Len(t, slices.Concat(m.seen()...), 25, "no row ran twice")
			})
		})
	}
}

func TestALoneRunIsNeverCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newTimed(infer.Tasks, time.Millisecond)
		m.send(t, 1, nil)
		m.fixed = 5 * time.Hour
		m.send(t, 1, nil)
		require.Len(t, m.batches, 1)
	})
}

func TestAModelThatSlowsDownIsMergedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newTimed(infer.Live, time.Millisecond)
		m.send(t, 1, nil)
		m.fixed = 8 * time.Second
		m.send(t, 25, nil)
		require.Len(t, m.batches, 5, "all, three that are cut, and all again")
		m.send(t, 25, nil)
		require.Len(t, m.batches, 1)
	})
}

func TestRequestsFarLongerThanEverAreStillAnswered(t *testing.T) {
	for _, n := range []int{2, 3, 25} {
		for _, lane := range []infer.Lane{infer.Live, infer.Tasks} {
			synctest.Test(t, func(t *testing.T) {
				m := newTimed(lane, 50*time.Millisecond)
				m.send(t, 1, nil)
				m.fixed = 35 * time.Second
				m.send(t, n, nil)
			})
		}
	}
}

func TestAdjacentHungTasksCostTheirMatesOneTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newTimed(infer.Tasks, 50*time.Millisecond)
		m.send(t, 1, nil)
		_, took := m.send(t, 100, map[int]float32{0: hangs, 1: hangs, 2: hangs, 3: hangs, 4: hangs, 5: hangs})
		require.Less(t, took, 40*time.Second)
	})
}

func TestOneSlowCallOrALongTaskDoesNotHideAHang(t *testing.T) {
	for lane, slow := range map[infer.Lane]time.Duration{infer.Live: time.Second, infer.Tasks: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			m := newTimed(lane, slow)
			m.send(t, 1, nil)
			m.lane, m.fixed = infer.Live, 50*time.Millisecond
			m.send(t, 1, nil)
			m.send(t, 25, map[int]float32{0: hangs})
		})
	}
}

func TestOneSlowRunIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newTimed(infer.Live, 50*time.Second)
		m.send(t, 1, nil)
		m.fixed = time.Millisecond
		for range 2000 {
			m.send(t, 1, nil)
		}
		m.send(t, 25, map[int]float32{0: hangs})
	})
}
