package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A server that is cut off from the rest of its cluster keeps its clients, and for a while answers their reads from a
// stale copy. Only a write proves that it is with the majority. StayWithMajority writes regularly, and leaves a server
// that cannot. Confirm writes once, before a read that must not be stale.
const (
	heartbeatInterval = time.Second
	heartbeatTimeout  = 2 * time.Second
	// minorityTime outlasts a round of elections, during which no server can write.
	minorityTime = 9 * time.Second
	// trialTime takes its place until a server has written once. A link that is new has little to lose by moving on.
	trialTime = 2 * time.Second
	// heartbeatKey is in the bucket of leases, and cannot be a model's name.
	heartbeatKey = "=pulse"
)

// StayWithMajority moves to another server of a cluster whenever this one cannot write, until ctx ends.
func (c *Conn) StayWithMajority(ctx context.Context, log *slog.Logger) {
	if !c.clustered || c.leaf { // Where a leaf node connects is not for its clients to choose.
		return
	}
	var both sync.WaitGroup
	for _, js := range []jetstream.JetStream{c.JS, c.Bulk} {
		both.Go(func() { (&heartbeat{js: js}).run(ctx, log) })
	}
	both.Wait()
}

type heartbeat struct {
	js jetstream.JetStream
	// leases is nil until the mesh is known to keep copies. Without them, another server is no better.
	leases jetstream.KeyValue
}

func (p *heartbeat) run(ctx context.Context, log *slog.Logger) {
	conn := p.js.Conn()
	var giveUp time.Time
	for server := ""; ctx.Err() == nil; {
		err := p.beat(ctx)
		switch now := conn.ConnectedServerId(); {
		case err == nil || p.leases == nil:
			giveUp, server = time.Now().Add(minorityTime), now
		case now != server || now == "":
			giveUp, server = time.Now().Add(trialTime), now
		case Transient(err) && time.Now().After(giveUp):
			log.Warn("the broker cannot write; trying another", "error", err)
			_ = conn.ForceReconnect() // It fails only on a closed connection.
			server = ""
		}
		_ = Sleep(ctx, heartbeatInterval)
	}
}

func (p *heartbeat) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	if p.leases == nil {
		copies, err := Copies(ctx, p.js)
		if err == nil && copies > 1 {
			p.leases, err = OpenKeyValue(ctx, p.js, wire.LeasesBucket())
		}
		return err
	}
	_, err := p.leases.Put(ctx, heartbeatKey, nil)
	if err != nil && ctx.Err() == nil {
		_, _ = OpenKeyValue(ctx, p.js, wire.LeasesBucket()) // It may have been deleted. The next beat tells.
	}
	return err
}

const (
	confirmTimeout = 5 * time.Second
	// nothing is a subject that no stream has.
	nothing = "jetinfer.internal.nothing"
)

// Confirm makes sure that reads of a stream which follow it see all that was stored before it. In doubt it gives a Transient error.
//
// Only a stream's leader answers reads, but it does so from its own copy, and a leader that is cut off from the
// others goes on for up to 20 s while they elect another and store more. Only a write needs a majority. So this
// sends one that changes nothing, a purge of a subject that the stream does not have, which is answered once the
// leader has applied it and everything before it. Callers that wait at the same time share one such write.
func (c *Conn) Confirm(ctx context.Context, stream string) error {
	if !c.clustered {
		return nil
	}
	for asked := time.Now(); ; {
		round := c.confirmations.DoChan(stream, func() (any, error) {
			began := time.Now()
			return began, c.writeNothing(context.WithoutCancel(ctx), stream)
		})
		select {
		case <-ctx.Done():
			return ctx.Err()
		case result := <-round:
			// A write that was already on its way says nothing of what has been stored since.
			if result.Err != nil || !result.Val.(time.Time).Before(asked) {
				return result.Err
			}
		}
	}
}

func (c *Conn) writeNothing(ctx context.Context, name string) error {
	err := c.Exchange(ctx, name, confirmTimeout, func(ctx context.Context) error {
		stream, err := c.JS.Stream(ctx, name)
		if err != nil {
			return err
		}
		return stream.Purge(ctx, jetstream.WithPurgeSubject(nothing))
	})
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return fmt.Errorf("no majority of the cluster has confirmed what stream %s holds: %w", name, err)
	case name != wire.ModelsStream:
		return c.Confirm(ctx, wire.ModelsStream) // A server that is cut off has not heard of new streams either.
	default:
		return nil
	}
}
