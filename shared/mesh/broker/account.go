package broker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// What an account is taken to have if it requires a size of every stream, and sets no total.
const assumedDisk, assumedMemory = 16 << 30, 4 << 30

// Account is an account's use and limits for streams with some number of copies. Limits and reservations are those of one copy.
type Account struct{ jetstream.Tier }

// ReadAccount asks the broker.
func ReadAccount(ctx context.Context, js jetstream.JetStream, copies int) (Account, error) {
	info, err := js.AccountInfo(ctx)
	if err != nil {
		return Account{}, err
	}
	return accountOf(info, max(copies, 1)), nil
}

// accountOf allows for tiers, as managed services have them. A tier's limits count a stream once, and plain ones count each copy.
func accountOf(info *jetstream.AccountInfo, copies int) Account {
	if tier, tiered := info.Tiers["R"+strconv.Itoa(copies)]; tiered {
		return Account{tier}
	}
	a := Account{info.Tier}
	for _, limit := range []*int64{&a.Limits.MaxStore, &a.Limits.MaxMemory} {
		if *limit > 0 {
			*limit /= int64(copies)
		}
	}
	return a
}

// Room gives the account's limits for a kind of storage, in all and for one stream. Each is 0 or less if there is none.
func (a Account) Room(storage jetstream.StorageType) (total, each, reserved int64) {
	if storage == jetstream.MemoryStorage {
		return a.Limits.MaxMemory, a.Limits.MemoryMaxStreamBytes, int64(a.ReservedMemory)
	}
	return a.Limits.MaxStore, a.Limits.StoreMaxStreamBytes, int64(a.ReservedStore)
}

// Size is the MaxBytes that this account gives a stream whose size is not the user's choice. It is 0 if that needs none.
func (a Account) Size(config jetstream.StreamConfig) int64 {
	size := max(config.MaxBytes, 0)
	total, each, _ := a.Room(config.Storage)
	if a.Limits.MaxBytesRequired {
		if total <= 0 && config.Storage == jetstream.MemoryStorage {
			total = assumedMemory
		} else if total <= 0 {
			total = assumedDisk
		}
		if portion := wire.Portion(config, total); size == 0 || portion < size {
			size = portion
		}
	}
	if each > 0 {
		size = min(size, each)
	}
	return size
}

// StreamMaker creates a stream, or also updates one.
type StreamMaker func(context.Context, jetstream.StreamConfig) (jetstream.Stream, error)

// MakeStream waits for servers that are briefly offline, and gives a stream without MaxBytes a size if the account requires one.
func MakeStream(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig, makeStream StreamMaker) (stream jetstream.Stream, err error) {
	err = place(ctx, config.Replicas, func() (err error) {
		stream, err = makeSized(ctx, js, config, makeStream)
		return err
	})
	return stream, err
}

// makeSized lets a stream that has been given a size keep it.
func makeSized(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig, makeStream StreamMaker) (jetstream.Stream, error) {
	stream, err := makeStream(ctx, config)
	switch {
	case hasCode(err, codeStreamTooLarge):
		return nil, fmt.Errorf("it needs %d bytes, which is more than the account allows one stream; lower queue.max_bytes or tasks.max_enqueued_bytes, "+
			"or raise the account's memory_max_stream_bytes or disk_max_stream_bytes: %w", config.MaxBytes, err)
	case !hasCode(err, codeMaxBytesRequired):
		return stream, err
	}
	if !wire.MayDropOldest(config.Name) {
		config.Discard = jetstream.DiscardNew
	}
	account, err := ReadAccount(ctx, js, config.Replicas)
	if err != nil {
		return nil, err
	}
	config.MaxBytes = account.Size(config)
	stream, err = js.Stream(ctx, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return createSized(ctx, js, config)
	}
	if err != nil {
		return nil, err
	}
	if info := stream.CachedInfo(); info.Config.MaxBytes > 0 {
		config.MaxBytes = info.Config.MaxBytes
	} else { // It is older than the requirement, and must not lose what it holds.
		config.MaxBytes = max(config.MaxBytes, 2*int64(info.State.Bytes))
	}
	return makeStream(ctx, config)
}

// createSized settles for less where the broker cannot reserve all of MaxBytes. Another process may be first, with another size.
func createSized(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (jetstream.Stream, error) {
	least := wire.LeastSize(config)
	for {
		stream, err := js.CreateStream(ctx, config)
		switch {
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
			return js.Stream(ctx, config.Name)
		case !Full(err) || config.MaxBytes <= 0:
			return stream, err
		case config.MaxBytes/2 < least:
			return nil, fmt.Errorf("the broker cannot reserve %d bytes for stream %s; raise its limits or the account's, or remove a model: %w", config.MaxBytes, config.Name, err)
		}
		config.MaxBytes /= 2
	}
}
