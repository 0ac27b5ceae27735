package queue

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Delivery is a message that this process holds until it settles it. Its methods
// but for Take do not wait and report no errors: whatever is lost on the way ends in a redelivery.
type Delivery struct {
	*nats.Msg
	puller *Puller
	epoch  uint64
	// pulled is when it was asked for, which is before the broker began to count AckWait.
	pulled time.Time
	// metadata is nil if the reply subject could not be read.
	metadata *nats.MsgMetadata
}

// Ack deletes the message from its queue.
func (d *Delivery) Ack() { d.send(nil) }

// Take is an Ack that waits. True means that no other replica has, or will get, the message.
func (d *Delivery) Take() bool {
	conn := d.puller.conn
	// Acks are not fenced: that of a replica which had stalled succeeds even after a redelivery.
	if conn.Epoch() != d.epoch || time.Since(d.pulled) > wire.AckWait/2 {
		return false
	}
	_, err := conn.NATS.Request(d.Reply, nil, wire.AckWait/2)
	return err == nil
}

// HandBack offers the message to other replicas, ahead of newer ones.
func (d *Delivery) HandBack() { d.send([]byte("-NAK")) }

// Postpone offers the message again after the delay. Those behind it do not wait.
// It comes back after an hour at the latest, so whoever takes it must check that it is due.
func (d *Delivery) Postpone(delay time.Duration) {
	d.send(fmt.Appendf(nil, `-NAK {"delay": %d}`, min(delay, time.Hour).Nanoseconds()))
}

// Redelivered reports whether the message may have been given to a replica before.
func (d *Delivery) Redelivered() bool {
	return d.metadata == nil || d.metadata.NumDelivered > 1
}

// Followed reports whether other messages were left waiting when this one was delivered.
func (d *Delivery) Followed() bool {
	return d.metadata != nil && d.metadata.NumPending > 0
}

// Queued is when the message reached its queue, by the broker's clock.
func (d *Delivery) Queued() time.Time {
	if d.metadata == nil {
		return d.pulled
	}
	return d.metadata.Timestamp
}

// KeepAlive restarts the time until the message is given to another replica.
func (d *Delivery) KeepAlive() { _ = d.puller.conn.NATS.Publish(d.Reply, []byte("+WPI")) }

// send drops a verdict from before a reconnection, when the sequence number may have passed to another
// message: a stream in memory counts from 1 again, and one on disk may have lost writes to a power cut.
func (d *Delivery) send(verdict []byte) {
	if conn := d.puller.conn; conn.Epoch() == d.epoch {
		_ = conn.NATS.Publish(d.Reply, verdict)
	}
}
