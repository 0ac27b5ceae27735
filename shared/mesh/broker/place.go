package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// peersPatience is how long the servers that a stream or a consumer needs may take to join their cluster.
// A cluster's leader also counts a healthy server as offline from each new route to it until its next report.
const peersPatience = 10 * time.Second

// copiesError means that no waiting would bring that number of copies.
type copiesError struct{ error }

// place runs a request that needs a server for each of n copies, and explains a lack of them.
func place(ctx context.Context, n int, request func() error) error {
	noPeers := func(err error) bool { return hasCode(err, codeNoPeers) && !Full(err) }
	err := outwait(ctx, func(err error) bool { return noPeers(err) || hasCode(err, codeStreamOffline) }, request)
	switch {
	case hasCode(err, codeNotClustered):
		return copiesError{fmt.Errorf("--replicas is %d, but the broker is a single server; set up a cluster of %d, or leave the flag out", n, n)}
	case hasCode(err, codeNoTier):
		return copiesError{fmt.Errorf("the account has no tier for %d copies of a stream; set --replicas to a number that it has one for", n)}
	case hasCode(err, codeStreamOffline):
		return fmt.Errorf("the servers that hold it are offline; start them, or mend their routes: %w", err)
	case noPeers(err):
		return fmt.Errorf("the cluster does not have %d servers online for %d copies; start those that are down, add more, or lower --replicas: %w", n, n, err)
	default:
		return err
	}
}

// UpdateStream changes a stream's settings, and waits for servers that are briefly offline.
func UpdateStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) error {
	return place(ctx, config.Replicas, func() error {
		_, err := js.UpdateStream(ctx, config)
		return err
	})
}

// MakeConsumer creates or updates a consumer, and waits for servers that are briefly offline.
func MakeConsumer(ctx context.Context, js jetstream.JetStream, stream string, config jetstream.ConsumerConfig) (consumer jetstream.Consumer, err error) {
	// A cluster reports a consumer's missing servers as "insufficient resources".
	offline := func(err error) bool { return hasCode(err, codeNoResources, codeStreamOffline, codeConsumerOffline) }
	err = outwait(ctx, offline, func() (err error) {
		consumer, err = js.CreateOrUpdateConsumer(ctx, stream, config)
		return err
	})
	if offline(err) {
		return nil, fmt.Errorf("too many of the servers that hold stream %s are offline or at their limits; check that each is healthy: %w", stream, err)
	}
	return consumer, err
}

// outwait repeats a request while it is refused for a reason that may pass, and gives the last refusal.
func outwait(ctx context.Context, mayPass func(error) bool, request func() error) error {
	for giveUp := time.Now().Add(peersPatience); ; {
		if err := request(); !mayPass(err) || time.Now().After(giveUp) || Sleep(ctx, retryInterval) != nil {
			return err
		}
	}
}
