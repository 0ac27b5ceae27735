package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

const (
	connectWait = 2 * time.Second
	requestWait = 15 * time.Second
)

// Broker checks the broker, its room and its syncing. One that is not required may be absent, as before `jetinfer up`.
func Broker(ctx context.Context, address broker.Address, required bool) []Finding {
	connecting, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	conn, err := broker.Connect(connecting, address, "jetinfer doctor", slog.New(slog.DiscardHandler))
	if err != nil {
		return []Finding{unreachable(address, required, err)}
	}
	defer conn.Close()
	ctx, cancel = context.WithTimeout(ctx, requestWait)
	defer cancel()
	reached := Finding{Check: "broker", Verdict: OK, Detail: fmt.Sprintf("NATS %s at %v", conn.NATS.ConnectedServerVersion(), address)}
	if conn.BehindLeaf() {
		reached.Detail += fmt.Sprintf(", a leaf node that reaches the JetStream of domain %q", address.Domain)
	} else if domain := conn.NATS.ConnectedDomain(); domain != "" {
		reached.Detail += fmt.Sprintf(", with the JetStream of domain %q", domain)
	}
	return slices.Concat([]Finding{reached}, room(ctx, conn), []Finding{syncing(conn)})
}

func unreachable(address broker.Address, required bool, err error) Finding {
	const check = "broker"
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return Finding{check, Fail, err.Error(), "give the authority that signed its certificate with --nats-ca, and use a host name that the certificate has"}
	case errors.Is(err, broker.ErrTooOld):
		return Finding{check, Fail, err.Error(), "upgrade every server, or run `jetinfer broker` instead"}
	case errors.Is(err, broker.ErrNotOperator):
		return Finding{check, Fail, err.Error(), "run this as the user who started the broker, or put an operator's key in --nats"}
	case errors.Is(err, broker.ErrNoDomain):
		return Finding{"jetstream", Fail, fmt.Sprintf("no JetStream of domain %q answers through %v", address.Domain, address),
			"set --nats-domain to the domain in the broker's jetstream block, and look at the leaf node's log"}
	case errors.Is(err, broker.ErrNotReady):
		return Finding{"jetstream", Fail, fmt.Sprintf("the broker at %v answers, but %v", address, broker.ErrNotReady),
			"see that most of the cluster's servers run and reach each other, and that any leaf node has its link; if they have just started, try again"}
	case errors.Is(err, broker.ErrSmallLeaf):
		return Finding{check, Fail, err.Error(), "add that line, and restart the leaf node"}
	case errors.Is(err, broker.ErrNoJetStream):
		return Finding{"jetstream", Fail, fmt.Sprintf("the broker at %v has no JetStream for this account", address),
			"start nats-server with -js, or add `jetstream {}` to its configuration and `jetstream: enabled` to the account; behind a leaf node, set --nats-domain"}
	case errors.Is(err, nats.ErrAuthorization):
		return Finding{check, Fail, fmt.Sprintf("the broker at %v refuses these credentials", address),
			"put a user and password, or a token, in --nats: nats://USER:PASSWORD@HOST:PORT"}
	case !broker.Transient(err):
		return Finding{check, Fail, err.Error(), "set --nats to a broker's URL, as in " + broker.DefaultURL}
	case required:
		return Finding{check, Fail, fmt.Sprintf("none answers at %v", address), "start one with `jetinfer broker`, or correct --nats"}
	default:
		return Finding{check, Note, fmt.Sprintf("none runs at %v, so JetStream's limits and syncing were not checked", address),
			"`jetinfer up` and `jetinfer broker` start one; --nats names another"}
	}
}

func syncing(conn *broker.Conn) Finding {
	if !conn.MaySync() {
		return Finding{"sync", Warn, "the broker syncs every two minutes, so a power cut can lose accepted tasks", "start it without `--sync interval`"}
	}
	return Finding{"sync", Note, "NATS does not tell whether it syncs each write; jetinfer's own broker does by default",
		"on any other nats-server, set `sync_interval: always` in the jetstream block"}
}
