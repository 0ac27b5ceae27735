package gpu

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// freeingTime is how long memory that belongs to no claim is expected to come
// back, as that of a process which has just ended does.
const freeingTime = 5 * time.Second

// Request says who wants how much.
type Request struct {
	Model   string   `json:"model"`
	Version int      `json:"version"`
	Replica string   `json:"replica"`
	Need    spec.GPU `json:"need"`
	// Queue is equal for requests that would do the same work, as two replicas of one revision do.
	Queue string `json:"queue"`
}

// Phase is what a holder is doing.
type Phase string

// The phases of a holder.
const (
	Loading Phase = "loading"
	Busy    Phase = "busy"
	Idle    Phase = "idle"
	Leaving Phase = "leaving"
)

// readiness grows the sooner a holder would make room.
func (p Phase) readiness() int { return slices.Index([]Phase{Loading, Busy, Idle, Leaving}, p) }

// Answer is how a try to get a device went.
type Answer struct {
	// Device is the UUID of the one that the claim now holds, or "".
	Device string
	// Covered means that another replica on the host has loaded the same revision.
	Covered bool
	// Shortage is set while memory that no model can give up is in the way.
	Shortage error
}

// Claim is one revision's wish for a device, and then its reservation.
// It does nothing between calls, and belongs to one goroutine.
type Claim struct {
	host    *Host
	request Request
	// file holds written. It is nil while the claim neither waits nor holds.
	file    *os.File
	written entry
	// hopeless is since when no yielding would have made room.
	hopeless time.Time
}

// NewClaim returns a claim that neither waits nor holds.
func (h *Host) NewClaim(request Request) *Claim { return &Claim{host: h, request: request} }

// TakeFree gets a device if there is room that nobody waits for. It gives up any place in a line.
func (c *Claim) TakeFree() (Answer, error) {
	c.Release()
	err := c.host.ledger.update(func(entries []entry) error {
		me := c.newEntry(entries)
		if b, found := vacancy(c.host.survey(entries), me); found {
			return c.take(b, entries)
		}
		return nil
	})
	return Answer{Device: c.written.Holds}, err
}

// Demand gets a device if it is the claim's turn and the memory is free. If not, it keeps
// the claim's place in line and asks holders to leave. It is called until it succeeds.
func (c *Claim) Demand() (answer Answer, err error) {
	err = c.host.ledger.update(func(entries []entry) error {
		me := c.written
		if c.file == nil {
			me = c.newEntry(entries)
		}
		boards := c.host.survey(entries)
		if b, found := vacancy(boards, me); found {
			return c.take(b, entries)
		}
		answer.Covered = slices.ContainsFunc(entries, func(e entry) bool { return e.Queue == me.Queue && (e.Phase == Busy || e.Phase == Idle) })
		me.Awaits, me.Asks = chooseLine(boards, me)
		switch {
		case slices.ContainsFunc(boards, func(b board) bool { return b.spare(me.Need, nil) >= 0 }):
			if c.hopeless = (time.Time{}); me.Awaits == "" {
				me.Ticket = c.newEntry(entries).Ticket // Its own revision has the device, and so has had the turn.
			}
		case c.hopeless.IsZero():
			c.hopeless = time.Now()
			fallthrough
		case time.Since(c.hopeless) < freeingTime:
			me.Awaits = c.written.Awaits // Or the holder that has just left could be back first.
		default:
			answer.Shortage = shortage(me.Need, boards)
		}
		return c.write(me, entries)
	})
	answer.Device = c.written.Holds
	return answer, err
}

// Keep tells the others what the holder is doing, and returns a model that asks it to leave, or "".
func (c *Claim) Keep(phase Phase) (asker string, err error) {
	err = c.host.ledger.update(func(entries []entry) error {
		me := c.written
		me.Phase = phase
		if i := slices.IndexFunc(entries, func(e entry) bool { return slices.Contains(e.Asks, me.id) }); i >= 0 {
			asker = entries[i].Model
		}
		return c.write(me, entries)
	})
	return asker, err
}

// Release gives up the device, or the place in line. The claim may be used again.
func (c *Claim) Release() {
	if c.file != nil {
		discard(c.file)
	}
	c.file, c.written, c.hopeless = nil, entry{}, time.Time{}
}

// newEntry comes after all the others. A counter, unlike a clock, never goes back.
func (c *Claim) newEntry(entries []entry) entry {
	me := entry{Request: c.request, PID: os.Getpid(), PIDSpace: pidSpace(), Ticket: 1}
	if len(entries) > 0 {
		me.Ticket += entries[len(entries)-1].Ticket
	}
	return me
}

func (c *Claim) take(b board, entries []entry) error {
	me := c.newEntry(entries)
	me.Holds, me.Phase, me.Outside = b.uuid, Loading, b.outside
	return c.write(me, entries)
}

// write makes a new file if there is none, or if something has cleaned the folder.
func (c *Claim) write(me entry, entries []entry) error {
	if !slices.ContainsFunc(entries, func(e entry) bool { return e.id == c.written.id }) {
		file, err := c.host.ledger.newFile()
		if err != nil {
			return err
		}
		if c.file != nil {
			discard(c.file)
		}
		c.file = file
	}
	if me.id = filepath.Base(c.file.Name()); reflect.DeepEqual(me, c.written) {
		return nil
	}
	if err := writeEntry(c.file, me); err != nil {
		return err
	}
	c.written = me
	return nil
}
