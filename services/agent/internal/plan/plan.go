// Package plan decides how many replicas a model has, and on which hosts. It touches nothing.
package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Host is an agent that offers to run the model.
type Host struct {
	ID string
	status.Offer
	// Total counts its replicas of all models.
	Total int
}

func (h Host) working() int { return h.Replicas - h.Failed - h.Overdue }

// State is a model as the mesh has it now.
type State struct {
	Scale spec.Scale
	// Desired is what its load calls for at this moment.
	Desired int
	// Unmanaged counts the replicas that no agent started, except the UnmanagedOverdue ones.
	Unmanaged, UnmanagedOverdue int
	Hosts                       []Host
}

// Planner follows one model over time. The zero value is ready.
type Planner struct {
	// wishes has the highest recent wishes, oldest and largest first.
	wishes []wish
}

type wish struct {
	replicas int
	at       time.Time
}

// Plan returns the replicas that each host should keep. The count rises at once, and falls
// only to the most that was desired within the last hold.
//
// An overdue replica may be stuck, or honestly slow. It holds up no decision, and work that waits gets another
// replica beside it. It is stopped only once that cannot cost a model its one chance to load.
func (p *Planner) Plan(s State, now time.Time, hold time.Duration) map[string]int {
	current, overdue, starting, untried := s.Unmanaged, s.UnmanagedOverdue, false, false
	for _, host := range s.Hosts {
		current += host.working()
		overdue += host.Overdue
		starting = starting || host.Starting > 0
		untried = untried || host.Untried
	}
	if untried && overdue == 0 {
		s.Desired = max(s.Desired, 1)
	}
	// What a replica that is still loading will do to the backlog remains to be seen.
	if starting || p.wishes == nil && s.Desired < current {
		s.Desired = current
	}
	p.wishes = slices.DeleteFunc(p.wishes, func(w wish) bool { return w.replicas <= s.Desired || now.Sub(w.at) > hold })
	p.wishes = append(p.wishes, wish{s.Desired, now})
	wanted := min(max(p.wishes[0].replicas, s.Scale.Min), s.Scale.Max)
	target := wanted
	if overdue > 0 {
		target = min(wanted, max(current, s.Desired, s.Scale.Min-overdue), max(current, s.Scale.Max-overdue))
	}
	inTheWay := current > 0 && current+overdue >= s.Scale.Max
	planned := make(map[string]int, len(s.Hosts))
	for _, host := range place(slices.Clone(s.Hosts), current, target) {
		planned[host.ID] = host.Replicas
		// A failed replica stays, to show its error and try again, until others do its work.
		if current >= max(target, 1) && !starting {
			planned[host.ID] -= host.Failed
		}
		if (current >= wanted || inTheWay) && !starting && !untried {
			planned[host.ID] -= host.Overdue
		}
	}
	return planned
}

// place changes as little as it can.
func place(hosts []Host, current, target int) []Host {
	for ; current > target; current-- {
		host := best(hosts, func(h Host) bool { return h.working() > 0 }, func(a, b Host) int { return cmp.Or(b.working()-a.working(), b.Total-a.Total) })
		if host == nil {
			break
		}
		host.Replicas--
		host.Total--
	}
	for ; current < target; current++ {
		host := roomiest(hosts, current == 0)
		if host == nil {
			break
		}
		host.Replicas++
		host.Total++
		host.Room--
	}
	return hosts
}

// roomiest picks the host for another replica. The first needs no room: it takes turns on a GPU, or says what it lacks.
func roomiest(hosts []Host, first bool) *Host {
	emptier := func(a, b Host) int { return cmp.Or(a.Replicas-b.Replicas, a.Total-b.Total) }
	host := best(hosts, func(h Host) bool { return h.Failed == 0 && h.Room > 0 }, emptier)
	if host != nil || !first {
		return host
	}
	host = best(hosts, func(h Host) bool { return h.Failed == 0 && h.Capable }, emptier)
	if host != nil {
		return host
	}
	if slices.ContainsFunc(hosts, func(h Host) bool { return h.Failed > 0 }) {
		return nil
	}
	return best(hosts, func(Host) bool { return true }, emptier)
}

func best(hosts []Host, eligible func(Host) bool, compare func(a, b Host) int) (found *Host) {
	for i, host := range hosts {
		if eligible(host) && (found == nil || compare(host, *found) < 0) {
			found = &hosts[i]
		}
	}
	return found
}
