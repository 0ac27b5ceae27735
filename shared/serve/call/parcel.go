package call

import (
	"strconv"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// parcelMark starts the tokens of parcels, and no request's id.
const parcelMark = "-"

// parcel is a message that several calls share, which spares the broker most of its work for
// each. Only a call's first try goes in one: whatever is sent again goes alone.
type parcel struct {
	// token is the one on which the queue acknowledges it.
	token string
	calls []*Call
	// aboard counts the calls that have neither finished nor been sent again.
	aboard atomic.Int32
}

// shareable reports whether a request is small enough for a parcel.
func (c *Call) shareable() bool { return tensor.DataSize(c.request.Inputs) <= wire.MaxBundlePart }

// sendTogether publishes calls that have piled up, in parcels of one batch at most.
func (c *Caller) sendTogether(v *spec.Version, calls []*Call) {
	maxRows := wire.MaxBundleRequests
	if v.Batch != nil {
		maxRows = v.Batch.MaxRows
	}
	// The calls stay locked until they are published, since one that is cancelled gives up its inputs.
	var locked []*Call
	envelope := wire.Envelope{Inbox: c.inbox, Requests: make([]wire.Request, 0, min(len(calls), maxRows))}
	rows, size, maxSize := 0, 0, min(payload.Room(c.conn), wire.MaxBundleSize)-envelope.Size()
	for _, call := range calls {
		if call.mu.Lock(); call.state != unsent {
			call.mu.Unlock()
			continue
		}
		request := wire.Request{Request: call.request}
		ownRows, ownSize := 1, request.Size()
		if v.Batch != nil && len(request.Inputs) > 0 {
			ownRows = max(request.Inputs[0].Rows(), 1)
		}
		if rows, size = rows+ownRows, size+ownSize; rows > maxRows || size > maxSize || len(locked) == wire.MaxRequests {
			c.sendLocked(locked, envelope)
			locked, envelope.Requests, rows, size = nil, envelope.Requests[:0], ownRows, ownSize
		}
		locked, envelope.Requests = append(locked, call), append(envelope.Requests, request)
	}
	c.sendLocked(locked, envelope)
}

// sendLocked publishes the calls' envelope, and unlocks them.
func (c *Caller) sendLocked(calls []*Call, envelope wire.Envelope) {
	shared := len(calls) > 1 && !c.conn.Cut() && c.publishParcel(calls, envelope)
	for _, call := range calls {
		if !shared {
			call.send()
		}
		call.mu.Unlock()
	}
}

func (c *Caller) publishParcel(calls []*Call, envelope wire.Envelope) bool {
	p, first := &parcel{calls: calls}, calls[0]
	p.aboard.Store(int32(len(calls)))
	c.mu.Lock()
	c.lastID++
	p.token = parcelMark + strconv.FormatUint(c.lastID, 36)
	c.parcels[p.token] = p
	c.mu.Unlock()
	epoch, subject := c.conn.Epoch(), wire.LiveSubject(first.version.Model, first.version.Number)
	if c.conn.Send(subject, c.inboxPrefix+p.token, envelope.EncodeIn) != nil {
		c.takeParcel(p.token)
		return false
	}
	first.gauges.Bundled.Add(int64(len(calls) - 1))
	for _, call := range calls {
		call.parcel, call.epoch = p, epoch
		call.setState(sent)
	}
	return true
}

// takeParcel ends the wait for a parcel's acknowledgement. It returns nil if that has ended before.
func (c *Caller) takeParcel(token string) *parcel {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.parcels[token]
	delete(c.parcels, token)
	return p
}

// acknowledged passes the queue's answer to the calls that are still aboard.
func (p *parcel) acknowledged(msg *nats.Msg) {
	refused := broker.NoResponders(msg) || isRefusal(msg.Data)
	for _, call := range p.calls {
		call.mu.Lock()
		switch {
		case call.parcel != p:
		case refused:
			call.leaveParcel()
			call.send() // Alone it may fit, and otherwise gets a refusal of its own.
		default:
			call.pubAck = msg.Data
			call.setState(queued)
		}
		call.mu.Unlock()
	}
}

// leaveParcel reports whether the call's message is of no more use to any other. c.mu is held.
func (c *Call) leaveParcel() (last bool) {
	p := c.parcel
	if p == nil {
		return true
	}
	if c.parcel = nil; p.aboard.Add(-1) > 0 {
		return false
	}
	c.gauges.Bundled.Add(int64(1 - len(p.calls)))
	c.caller.takeParcel(p.token)
	return true
}
