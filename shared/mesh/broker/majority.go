package broker

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	pulseInterval = time.Second
	pulseTimeout  = 2 * time.Second
	// minorityTime outlasts a round of elections, during which no server can write.
	minorityTime = 9 * time.Second
	// trialTime takes its place until a server has written once. A link that is new has little to lose by moving on.
	trialTime = 2 * time.Second
	// pulseKey is in the bucket of leases, and cannot be a model's name.
	pulseKey = "=pulse"
)

// StayWithMajority moves to another server of a cluster whenever this one cannot write, until ctx ends. A server
// that is cut off from the others keeps its clients, answers their pings, and for a while even their reads.
func (c *Conn) StayWithMajority(ctx context.Context, log *slog.Logger) {
	if !c.clustered {
		return
	}
	var both sync.WaitGroup
	for _, js := range []jetstream.JetStream{c.JS, c.Bulk} {
		both.Go(func() { (&pulse{js: js}).run(ctx, log) })
	}
	both.Wait()
}

type pulse struct {
	js jetstream.JetStream
	// leases is nil until the mesh is known to keep copies. Without them, another server is no better.
	leases jetstream.KeyValue
}

func (p *pulse) run(ctx context.Context, log *slog.Logger) {
	conn := p.js.Conn()
	var giveUp time.Time
	for server := ""; ctx.Err() == nil; _ = Sleep(ctx, pulseInterval) {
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
	}
}

func (p *pulse) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, pulseTimeout)
	defer cancel()
	if p.leases == nil {
		copies, err := Copies(ctx, p.js)
		if err == nil && copies > 1 {
			p.leases, err = OpenKeyValue(ctx, p.js, wire.LeasesBucket())
		}
		return err
	}
	_, err := p.leases.Put(ctx, pulseKey, nil)
	if err != nil && ctx.Err() == nil {
		_, _ = OpenKeyValue(ctx, p.js, wire.LeasesBucket()) // It may have been deleted. The next beat tells.
	}
	return err
}
