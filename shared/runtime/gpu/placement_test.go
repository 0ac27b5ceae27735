package gpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const gib = int64(spec.GiB)

func needing(gibibytes int64) spec.GPU { return spec.GPU{Memory: gibibytes * gib} }

func entryOf(name string, need spec.GPU, ticket int64, phase Phase) entry {
	return entry{Request: Request{Model: name, Queue: name, Need: need}, id: name, PID: int(ticket), Ticket: ticket, Phase: phase}
}

func TestMemoryCountsOnce(t *testing.T) {
	for name, c := range map[string]struct {
		used, before, want int64
		owned              map[int]int64
	}{
		"nothing allocated yet":             {used: 1, before: 1, want: 1},
		"all allocated":                     {used: 5, before: 1, want: 1},
		"more than was reserved":            {used: 7, before: 1, want: 3},
		"the other program has ended":       {used: 0, before: 3, want: 0},
		"by PID, another program has begun": {used: 4, before: 0, owned: map[int]int64{1: gib}, want: 3},
		"by PID, another program has ended": {used: 4, before: 3, owned: map[int]int64{1: 4 * gib}, want: 0},
		"by PID, more than was reserved":    {used: 6, before: 0, owned: map[int]int64{1: 6 * gib}, want: 2},
	} {
		holder := entryOf("a", needing(4), 1, Busy)
		holder.Outside = c.before * gib
		b := board{total: 10 * gib, used: c.used * gib, holders: []entry{holder}}
		require.Equal(t, c.want*gib, b.estimateOutside(c.owned), name)
	}
}

func TestRoom(t *testing.T) {
	whole := spec.GPU{Exclusive: true}
	empty := board{total: 20 * gib, outside: gib}
	require.Equal(t, 4, empty.room(needing(4)))
	require.Equal(t, 1, empty.room(whole))
	require.Equal(t, 0, board{total: 20 * gib, outside: 3 * gib}.room(whole))
	require.Equal(t, 1, board{total: 20 * gib, outside: 3 * gib}.room(spec.GPU{Exclusive: true, Memory: 2 * gib}))

	shared := empty
	shared.holders, shared.line = []entry{entryOf("a", needing(4), 1, Idle)}, []entry{entryOf("b", needing(8), 2, "")}
	require.Equal(t, 1, shared.room(needing(4)))
	require.Equal(t, 0, shared.room(whole))
	require.Equal(t, 0, board{total: 20 * gib, holders: []entry{entryOf("a", whole, 1, Idle)}}.room(needing(1)))
}

func TestWhoIsAskedToLeave(t *testing.T) {
	full := board{uuid: "full", total: 12 * gib, holders: []entry{
		entryOf("old", needing(4), 1, Busy), entryOf("new", needing(4), 2, Busy), entryOf("idle", needing(4), 3, Idle),
	}}
	asks := func(me entry, boards ...board) string { return fmt.Sprint(chooseLine(boards, me, isExtra(boards, me))) }
	require.Equal(t, "full[idle]", asks(entryOf("me", needing(4), 9, ""), full))
	require.Equal(t, "full[old idle]", asks(entryOf("me", needing(8), 9, ""), full))
	require.Equal(t, "full[new old idle]", asks(entryOf("me", spec.GPU{Exclusive: true}, 9, ""), full))
	require.Equal(t, "[]", asks(entryOf("idle", needing(4), 9, ""), full), "not a replica of the same queue")
	require.Equal(t, "full[idle]", asks(entryOf("old", needing(4), 9, ""), full))
	require.Equal(t, "[]", asks(entryOf("old", needing(8), 9, ""), full), "a further replica displaces no model that works")

	resting := board{uuid: "resting", total: 8 * gib, holders: []entry{entryOf("asleep", needing(8), 4, Idle)}}
	require.Equal(t, "resting[asleep]", asks(entryOf("me", needing(8), 9, ""), full, resting))
	resting.line = []entry{entryOf("earlier", needing(8), 5, "")}
	require.Equal(t, "full[old idle]", asks(entryOf("me", needing(8), 9, ""), full, resting))
	require.Equal(t, "resting[]", asks(entryOf("me", needing(8), 9, ""), resting), "only the first in line asks")
}

// simulation has models that always have work, and leave whenever they are asked.
type simulation struct {
	totals  []int64
	entries []entry
	tickets int64
}

func (s *simulation) boards() []board {
	boards := make([]board, len(s.totals))
	for i, total := range s.totals {
		boards[i] = board{uuid: fmt.Sprint(i), total: total}
		boards[i].enter(slices.SortedFunc(slices.Values(s.entries), func(a, b entry) int { return int(a.Ticket - b.Ticket) }))
	}
	return boards
}

func (s *simulation) step(e *entry) {
	asked := slices.ContainsFunc(s.entries, func(other entry) bool { return slices.Contains(other.Asks, e.id) })
	if e.Holds != "" {
		if asked {
			s.tickets++
			e.Holds, e.Further, e.Phase, e.Ticket = "", nil, "", s.tickets
		}
	} else if free := vacancies(s.boards(), *e); free != nil {
		s.tickets++
		*e = e.holding(free)
		e.Phase, e.Ticket = Busy, s.tickets
	} else {
		*e = enterLines(s.boards(), *e)
	}
}

func TestModelsThatFitSideBySideStopSwapping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{totals: []int64{8 * gib, 8 * gib}, tickets: 4}
		for i, queue := range rapid.Permutation([]string{"a", "a", "b", "b"}).Draw(t, "queues") {
			s.entries = append(s.entries, entryOf(fmt.Sprint(i), needing(6), int64(i+1), ""))
			s.entries[i].Queue = queue
		}
		run := func() (holders []string) {
			for range 10 {
				for _, i := range rapid.Permutation([]int{0, 1, 2, 3}).Draw(t, "order") {
					s.step(&s.entries[i])
				}
			}
			for _, e := range s.entries {
				if e.Holds != "" {
					holders = append(holders, e.Queue)
				}
			}
			return holders
		}
		run()
		settled := s.tickets
		require.ElementsMatch(t, []string{"a", "b"}, run())
		require.Equal(t, settled, s.tickets)
	})
}

func TestNoDeviceIsOverbookedAndNobodyStarves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{totals: rapid.SliceOfN(rapid.Int64Range(gib, 16*gib), 1, 3).Draw(t, "totals")}
		for i := range rapid.IntRange(1, 6).Draw(t, "models") {
			need := spec.GPU{Memory: rapid.Int64Range(1, slices.Max(s.totals)).Draw(t, "memory"), Exclusive: rapid.IntRange(0, 3).Draw(t, "kind") == 0}
			s.tickets++
			s.entries = append(s.entries, entryOf(fmt.Sprint("m", i), need, s.tickets, ""))
		}
		waited := map[string]int{}
		for range 40 {
			for _, i := range rapid.Permutation([]int{0, 1, 2, 3, 4, 5}[:len(s.entries)]).Draw(t, "order") {
				e := &s.entries[i]
				if s.step(e); e.Holds != "" {
					waited[e.id] = 0
				}
				waited[e.id]++
				require.LessOrEqual(t, waited[e.id], 4*len(s.entries), "%s starves", e.id)
				for _, b := range s.boards() {
					require.LessOrEqual(t, b.reserved(b.holders), b.total)
				}
			}
		}
	})
}
