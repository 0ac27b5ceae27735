package worker

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// maxCallers bounds the callers that a replica remembers in order to tell them that it has stopped. Others notice its silence.
const maxCallers = 4096

// farCaller is what a caller in another process has last said.
type farCaller struct {
	asked time.Time
	// reads means that it has opened this process's shared memory.
	reads bool
}

// listen opens the lane to callers in other processes.
func (d *directLane) listen() {
	if w := d.worker; w.Process != nil {
		w.subscribe(wire.DirectPrefix(d.token)+"*", d.receive)
		w.subscribe(wire.RoomSubject(w.Model), func(msg *nats.Msg) { d.grant(msg.Data) })
	}
}

// receive takes requests and their callers' signals.
func (d *directLane) receive(msg *nats.Msg) {
	version, err := strconv.Atoi(msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:])
	if err != nil {
		var word wire.Signal
		switch {
		case json.Unmarshal(msg.Data, &word) != nil:
		case word.Stop:
			d.Withdraw(word.Inbox, word.RequestID)
		default:
			d.Signal(word)
		}
		return
	}
	envelope, err := wire.DecodeEnvelope(msg.Data)
	if err != nil {
		d.worker.Log.Warn("dropping a direct message that holds no request", "error", err)
		return
	}
	for _, request := range envelope.Requests {
		taken := d.fetch(version, &request) && d.Take(version, envelope.Inbox, request.Request, nil)
		if !taken {
			d.decline(envelope.Inbox, request.ID)
		}
	}
}

// fetch reports whether a request has its inputs, after it has taken any from shared memory.
func (d *directLane) fetch(version int, request *wire.Request) bool {
	handle, memory := request.Stored.Name, &d.worker.Process.Memory
	if handle == "" {
		return true
	}
	if d.Room(version).Free == 0 {
		memory.Discard(handle)
		return false
	}
	var err error
	request.Inputs, err = memory.Take(handle)
	return err == nil
}

// share replaces a frame's outputs with their handle, if they are large and its caller reads this process's shared memory.
func (d *directLane) share(inbox string, frame *wire.Frame) {
	d.mu.Lock()
	reads := d.callers[inbox].reads
	d.mu.Unlock()
	if !reads {
		return
	}
	if handle, ok := d.worker.Process.Memory.Put(frame.Outputs); ok {
		frame.Stored, frame.Outputs = wire.Stored{Name: handle, Size: int64(tensor.BinarySize(frame.Outputs))}, nil
	}
}

// decline also says that there is no room. If it is lost, the caller's audit finds that out.
func (d *directLane) decline(inbox, requestID string) {
	_ = d.worker.Conn.Send(wire.ReplySubject(inbox), "", wire.Frames{{RequestID: requestID, Declined: true}}.EncodeIn)
}

// grant answers a query even without room, since that keeps the caller from giving up the requests that run here.
func (d *directLane) grant(body []byte) wire.Room {
	query, err := wire.DecodeRoomQuery(body)
	if err != nil {
		d.worker.Log.Warn("ignoring a query for room", "error", err)
		return wire.Room{}
	}
	near := query.Process == d.worker.Process.ID()
	grant := wire.Grant{Version: query.Version, Audit: query.Audit, Seeker: query.Seeker, Near: near}
	if memory := &d.worker.Process.Memory; !near {
		grant.Memory, grant.Reads = memory.Address(), memory.Open(query.Memory)
	}
	d.mu.Lock()
	if l := d.find(query.Version); l != nil && query.Replicas > 0 {
		l.replicas.Store(int64(query.Replicas))
	}
	if !near {
		d.remember(query.Inbox, slices.Contains(query.Reads, grant.Memory.ID))
	}
	if query.Audit != 0 {
		for key := range d.held {
			if key.inbox == query.Inbox {
				grant.Requests = append(grant.Requests, key.requestID)
			}
		}
	}
	d.mu.Unlock()
	grant.Room = d.Room(query.Version)
	if !near || query.Seeker != "" {
		d.sendGrant(query.Inbox, grant)
	}
	return grant.Room
}

// remember is called with d.mu held.
func (d *directLane) remember(inbox string, reads bool) {
	if _, known := d.callers[inbox]; !known {
		maps.DeleteFunc(d.callers, func(_ string, c farCaller) bool { return time.Since(c.asked) > wire.AckWait })
		if len(d.callers) >= maxCallers {
			return
		}
	}
	d.callers[inbox] = farCaller{asked: time.Now(), reads: reads}
}

func (d *directLane) sendGrant(inbox string, grant wire.Grant) {
	grant.Replica, grant.Model = d.token, d.worker.Model
	body, _ := json.Marshal(grant)                                 // It always encodes.
	_ = d.worker.Conn.NATS.Publish(wire.GrantSubject(inbox), body) // The caller asks again.
}

// close is called when the worker holds nothing and no longer listens. It has callers queue at once what was on its way here.
func (d *directLane) close() {
	d.leave()
	d.turns.close()
	d.mu.Lock()
	callers := maps.Clone(d.callers)
	d.mu.Unlock()
	for inbox := range callers {
		d.sendGrant(inbox, wire.Grant{Gone: true})
	}
}
