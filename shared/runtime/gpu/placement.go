package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// wholePercent is how much of a device must be free for an exclusive model that
// names no amount. The rest allows for the driver's own memory, and a display's.
const wholePercent = 90

// board is one device at one moment. All decisions are functions of boards alone.
type board struct {
	uuid, name  string
	total, used int64
	// outside is the part of used that no reservation covers.
	outside int64
	// fault is why the device could not be read.
	fault error
	// holders have the device, and line waits for it. Both are in the order of their tickets.
	holders, line []entry
}

// enter adds the entries that concern the device.
func (b *board) enter(entries []entry) {
	for _, e := range entries {
		e = e.on(b.uuid)
		if e.Holds == b.uuid {
			b.holders = append(b.holders, e)
		} else if e.Awaits == b.uuid {
			b.line = append(b.line, e)
		}
	}
}

// reserved is how much of a device a need keeps from others.
func reserved(need spec.GPU, total int64) int64 {
	if need.Exclusive {
		return total
	}
	return need.Memory
}

func (b board) reserved(entries []entry) (sum int64) {
	for _, e := range entries {
		sum += reserved(e.Need, b.total)
	}
	return sum
}

// estimateOutside splits the memory in use between the holders and everything else, so that
// what a holder has both reserved and allocated counts once. owned gives the holders' memory
// by PID. Without it, others are taken to have what they had when the latest holder came.
func (b board) estimateOutside(owned map[int]int64) int64 {
	if len(b.holders) == 0 {
		return b.used
	}
	outside := b.holders[len(b.holders)-1].Outside
	if owned != nil {
		outside = b.used
		for pid, bytes := range owned {
			outside -= min(bytes, b.reserved(slices.DeleteFunc(slices.Clone(b.holders), func(e entry) bool { return e.PID != pid })))
		}
	}
	return min(max(outside, b.used-b.reserved(b.holders), 0), b.used)
}

// spare is what would be left if need had the device together with others. It is negative if that does not fit.
func (b board) spare(need spec.GPU, others []entry) int64 {
	if need.Exclusive && len(others) > 0 {
		return -1
	}
	return b.total - b.outside - b.reserved(others) - cmp.Or(need.Memory, b.total/100*wholePercent)
}

// room counts the copies of need that fit beside the holders and the line.
func (b board) room(need spec.GPU) int {
	switch spare := b.spare(need, slices.Concat(b.holders, b.line)); {
	case spare < 0:
		return 0
	case need.Exclusive || need.Memory == 0:
		return 1
	default:
		return 1 + int(spare/need.Memory)
	}
}

// ahead is the part of the line that came before a reservation.
func (b board) ahead(me entry) []entry {
	return slices.DeleteFunc(slices.Clone(b.line), func(e entry) bool { return e.Ticket >= me.Ticket })
}

// vacancy picks the device where a reservation fits now without delaying one that came before it.
// The tightest fit wins, which keeps whole devices free for the models that need them.
func vacancy(boards []board, me entry) (best board, found bool) {
	var least int64
	for _, b := range boards {
		if spare := b.spare(me.Need, slices.Concat(b.holders, b.ahead(me))); spare >= 0 && (!found || spare < least) {
			best, least, found = b, spare, true
		}
	}
	return best, found
}

// vacancies picks all the devices that a reservation needs, or none. One that held some while it waited for
// others could wait for ever. They are in the host's order, so that a model finds its devices as it did before.
func vacancies(boards []board, me entry) []board {
	left := slices.Clone(boards)
	for range me.Need.Devices() {
		best, found := vacancy(left, me)
		if !found {
			return nil
		}
		left = without(left, best.uuid)
	}
	chosen := slices.Clone(boards)
	for _, b := range left {
		chosen = without(chosen, b.uuid)
	}
	return chosen
}

func without(boards []board, uuid string) []board {
	return slices.DeleteFunc(boards, func(b board) bool { return b.uuid == uuid })
}

// wouldFit reports whether enough devices would have room if all holders left.
func wouldFit(boards []board, need spec.GPU) bool {
	roomy := slices.DeleteFunc(slices.Clone(boards), func(b board) bool { return b.spare(need, nil) < 0 })
	return len(roomy) >= need.Devices()
}

// countSets is how many sets of so many different devices can be made, when each device has room for some.
func countSets(rooms []int, devices int) int {
	total := 0
	for _, room := range rooms {
		total += room
	}
	// A set takes a device only once, so the room of one device beyond the number of sets is of no use.
	return sort.Search(total, func(n int) bool {
		usable := 0
		for _, room := range rooms {
			usable += min(room, n+1)
		}
		return usable < (n+1)*devices
	})
}

