package task

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

func emptyCensus() census {
	return census{known: true, limit: 1000 * mib, models: map[string]usage{}}
}

// fillWithTasks returns how many the model is allowed.
func fillWithTasks(c *census, model string, size int64) (accepted int) {
	for ; c.checkTask(model, size) == nil; accepted++ {
		c.add(model, usage{queued: 1, inputs: size})
	}
	return accepted
}

func TestEachModelGetsTwoThirdsOfWhatIsLeft(t *testing.T) {
	c := emptyCensus()
	require.Equal(t, 600, fillWithTasks(&c, "a", mib))
	require.Equal(t, 200, fillWithTasks(&c, "b", mib))
	require.NoError(t, c.checkTask("c", 90*mib), "a model's only task may take all that is left")
	require.Error(t, c.checkTask("c", 101*mib), "but not the room for pushes")
	require.NoError(t, c.checkGrowth("a", 0))
}

func TestExpectedResultsCountWhenATaskIsAccepted(t *testing.T) {
	for name, known := range map[string]usage{"declared": {declared: 10 * mib}, "seen": {records: 1, kept: 10 * mib}} {
		c := emptyCensus()
		c.add("a", known)
		accepted := fillWithTasks(&c, "a", 100)
		require.InDelta(t, 59, accepted, 1, name)
		require.True(t, c.crowded(), name)
		for range accepted {
			require.NoError(t, c.checkGrowth("a", 10*mib), name)
			c.add("a", usage{queued: -1, records: 1, kept: 10 * mib})
		}
	}
}

func TestUnexpectedResultsLeaveRoomAllTheWay(t *testing.T) {
	c := emptyCensus()
	c.add("a", usage{queued: 100_000, inputs: mib})
	for c.checkGrowth("a", mib) == nil {
		c.add("a", usage{queued: -1, records: 1, kept: mib})
		require.NoError(t, c.checkTask("b", 50*mib))
	}
	require.EqualValues(t, 800*mib, c.used)
}

func TestANewCensusKeepsTheWritesThatAreUnderWay(t *testing.T) {
	l := newLedger(func(context.Context) (census, error) { return emptyCensus(), nil })
	usedAfterCensus := func() (used int64) {
		l.mu.Lock()
		l.expires = time.Time{}
		l.mu.Unlock()
		l.consult(func(c census) { used = c.used })
		return used
	}
	done, err := l.book("a", usage{queued: 1, inputs: 500 * mib}, func(census) error { return nil })
	require.NoError(t, err)
	require.EqualValues(t, 500*mib, usedAfterCensus())
	done()
	require.Zero(t, usedAfterCensus())
}

func TestTheLastTenthOfAShareIsNearlyFull(t *testing.T) {
	c := emptyCensus()
	for !c.nearlyFull("a", mib) {
		c.add("a", usage{queued: 1, inputs: mib})
	}
	require.Equal(t, 60, fillWithTasks(&c, "a", mib), "of 600")
	require.False(t, c.nearlyFull("b", mib))
	require.False(t, census{}.nearlyFull("a", mib))
}
