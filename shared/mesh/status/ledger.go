package status

import (
	"maps"
	"math"
	"time"
)

// accountLife is how long a silent process's last tallies are remembered, so that they do not count again if it returns.
const accountLife = time.Hour

// ledger sums the tallies of all processes into totals that do not fall when one leaves.
type ledger struct {
	opened time.Time
	// earlier is what processes had counted before the ledger opened, and seen what they have since.
	// A tally in them is replaced and never changed, so readers can keep it.
	earlier, seen map[Key]*Tally
	accounts      map[string]account
	trials        trialBook
}

type account struct {
	tallies map[Key]*Tally
	serial  uint64
	heard   time.Time
}

func newLedger() *ledger {
	return &ledger{opened: time.Now(), earlier: map[Key]*Tally{}, seen: map[Key]*Tally{}, accounts: map[string]account{}, trials: trialBook{}}
}

// enter reports false for a message that a later one has overtaken.
func (l *ledger) enter(m message) bool {
	previous, known := l.accounts[m.ID]
	if m.Serial != 0 && m.Serial <= previous.serial {
		return false
	}
	totals := l.seen
	if !known {
		maps.DeleteFunc(l.accounts, func(_ string, a account) bool { return time.Since(a.heard) > accountLife })
		if m.Started.Before(l.opened) {
			totals = l.earlier
		}
	}
	tallies := previous.tallies
	if tallies == nil {
		tallies = map[Key]*Tally{}
	}
	for _, t := range m.Tallies {
		if before := tallies[t.Key]; before != &t.Tally { // The decoder gives the same one for the same text.
			totals[t.Key], tallies[t.Key] = advance(totals[t.Key], before, &t.Tally), &t.Tally
		}
	}
	for _, trial := range m.Trials {
		l.trials.enter(m.ID, trial)
	}
	if m.Gone {
		tallies, m.Serial = nil, math.MaxUint64
	}
	l.accounts[m.ID] = account{tallies: tallies, serial: m.Serial, heard: time.Now()}
	return true
}

// advance returns a new total, with what a process has counted from before until now. The first two may be nil.
func advance(total, before, now *Tally) *Tally {
	next := &Tally{}
	next.Add(*now)
	if before != nil {
		next.add(*before, -1)
	}
	if total != nil {
		next.Add(*total)
	}
	return next
}

func sum(parts ...map[Key]*Tally) map[Key]Tally {
	totals := map[Key]Tally{}
	for _, part := range parts {
		for key, tally := range part {
			total := totals[key]
			total.Add(*tally)
			totals[key] = total
		}
	}
	return totals
}
