package task

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// maxConfirming bounds the streams that one caller confirms at a time.
const maxConfirming = 16

// confirm makes sure that the reads which follow see all that has happened to the tasks of some models.
// It costs a cluster a write to each of their streams, and a single server nothing. See broker.Conn.Confirm.
func (s *Store) confirm(ctx context.Context, models ...string) error {
	if !s.conn.Clustered() {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConfirming)
	for _, model := range models {
		for _, stream := range []string{wire.RecordsName(model), wire.StreamName(infer.Tasks, model)} {
			group.Go(func() error {
				return s.throughElections(ctx, func() error { return s.conn.Confirm(ctx, stream) })
			})
		}
	}
	return group.Wait()
}

func (s *Store) confirmedRecord(ctx context.Context, task id) (*document, error) {
	if err := s.confirm(ctx, task.model); err != nil {
		return nil, err
	}
	return s.readRecord(ctx, task)
}

// find returns what speaks for a task, or nil. A broker that is cut off may answer with an earlier state, or with
// none, so it asks again after a confirmation, unless the task has succeeded, which nothing follows, or
// the caller is content with a state that may be out of date.
func (s *Store) find(ctx context.Context, task id, content func(State) bool) (*document, error) {
	found, err := s.existing(ctx, task)
	if err != nil || !s.conn.Clustered() || found != nil && (found.State == Succeeded || content(found.State)) {
		return found, err
	}
	if err := s.confirm(ctx, task.model); err != nil {
		return nil, err
	}
	return s.existing(ctx, task)
}

// latest is find for a caller who needs to be sure.
func (s *Store) latest(ctx context.Context, task id) (*document, error) {
	return s.find(ctx, task, func(State) bool { return false })
}
