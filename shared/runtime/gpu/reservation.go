package gpu

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// freeingTime is how long memory that belongs to no reservation is expected to come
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
	// Device is the UUID of the one that the reservation now holds, or "". Several are separated by commas.
	Device string
	// Covered means that another replica on the host has loaded the same revision.
	Covered bool
	// Shortage is set while memory that no model can give up is in the way.
	Shortage error
}

// Reservation is one revision's place in the line for a device, and then its share of that device.
// It does nothing between calls, and belongs to one goroutine.
//
// No process is in charge. Each reservation publishes an entry in the ledger, and decides for itself from all the
// entries while it has the ledger locked. One that waits calls Demand again and again: its ticket keeps its place,
// and once it is first in line its entry names the holders that are in its way. A holder calls Keep again and
// again, and so learns that it has been asked. When to leave is its own choice. It then calls Release, and the
// next Demand of the first in line finds room.
type Reservation struct {
	host    *Host
	request Request
	// file holds written. It is nil while the reservation neither waits nor holds.
	file    *os.File
	written entry
	// blockedSince is since when the need would not have fitted even if every holder had left.
	blockedSince time.Time
}

// NewReservation returns a reservation that neither waits nor holds.
func (h *Host) NewReservation(request Request) *Reservation {
	return &Reservation{host: h, request: request}
}

// TakeFree gets a device if there is room that nobody waits for. It gives up any place in a line.
func (r *Reservation) TakeFree() (Answer, error) {
	r.Release()
	err := r.host.ledger.update(func(entries []entry) error {
		me := r.newEntry(entries)
		if free := vacancies(r.host.survey(entries), me); free != nil {
			return r.write(r.newEntry(entries).holding(free), entries)
		}
		return nil
	})
	return Answer{Device: r.written.held()}, err
}

// Demand gets a device if it is the reservation's turn and the memory is free. If not, it keeps
// the reservation's place in line and asks holders to leave. It is called until it succeeds.
func (r *Reservation) Demand() (answer Answer, err error) {
	err = r.host.ledger.update(func(entries []entry) error {
		me := r.written
		if r.file == nil {
			me = r.newEntry(entries)
		}
		boards := r.host.survey(entries)
		if free := vacancies(boards, me); free != nil {
			return r.write(r.newEntry(entries).holding(free), entries)
		}
		answer.Covered = slices.ContainsFunc(entries, func(e entry) bool { return e.Queue == me.Queue && (e.Phase == Busy || e.Phase == Idle) })
		me = enterLines(boards, me)
		switch {
		case wouldFit(boards, me.Need):
			r.blockedSince = time.Time{}
			if me.Awaits == "" {
				me.Ticket = r.newEntry(entries).Ticket // Its own revision has the device, and so has had the turn.
			}
		case r.blockedSince.IsZero():
			r.blockedSince = time.Now()
			fallthrough
		case time.Since(r.blockedSince) < freeingTime:
			me.Awaits, me.Further = r.written.Awaits, r.written.Further // Or the holder that has just left could be back first.
		default:
			answer.Shortage = shortage(me.Need, boards)
		}
		return r.write(me, entries)
	})
	answer.Device = r.written.held()
	return answer, err
}

// Keep tells the others what the holder is doing, and returns a model that asks it to leave, or "".
func (r *Reservation) Keep(phase Phase) (asker string, err error) {
	err = r.host.ledger.update(func(entries []entry) error {
		me := r.written
		me.Phase = phase
		if i := slices.IndexFunc(entries, func(e entry) bool { return slices.Contains(e.Asks, me.id) }); i >= 0 {
			asker = entries[i].Model
		}
		return r.write(me, entries)
	})
	return asker, err
}

// Release gives up the device, or the place in line. The reservation may be used again.
func (r *Reservation) Release() {
	if r.file != nil {
		discard(r.file)
	}
	r.file, r.written, r.blockedSince = nil, entry{}, time.Time{}
}

// newEntry comes after all the others. A counter, unlike a clock, never goes back.
func (r *Reservation) newEntry(entries []entry) entry {
	me := entry{Request: r.request, PID: os.Getpid(), PIDSpace: pidSpace(), Ticket: 1}
	if len(entries) > 0 {
		me.Ticket += entries[len(entries)-1].Ticket
	}
	return me
}

// write makes a new file if there is none, or if something has cleaned the folder.
func (r *Reservation) write(me entry, entries []entry) error {
	if !slices.ContainsFunc(entries, func(e entry) bool { return e.id == r.written.id }) {
		file, err := r.host.ledger.newFile()
		if err != nil {
			return err
		}
		if r.file != nil {
			discard(r.file)
		}
		r.file = file
	}
	me.id = filepath.Base(r.file.Name())
	if reflect.DeepEqual(me, r.written) {
		return nil
	}
	if err := writeEntry(r.file, me); err != nil {
		return err
	}
	r.written = me
	return nil
}
