package broker

import "sync"

// spares are buffers for bodies. The client library copies a body before a publish returns.
var spares = sync.Pool{New: func() any { return new([]byte) }}

// Send publishes what encode returns, and keeps its memory to offer as a later call's spare. reply may be empty.
func (c *Conn) Send(subject, reply string, encode func(spare []byte) []byte) error {
	spare := spares.Get().(*[]byte)
	defer spares.Put(spare)
	if *spare = encode(*spare); reply == "" {
		return c.NATS.Publish(subject, *spare)
	}
	return c.NATS.PublishRequest(subject, reply, *spare)
}
