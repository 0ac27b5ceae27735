package broker

import (
	"log/slog"

	"github.com/nats-io/nats.go"
)

// Tests that start the embedded server cannot be in this package, which that server imports.

func (c *Conn) LinkHandlers(log *slog.Logger) []nats.Option { return c.linkHandlers(log) }

func (c *Conn) WritingBrokers() int {
	_, writing, _ := c.storage.summary()
	return writing
}
