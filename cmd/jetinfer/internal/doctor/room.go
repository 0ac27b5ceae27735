package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/picture"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// A model that takes files reserves this much by default.
	modelMemory = 80 * spec.MiB
	modelDisk   = 128 * spec.MiB
	// usualWindow is the duplicate window that a stream gets from a server which does not limit it.
	usualWindow = 2 * time.Minute
)

// demand is the streams that another model would add, with the shared ones that the mesh has yet to make.
type demand struct {
	account       broker.Account
	copies        int
	model, shared []jetstream.StreamConfig
}

// expectedCopies is the mesh's number of copies, or what a mesh would get that began now.
func expectedCopies(ctx context.Context, conn *broker.Conn) (int, error) {
	if _, err := conn.JS.Stream(ctx, wire.ModelsStream); conn.Clustered() && errors.Is(err, jetstream.ErrStreamNotFound) {
		if _, err := reserveBriefly(ctx, conn.JS, jetstream.StreamConfig{MaxBytes: wire.MaxMessageSize, Replicas: broker.ClusterCopies}); err == nil {
			return broker.ClusterCopies, nil
		}
	}
	return broker.Copies(ctx, conn.JS)
}

func readDemand(ctx context.Context, conn *broker.Conn) (d demand, err error) {
	js := conn.JS
	d.copies, err = expectedCopies(ctx, conn)
	if err != nil {
		return d, err
	}
	d.account, err = broker.ReadAccount(ctx, js, d.copies)
	if err != nil {
		return d, err
	}
	version := &spec.Version{}
	version.Queue.MaxBytes, version.Tasks.MaxEnqueuedBytes = int64(modelMemory), int64(modelDisk)
	d.model, d.shared = wire.Streams(&spec.Model{Name: "another", Versions: []*spec.Version{version}}), wire.CommonStreams()
	names := js.StreamNames(ctx)
	for name := range names.Name() {
		d.shared = slices.DeleteFunc(d.shared, func(config jetstream.StreamConfig) bool { return config.Name == name })
	}
	return d, names.Err()
}

// bytes is what the streams reserve. Where the account requires no sizes, buckets make do with what is left.
func (d demand) bytes(storage jetstream.StorageType) (sum int64) {
	for _, config := range d.model {
		if config.Storage == storage && config.MaxBytes > 0 {
			sum += config.MaxBytes
		} else if config.Storage == storage {
			sum += d.account.Size(config)
		}
	}
	for _, config := range d.shared {
		if config.Storage == storage && d.account.Limits.MaxBytesRequired {
			sum += d.account.Size(config)
		}
	}
	return sum
}

// resource is a kind of storage, with the settings that govern it.
type resource struct {
	storage                     jetstream.StorageType
	largest                     spec.Size
	of, server, stream, inModel string
}

func room(ctx context.Context, conn *broker.Conn) []Finding {
	const check = "jetstream"
	d, err := readDemand(ctx, conn)
	if err != nil {
		return []Finding{{check, Fail, "its state cannot be read: " + err.Error(), "look at the broker's log"}}
	}
	account := d.account
	usage := fmt.Sprintf("%d streams reserve %s of memory and %s of disk", account.Streams,
		picture.Bytes(int64(account.ReservedMemory)), picture.Bytes(int64(account.ReservedStore)))
	// A mesh with streams may be serving all that it is meant to.
	full := Warn
	if account.Streams == 0 {
		full = Fail
	}
	if most, more := account.Limits.MaxStreams, len(d.model)+len(d.shared); most > 0 && account.Streams+more > most {
		return []Finding{{check, full, fmt.Sprintf("%s; the account allows %d, and with another model the mesh needs %d more", usage, most, more), "raise the account's max_streams"}}
	}
	var window time.Duration
	for _, r := range []resource{
		{jetstream.MemoryStorage, modelMemory, "memory", "max_memory_store", "memory_max_stream_bytes", "queue.max_bytes"},
		{jetstream.FileStorage, modelDisk, "disk", "max_file_store", "disk_max_stream_bytes", "tasks.max_enqueued_bytes"},
	} {
		need := d.bytes(r.storage)
		total, each, reserved := account.Room(r.storage)
		if each > 0 && each < int64(r.largest) {
			return []Finding{{check, Warn, fmt.Sprintf("%s; the account allows a stream %s of %s, and a model may ask for %v", usage, picture.Bytes(each), r.of, r.largest),
				fmt.Sprintf("raise the account's %s, or lower %s in model.yaml", r.stream, r.inModel)}}
		} else if each <= 0 {
			each = need
		}
		window, err = reserveBriefly(ctx, conn.JS, jetstream.StreamConfig{Storage: r.storage, MaxBytes: min(need, each), Replicas: d.copies})
		if broker.Full(err) || total > 0 && reserved+need > total {
			return []Finding{{check, full, fmt.Sprintf("%s; there is no room for the %s of %s that the mesh may reserve with another model", usage, picture.Bytes(need), r.of),
				fmt.Sprintf("raise %s in the broker's jetstream block, and the account's limit if it has one, or lower %s in model.yaml", r.server, r.inModel)}}
		} else if err != nil {
			return []Finding{{check, Fail, fmt.Sprintf("a stream on %s cannot be made: %v", r.of, err), "let this user create and delete streams, and look at the broker's log"}}
		}
	}
	return append([]Finding{{Check: check, Verdict: OK, Detail: usage + "; there is room for another model"}}, d.notes(window)...)
}

// notes tells what differs on this account.
func (d demand) notes(window time.Duration) (notes []Finding) {
	if d.account.Limits.MaxBytesRequired {
		size := func(config jetstream.StreamConfig) string { return picture.Bytes(d.account.Size(config)) }
		notes = append(notes, Finding{"sizes", Note,
			fmt.Sprintf("the account requires a size of each stream; new ones get %s for all model files, and %s for each model's results",
				size(wire.ObjectStream(wire.FilesBucket())), size(jetstream.StreamConfig{Name: wire.RecordsName("")})),
			"`nats stream edit NAME --max-bytes SIZE` enlarges one, and pushes keep that"})
	}
	if window < usualWindow {
		notes = append(notes, Finding{"duplicates", Note,
			fmt.Sprintf("the broker remembers a message's id for %v; tasks do not depend on that, but webhooks and announcements may be repeated more often", window),
			"have receivers skip a Webhook-Id that they have seen, as on any broker"})
	}
	return notes
}

// reserveBriefly makes an empty stream and deletes it, since NATS tells clients nothing of its server-wide limits.
// It returns the duplicate window that the stream was given.
func reserveBriefly(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (time.Duration, error) {
	// An interrupt must not leave the stream behind.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestWait)
	defer cancel()
	config.Name = "jetinfer-doctor-" + nuid.Next()
	stream, err := js.CreateStream(ctx, config)
	if err != nil {
		return 0, err
	}
	return stream.CachedInfo().Config.Duplicates, js.DeleteStream(ctx, config.Name)
}
