package broker

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// electedPrefix is followed by the name of a stream that has a new leader.
const electedPrefix = "$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED."

var errInterrupted = errors.New("the link to the broker was cut, or the stream changed its leader")

// exchanges are the requests that wait for a stream. Its zero value is empty.
type exchanges struct {
	mu   sync.Mutex // guards open
	open map[*exchange]bool
}

type exchange struct {
	stream    string
	interrupt context.CancelCauseFunc
}

// Exchange runs requests to a stream within a timeout. Neither a cut link nor a lost leader answers what
// was on its way, so it ends early then, with a Transient error. A write may have been stored all the same.
func (c *Conn) Exchange(ctx context.Context, stream string, timeout time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ctx, done := c.UntilDisturbed(ctx, stream)
	defer done()
	err := do(ctx)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errInterrupted) {
		return errInterrupted
	}
	return err
}

// UntilDisturbed also ends ctx when messages to or from a stream may have been lost.
func (c *Conn) UntilDisturbed(ctx context.Context, stream string) (_ context.Context, done func()) {
	x, all := &exchange{stream: stream}, &c.exchanges
	ctx, x.interrupt = context.WithCancelCause(ctx)
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open == nil {
		all.open = map[*exchange]bool{}
	}
	all.open[x] = true
	return ctx, func() {
		x.interrupt(nil)
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.open, x)
	}
}

// interrupt ends the exchanges with a stream, or with all if that is empty.
func (all *exchanges) interrupt(stream string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for x := range all.open {
		if stream == "" || x.stream == stream {
			x.interrupt(errInterrupted)
		}
	}
}

// followElections only saves time: without the announcements, exchanges wait out their timeouts.
func (c *Conn) followElections() error {
	_, err := c.NATS.Subscribe(electedPrefix+wire.Any, func(msg *nats.Msg) {
		c.exchanges.interrupt(strings.TrimPrefix(msg.Subject, electedPrefix))
	})
	return err
}