// isExtra reports whether another replica of a reservation's queue has a device, or will get one first.
func isExtra(boards []board, me entry) bool {
	works := func(e entry) bool { return e.Queue == me.Queue && e.Phase != Leaving }
	return slices.ContainsFunc(boards, func(b board) bool {
		return slices.ContainsFunc(b.holders, works) || slices.ContainsFunc(b.ahead(me), works)
	})
}

// obstacles picks the holders that must leave for a reservation to fit: first those that lose
// least by it, and then those that have had the device longest. A replica of the same
// queue is never one, since nothing is gained by swapping a model for itself. Nor does an
// extra replica displace one that works, or models that fit side by side would swap for ever.
func (b board) obstacles(me entry, extra bool) (leave []entry, possible bool) {
	stays := func(e entry) bool { return e.Queue == me.Queue || extra && e.Phase.readiness() < Idle.readiness() }
	candidates := slices.Clone(b.holders)
	slices.SortStableFunc(candidates, func(x, y entry) int { return y.Phase.readiness() - x.Phase.readiness() })
	stay := slices.DeleteFunc(slices.Clone(candidates), func(e entry) bool { return !stays(e) })
	if b.spare(me.Need, stay) < 0 {
		return nil, false
	}
	for _, e := range slices.Backward(candidates) {
		if stays(e) {
			continue
		}
		if with := append(slices.Clip(stay), e); b.spare(me.Need, with) >= 0 {
			stay = with
		} else {
			leave = append(leave, e)
		}
	}
	return leave, true
}

// enterLines returns the entry standing in the lines of as many devices as it needs, or of none. All lines go by the
// same tickets, so the earliest reservation is first in each of its own, and two never wait for each other.
func enterLines(boards []board, me entry) entry {
	me.Awaits, me.Further, me.Asks = "", nil, nil
	lined, left, extra := me, slices.Clone(boards), isExtra(boards, me)
	for range me.Need.Devices() {
		uuid, asks := chooseLine(left, me, extra)
		switch {
		case uuid == "":
			return me
		case lined.Awaits == "":
			lined.Awaits = uuid
		default:
			lined.Further = append(lined.Further, furtherDevice{UUID: uuid})
		}
		lined.Asks, left = append(lined.Asks, asks...), without(left, uuid)
	}
	return lined
}

// chooseLine picks the device that a reservation will get soonest, and the holders to ask for it.
// Only the first in a line asks. The device is "" if no yielding would make room.
func chooseLine(boards []board, me entry, extra bool) (uuid string, asks []string) {
	var lowest []int64
	for _, b := range boards {
		leave, possible := b.obstacles(me, extra)
		if !possible {
			continue
		}
		var reluctance, newest int64
		var ids []string
		for _, e := range leave {
			reluctance, newest, ids = max(reluctance, int64(Leaving.readiness()-e.Phase.readiness())), max(newest, e.Ticket), append(ids, e.id)
		}
		ahead := b.ahead(me)
		if len(ahead) > 0 {
			ids = nil
		}
		if cost := []int64{int64(len(ahead)), reluctance, newest}; lowest == nil || slices.Compare(cost, lowest) < 0 {
			uuid, asks, lowest = b.uuid, ids, cost
		}
	}
	return uuid, asks
}

// shortage says what was needed, and what each device has.
func shortage(need spec.GPU, boards []board) error {
	parts := []string{"needs " + describeNeed(need) + ", but no device has that"}
	if need.Devices() > 1 {
		parts[0] = "needs " + describeNeed(need) + ", but there are not so many"
	}
	for _, b := range boards {
		parts = append(parts, b.describe())
	}
	return errors.New(strings.Join(parts, "; "))
}

func (b board) describe() string {
	text := fmt.Sprintf("%s (%s) has %s", b.uuid, b.name, amount(b.total))
	if b.fault != nil {
		return fmt.Sprintf("%s, and cannot be read: %v", text, b.fault)
	}
	text += fmt.Sprintf(", with %s used outside reservations", amount(b.outside))
	for _, e := range b.holders {
		text += fmt.Sprintf(" and %s reserved by %s version %d", amount(reserved(e.Need, b.total)), e.Model, e.Version)
	}
	return text
}

func describeNeed(need spec.GPU) string {
	switch {
	case need.Devices() > 1:
		if need.Exclusive {
			return fmt.Sprintf("%d GPUs to itself", need.Count)
		}
		return fmt.Sprintf("%s on each of %d GPUs", amount(need.Memory), need.Count)
	case !need.Exclusive:
		return amount(need.Memory) + " on a GPU"
	case need.Memory == 0:
		return fmt.Sprintf("a GPU to itself with %d%% of its memory free", wholePercent)
	default:
		return "a GPU to itself with " + amount(need.Memory) + " free"
	}
}

func amount(bytes int64) string {
	if bytes < int64(spec.GiB) {
		return fmt.Sprintf("%dMiB", bytes/int64(spec.MiB))
	}
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%.2f", float64(bytes)/float64(spec.GiB)), "0"), ".") + "GiB"
}
