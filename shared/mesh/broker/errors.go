package broker

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// JetStream error codes that nats.go has no names for.
const (
	codeAccountResources     jetstream.ErrorCode = 10002
	codeIncompleteResults    jetstream.ErrorCode = 10004
	codeNoPeers              jetstream.ErrorCode = 10005
	codeClusterNotReady      jetstream.ErrorCode = 10008
	codeNotLeader            jetstream.ErrorCode = 10009
	codeNoResources          jetstream.ErrorCode = 10023
	codeNoMemory             jetstream.ErrorCode = 10028
	codeNoStorage            jetstream.ErrorCode = 10047
	codeInvalidStream        jetstream.ErrorCode = 10052
	codeNotClustered         jetstream.ErrorCode = 10074
	codeStoreFailed          jetstream.ErrorCode = 10077
	codeMaxBytesRequired     jetstream.ErrorCode = 10113
	codeStreamOffline        jetstream.ErrorCode = 10118
	codeConsumerOffline      jetstream.ErrorCode = 10119
	codeNoTier               jetstream.ErrorCode = 10120
	codeStreamTooLarge       jetstream.ErrorCode = 10122
	codeDuplicateInFlight    jetstream.ErrorCode = 10158
	codeLastSequenceNotReady jetstream.ErrorCode = 10163
	codeSubjectInFlight      jetstream.ErrorCode = 10164
	codeInboundFull          jetstream.ErrorCode = 10167
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// Full reports whether a write was refused because a stream, or the broker, has no room.
func Full(err error) bool {
	switch {
	case hasCode(err, codeStoreFailed): // Other store failures share this code.
		return strings.Contains(err.Error(), "maximum") || strings.Contains(err.Error(), "no space")
	case hasCode(err, codeNoPeers): // So do a cluster's other reasons to place no stream.
		return strings.Contains(err.Error(), "insufficient storage")
	default:
		return hasCode(err, codeAccountResources, codeNoResources, codeNoMemory, codeNoStorage, codeInboundFull)
	}
}

// StreamFull is Full for a stream that has reached its own MaxBytes, where room elsewhere would not help.
func StreamFull(err error) bool {
	return hasCode(err, codeStoreFailed) && strings.Contains(err.Error(), "maximum bytes")
}

// Outdated reports whether a write was refused because its subject's last sequence is not the expected one.
func Outdated(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence)
}

// Transient reports whether an error comes from a broker that is away, starting, stopping or electing a leader. So does a
// cluster's refusal of a write while another to its subject is undecided: that one may yet fail, so it is not Outdated.
func Transient(err error) bool {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.Code == http.StatusServiceUnavailable && api.ErrorCode == 0 || // A proposal failed.
			api.ErrorCode == codeStoreFailed && strings.Contains(api.Description, "closed") ||
			hasCode(err, codeIncompleteResults, codeClusterNotReady, codeNotLeader, codeStreamOffline, codeConsumerOffline,
				codeDuplicateInFlight, codeLastSequenceNotReady, codeSubjectInFlight,
				jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount)
	}
	// A publish that fills the client's buffer writes to the socket itself, and may be the first to find it broken.
	if _, network := errors.AsType[*net.OpError](err); network {
		return true
	}
	return slices.ContainsFunc([]error{
		nats.ErrNoServers, nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, nats.ErrDisconnected,
		nats.ErrTimeout, nats.ErrNoResponders, jetstream.ErrNoStreamResponse, context.DeadlineExceeded, io.EOF,
		nats.ErrStaleConnection, jetstream.ErrAsyncPublishTimeout, errInterrupted, errBatchIgnored, ErrNoDomain,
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
