package agent

import (
	"maps"
	"time"
)

const (
	// firstPatience is how long a replica may load before scaling goes on without it.
	firstPatience = 30 * time.Second
	// patienceFactor times the longest load that has ended is still not overdue.
	patienceFactor = 3
	maxPatience    = time.Hour
)

// loadTimer tells which of a model's replicas have been loading for too long. Nothing says how long a load should
// take, so its patience doubles each time it runs out: a model that is honestly slow soon gets all the time it needs.
type loadTimer struct {
	patience time.Duration
	now      time.Time
	loads    map[any]*load
}

type load struct {
	began, seen time.Time
	overdue     bool
}

// tick begins a round, and forgets the replicas that the last one did not ask about.
func (t *loadTimer) tick(now time.Time) {
	if t.loads == nil {
		t.loads, t.patience = map[any]*load{}, firstPatience
	}
	maps.DeleteFunc(t.loads, func(_ any, l *load) bool { return l.seen != t.now })
	t.now = now
}

// overdue notes how a replica stands in this round. Any comparable value may name it.
func (t *loadTimer) overdue(replica any, serving bool) bool {
	l := t.loads[replica]
	if serving {
		if l != nil {
			t.patience = min(max(t.patience, patienceFactor*t.now.Sub(l.began)), maxPatience)
			delete(t.loads, replica)
		}
		return false
	}
	if l == nil {
		l = &load{began: t.now}
		t.loads[replica] = l
	}
	l.seen = t.now
	if !l.overdue && t.now.Sub(l.began) > t.patience {
		l.overdue, t.patience = true, min(2*t.patience, maxPatience)
	}
	return l.overdue
}
