package status

import (
	"slices"
	"sync/atomic"
)

// apart is gauges for work that must not count as a model's load. They are made when they are first needed.
type apart struct{ atomic.Pointer[Gauges] }

func (a *apart) get() *Gauges {
	if a.Load() == nil {
		a.CompareAndSwap(nil, &Gauges{})
	}
	return a.Load()
}

// ForCopies returns the gauges of a caller's requests that serve only a shadow. Of those, a report has only how many there are.
func (g *Gauges) ForCopies() *Gauges { return g.copies.get() }

// Aside returns the gauges of the worker that runs a shadow version. A report has its requests and runs, but not its places or how busy they are.
func (g *Gauges) Aside() *Gauges { return g.aside.get() }

// addApart adds those two to a model's part of a report.
func (g *Gauges) addApart(counts *Counts, tallies []*keyedTally, model string) []*keyedTally {
	merge := func(key Key, tally Tally) {
		i := slices.IndexFunc(tallies, func(t *keyedTally) bool { return t.Key == key })
		if i < 0 {
			i, tallies = len(tallies), append(tallies, &keyedTally{Key: key})
		}
		tallies[i].Add(tally)
	}
	if copies := g.copies.Load(); copies != nil {
		counts.Copies = copies.InFlight.Load()
		own, _ := copies.appendTallies(nil, model)
		for _, t := range own {
			merge(t.Key, Tally{Copies: t.Arrived})
		}
	}
	if aside := g.aside.Load(); aside != nil {
		held := aside.read()
		counts.add(held)
		counts.Lasting += held.Lasting
		own, _ := aside.appendTallies(nil, model)
		for _, t := range own {
			if t.Version != 0 {
				merge(t.Key, t.Tally)
			}
		}
	}
	return tallies
}
