package broker

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream error codes that nats.go has no names for.
const (
	codeAccountResources            jetstream.ErrorCode = 10002
	codeClusterNotReady             jetstream.ErrorCode = 10008
	codeNoResources                 jetstream.ErrorCode = 10023
	codeNoMemory                    jetstream.ErrorCode = 10028
	codeNoStorage                   jetstream.ErrorCode = 10047
	codeStoreFailed                 jetstream.ErrorCode = 10077
	codeWrongLastSequenceReplicated jetstream.ErrorCode = 10164
	codeInboundFull                 jetstream.ErrorCode = 10167
)

// Full reports whether a write was refused because a stream, or the broker, has no room.
func Full(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	if !ok {
		return false
	}
	if api.ErrorCode == codeStoreFailed { // Other store failures share this code.
		return strings.Contains(api.Description, "maximum") || strings.Contains(api.Description, "no space")
	}
	return slices.Contains([]jetstream.ErrorCode{
		codeAccountResources, codeNoResources, codeNoMemory, codeNoStorage, codeInboundFull,
	}, api.ErrorCode)
}

// Outdated reports whether a write was refused because its subject's last sequence is not the expected one.
func Outdated(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == codeWrongLastSequenceReplicated)
}

// Transient reports whether an error comes from a broker that is away, starting or electing a leader.
func Transient(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode == codeClusterNotReady
	}
	// A publish that fills the client's buffer writes to the socket itself, and may be the first to find it broken.
	if _, network := errors.AsType[*net.OpError](err); network {
		return true
	}
	return slices.ContainsFunc([]error{
		nats.ErrNoServers, nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, nats.ErrDisconnected,
		nats.ErrTimeout, nats.ErrNoResponders, jetstream.ErrNoStreamResponse, context.DeadlineExceeded, io.EOF,
	}, func(target error) bool { return errors.Is(err, target) })
}

// NoResponders reports whether msg is the server's word that nothing listens on the subject it answers.
func NoResponders(msg *nats.Msg) bool { return len(msg.Data) == 0 && msg.Header.Get("Status") == "503" }

// Sleep waits for d, or returns the cause of ctx's end.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
