package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/picture"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

const (
	connectWait = 2 * time.Second
	requestWait = 15 * time.Second

	// A model that takes files reserves this much by default, and adds this many streams.
	modelMemory  = 80 * spec.MiB
	modelDisk    = 128 * spec.MiB
	modelStreams = 4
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
	return []Finding{reached, room(ctx, conn.JS), syncing(conn)}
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
	case errors.Is(err, broker.ErrNoJetStream):
		return Finding{"jetstream", Fail, fmt.Sprintf("the broker at %v has no JetStream for this account", address),
			"start nats-server with -js, or add `jetstream {}` to its configuration and `jetstream: enabled` to the account"}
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

func room(ctx context.Context, js jetstream.JetStream) Finding {
	const check = "jetstream"
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return Finding{check, Fail, "its state cannot be read: " + err.Error(), "look at the broker's log"}
	}
	usage := fmt.Sprintf("%d streams reserve %s of memory and %s of disk", account.Streams,
		picture.Bytes(int64(account.ReservedMemory)), picture.Bytes(int64(account.ReservedStore)))
	// A mesh with streams may be serving all that it is meant to.
	full := Warn
	if account.Streams == 0 {
		full = Fail
	}
	if most := account.Limits.MaxStreams; most > 0 && account.Streams+modelStreams > most {
		return Finding{check, full, fmt.Sprintf("%s; the account allows %d, and a model needs %d more", usage, most, modelStreams), "raise the account's max_streams"}
	}
	for _, need := range []struct {
		storage            jetstream.StorageType
		size               spec.Size
		of, setting, model string
	}{
		{jetstream.MemoryStorage, modelMemory, "memory", "max_memory_store", "queue.max_bytes"},
		{jetstream.FileStorage, modelDisk, "disk", "max_file_store", "tasks.max_enqueued_bytes"},
	} {
		if err := reserveBriefly(ctx, js, need.storage, need.size); broker.Full(err) {
			return Finding{check, full, fmt.Sprintf("%s; there is no room for the %v of %s that a model may reserve", usage, need.size, need.of),
				fmt.Sprintf("raise %s in the broker's jetstream block, and the account's limit if it has one, or lower %s in model.yaml", need.setting, need.model)}
		} else if err != nil {
			return Finding{check, Fail, fmt.Sprintf("a stream on %s cannot be made: %v", need.of, err), "let this user create and delete streams, and look at the broker's log"}
		}
	}
	return Finding{Check: check, Verdict: OK, Detail: usage + "; there is room for another model"}
}

// reserveBriefly makes an empty stream and deletes it, since NATS tells clients nothing of its server-wide limits.
func reserveBriefly(ctx context.Context, js jetstream.JetStream, storage jetstream.StorageType, size spec.Size) error {
	// An interrupt must not leave the stream behind.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestWait)
	defer cancel()
	name := "jetinfer-doctor-" + nuid.Next()
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Storage: storage, MaxBytes: int64(size)}); err != nil {
		return err
	}
	return js.DeleteStream(ctx, name)
}

func syncing(conn *broker.Conn) Finding {
	if !conn.MaySync() {
		return Finding{"sync", Warn, "the broker syncs every two minutes, so a power cut can lose accepted tasks", "start it without `--sync interval`"}
	}
	return Finding{"sync", Note, "NATS does not tell whether it syncs each write; jetinfer's own broker does by default",
		"on any other nats-server, set `sync_interval: always` in the jetstream block"}
}
