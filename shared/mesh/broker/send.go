package broker

// Send publishes what encode returns, and keeps its memory to offer as a later call's spare. reply may be empty.
func (c *Conn) Send(subject, reply string, encode func(spare []byte) []byte) error {
	spare, ok := c.spares.Get().(*[]byte)
	if !ok {
		spare = new([]byte)
	}
	defer c.spares.Put(spare) // The client library has copied it by then.
	if *spare = encode(*spare); reply == "" {
		return c.NATS.Publish(subject, *spare)
	}
	return c.NATS.PublishRequest(subject, reply, *spare)
}
