package batches

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// SweepInterval is how often Sweep is due while anything is stored.
	SweepInterval = time.Minute
	// orphanAge is far longer than an upload may take. Younger content may be on its way to becoming a file.
	orphanAge = time.Hour
	// maxEnded bounds the ended batches that are kept for one key. The oldest go first.
	maxEnded = 10_000
)

// Sweep deletes what has expired by now, and the content that nothing refers to. Any number of processes may do so at once.
func (s *Store) Sweep(ctx context.Context, now time.Time) error {
	files, err := s.listFiles(ctx, wire.Any)
	if err != nil {
		return err
	}
	ended, err := s.list(ctx, wire.BatchEnded, wire.Any, wire.Any, wire.Any)
	if err != nil {
		return err
	}
	var expired []string
	for _, file := range files {
		if passed(file[atFileExpiry], now) {
			expired = append(expired, wire.BatchFile.Subject(file...))
		}
	}
	for i, batch := range ended {
		surplus := i+maxEnded < len(ended) && ended[i+maxEnded][0] == batch[0] // They are sorted by owner, and then by age.
		if surplus || passed(batch[atBatchExpiry], now) {
			expired = append(expired, wire.BatchEnded.Subject(batch...))
		}
	}
	for _, subject := range expired {
		if err := s.purge(ctx, subject); err != nil {
			return err
		}
	}
	firstChunks, err := s.list(ctx, wire.BatchChunk, wire.Any, "0")
	if err != nil {
		return err
	}
	old := slices.DeleteFunc(column(firstChunks, 0), func(name string) bool { return now.Sub(tokenTime(name)) < orphanAge })
	return s.dropUnused(ctx, old...)
}

// dropUnused deletes those of the named contents that no file and no unfinished batch refers to.
func (s *Store) dropUnused(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		return nil
	}
	if err := s.confirm(ctx); err != nil {
		return err
	}
	// Content passes from a batch to its files, and from a file to a batch. Looking at batches before and after sees it either way.
	before, err := s.listOpen(ctx, wire.Any)
	if err != nil {
		return err
	}
	files, err := s.listFiles(ctx, wire.Any)
	if err != nil {
		return err
	}
	after, err := s.listOpen(ctx, wire.Any)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, file := range files {
		used[file[atContent]] = true
	}
	for _, batch := range slices.Concat(before, after) {
		token := strings.TrimPrefix(batch[atID], batchPrefix)
		used[batch[atContent]], used[token+outputSuffix], used[token+errorsSuffix] = true, true, true
	}
	for _, name := range names {
		if used[name] {
			continue
		}
		if err := s.purgeContent(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
