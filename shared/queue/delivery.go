package queue

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// Delivery is a message that this process holds until it settles it. Its methods
// do not wait and report no errors: whatever is lost on the way ends in a redelivery.
type Delivery struct {
	*nats.Msg
	puller *Puller
	epoch  uint64
}

// Ack deletes the message from its queue.
func (d *Delivery) Ack() { d.send(nil) }

// HandBack offers the message to other replicas, ahead of newer ones.
func (d *Delivery) HandBack() { d.send([]byte("-NAK")) }

// Postpone offers the message again after the delay. Those behind it do not wait.
// It comes back after an hour at the latest, so whoever takes it must check that it is due.
func (d *Delivery) Postpone(delay time.Duration) {
	d.send(fmt.Appendf(nil, `-NAK {"delay": %d}`, min(delay, time.Hour).Nanoseconds()))
}

// Redelivered reports whether the message may have been given to a replica before.
func (d *Delivery) Redelivered() bool {
	metadata, err := d.Metadata()
	return err != nil || metadata.NumDelivered > 1
}

// KeepAlive restarts the time until the message is given to another replica.
func (d *Delivery) KeepAlive() { d.send([]byte("+WPI")) }

func (d *Delivery) send(verdict []byte) {
	conn := d.puller.conn
	// If the broker restarted, this sequence number now belongs to another live request.
	if d.puller.source.inMemory && conn.Epoch() != d.epoch {
		return
	}
	_ = conn.NATS.Publish(d.Reply, verdict)
}
