package natsapi

import (
	"fmt"
	"hash/crc32"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// The ordered server hears of a request twice, in either order: from its caller, and in the group's question.
const (
	byRequest  = 1
	byQuestion = -1
)

// claims gives the same verdict both times, so that a request runs once even while the ordered server opens or shuts.
type claims struct {
	// settled closes once no claim is open and none can be made.
	settled chan struct{}

	mu     sync.Mutex // guards the rest
	open   map[string]claim
	closed bool
}

// claim stands for requests of one fingerprint that have been heard of once.
type claim struct {
	balance int
	granted bool
	made    time.Time
}

func newClaims() *claims { return &claims{settled: make(chan struct{}), open: map[string]claim{}} }

// fingerprint tells requests apart, even those that share a reply subject.
func fingerprint(msg *nats.Msg) string {
	headers := wire.Header(msg.Header, wire.HeaderParameters) + wire.Header(msg.Header, wire.HeaderObject)
	return fmt.Sprint(msg.Reply, " ", crc32.Update(crc32.ChecksumIEEE(msg.Data), crc32.IEEETable, []byte(headers)))
}

// claim reports whether the request is the ordered server's. wanted decides if it has not been heard of.
func (c *claims) claim(fingerprint string, by int, wanted bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	open := c.open[fingerprint]
	if first := open.balance*by >= 0; first && c.closed {
		return false
	}
	if open.balance == 0 {
		open.granted = wanted
	}
	if open.balance += by; open.balance != 0 {
		open.made = time.Now()
		c.open[fingerprint] = open
	} else if delete(c.open, fingerprint); c.closed && len(c.open) == 0 {
		close(c.settled)
	}
	return open.granted
}

// expire forgets claims whose other half will not come, as when the member of the group has died.
func (c *claims) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.open, func(_ string, open claim) bool { return time.Since(open.made) > wire.MaxSilence })
}

// close refuses further claims. Neither it nor expire may be called afterwards.
func (c *claims) close() (settled <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed = true; len(c.open) == 0 {
		close(c.settled)
	}
	return c.settled
}
