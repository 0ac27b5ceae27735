package batches

import (
	"context"
	"errors"
	"math"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Files take from the same storage as tasks and models, and nothing is set aside for them. They keep to these rules:
//
//   - Together they have at most a quarter of the broker's limit, and never its last tenth, which is for pushes.
//     If their stream has a size of its own, they keep to nine tenths of that too.
//   - A key may upload while as much of that stays free as it holds. Alone it thus gets half, the next key a quarter, and so on.
//   - Its batches begin new lines while an eighth as much stays free as it holds, so outputs fit where uploads no longer do.
//     The answers of lines that have begun are always stored.
const (
	filesShare, pushShare    = 4, 10
	uploadSpare, outputSpare = 1, 8
	// assumedLimit stands in for the limit of a broker that tells none.
	assumedLimit = 80 << 30
	// maxFiles bounds those of one key, outputs included.
	maxFiles = 10_000
)

// room is how many bytes all files take, and how many more they may.
type room struct{ taken, free int64 }

func (s *Store) measure(ctx context.Context) (room, error) {
	if s.conn.DiskFull() {
		return room{}, infer.Errorf(infer.QueueFull, "%v", broker.ErrDiskFull)
	}
	var r room
	err := s.exchange(ctx, func(ctx context.Context) error {
		r = room{free: math.MaxInt64}
		stream, err := s.conn.JS.Stream(ctx, wire.BatchesStream)
		if err == nil {
			r.taken = int64(stream.CachedInfo().State.Bytes)
			if own := stream.CachedInfo().Config.MaxBytes; own > 0 {
				r.free = own - own/pushShare - r.taken
			}
		} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		free, err := s.brokerRoom(ctx, r.taken)
		r.free = min(r.free, free)
		return err
	})
	return r, broker.Explain(err)
}

// brokerRoom is how many more bytes the broker's limit leaves for files.
func (s *Store) brokerRoom(ctx context.Context, taken int64) (int64, error) {
	limit, known, err := s.conn.StorageLimit(ctx)
	if err != nil || !known {
		return assumedLimit/filesShare - taken, err
	}
	copies, err := broker.Copies(ctx, s.conn.JS)
	if err != nil {
		return 0, err
	}
	account, err := broker.ReadAccount(ctx, s.conn.JS, copies)
	return min(limit/filesShare-taken, limit-limit/pushShare-int64(account.Store)/int64(max(copies, 1))), err
}

// checkRoom gives QueueFull unless a key may hold more bytes. stored are in the stream already, but are no file's yet.
func (s *Store) checkRoom(ctx context.Context, owner string, stored, more, spare int64) error {
	r, err := s.measure(ctx)
	if err != nil || (r.taken+more)/spare <= r.free-more { // No key holds more than all.
		return err
	}
	held, err := s.held(ctx, owner)
	if err != nil || (held+stored+more)/spare <= r.free-more {
		return err
	}
	return infer.Errorf(infer.QueueFull, "the storage for files is full: yours take %.1f MiB, and %.1f MiB are left, of which some is kept for others; "+
		"delete files, or give the broker more", float64(held)/(1<<20), float64(max(r.free-more, 0))/(1<<20))
}

// held is the size of a key's files, and of all that its unfinished batches keep.
func (s *Store) held(ctx context.Context, owner string) (total int64, err error) {
	open, err := s.openBatches(ctx, ownerToken(owner))
	if err != nil {
		return 0, err
	}
	sizes := map[string]int64{}
	for _, b := range open {
		for _, content := range []Content{b.Input, b.Output.Content, b.Errors.Content} {
			sizes[content.Name] = content.Bytes
		}
	}
	files, err := s.listFiles(ctx, ownerToken(owner))
	for _, file := range files {
		sizes[file[atContent]], _ = strconv.ParseInt(file[atFileSize], 10, 64)
	}
	for _, size := range sizes {
		total += size
	}
	return total, err
}

func (s *Store) checkCount(ctx context.Context, owner string) error {
	files, err := s.listFiles(ctx, ownerToken(owner))
	if len(files) >= maxFiles {
		return infer.Errorf(infer.QueueFull, "you have %d files, and the limit is %d; delete some", len(files), maxFiles)
	}
	return err
}

func (s *Store) checkUpload(ctx context.Context, owner string, stored, more int64) error {
	if stored == 0 {
		if err := s.checkCount(ctx, owner); err != nil {
			return err
		}
	}
	return s.checkRoom(ctx, owner, stored, more, uploadSpare)
}

func (s *Store) checkCreate(ctx context.Context, owner string) error {
	open, err := s.listOpen(ctx, ownerToken(owner))
	if err != nil {
		return err
	}
	if len(open) >= maxUnfinished {
		return infer.Errorf(infer.QueueFull, "you have %d unfinished batches, which is the limit; wait for one, or cancel one", len(open))
	}
	if err := s.checkCount(ctx, owner); err != nil {
		return err
	}
	return s.CheckOutputRoom(ctx, owner)
}

// CheckOutputRoom gives QueueFull while a key's batches must begin no further lines.
func (s *Store) CheckOutputRoom(ctx context.Context, owner string) error {
	return s.checkRoom(ctx, owner, 0, 0, outputSpare)
}
