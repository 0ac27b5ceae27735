package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// maxFailedPushes keeps the list within one message. The oldest make room.
const maxFailedPushes = 32

// FailedPush is why the latest push of a model changed nothing. The mesh need not have the model. Its JSON form is stored data.
type FailedPush struct {
	// Model is empty for a failure that belongs to none, of which only the latest is kept.
	Model string `json:"model"`
	// Origin is the host and the folder that were pushed from.
	Origin string    `json:"origin"`
	Time   time.Time `json:"time"`
	Error  string    `json:"error"`
}

// FailedPushes lists them, oldest first.
func (r *Registry) FailedPushes(ctx context.Context) ([]FailedPush, error) {
	failed, _, err := r.readFailedPushes(ctx)
	return failed, err
}

// NotePushes drops the failures that are outdated, and adds those that are fresh. It reports whether that changed anything.
func (r *Registry) NotePushes(ctx context.Context, outdated func(FailedPush) bool, fresh ...FailedPush) (changed bool, err error) {
	for range switchTries {
		before, sequence, err := r.readFailedPushes(ctx)
		if err != nil {
			return false, err
		}
		after := slices.DeleteFunc(slices.Clone(before), outdated)
		if len(after) == len(before) && len(fresh) == 0 {
			return false, nil
		}
		after = append(after, fresh...)
		err = r.writeFailedPushes(ctx, after[max(len(after)-maxFailedPushes, 0):], sequence)
		if !errors.Is(err, jetstream.ErrKeyExists) && !errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
			return err == nil, err
		}
	}
	return false, fmt.Errorf("the list of failed pushes %w", ErrChanged)
}

func (r *Registry) readFailedPushes(ctx context.Context) (failed []FailedPush, sequence uint64, err error) {
	var entry jetstream.KeyValueEntry
	bucket, err := r.conn.JS.KeyValue(ctx, wire.FoldersBucket().Bucket)
	if err == nil {
		entry, err = bucket.Get(ctx, wire.FailedPushesKey)
	}
	if errors.Is(err, jetstream.ErrBucketNotFound) || errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, 0, nil
	}
	if err == nil {
		err = json.Unmarshal(entry.Value(), &failed)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("reading the list of failed pushes: %w", err)
	}
	return failed, entry.Revision(), nil
}

func (r *Registry) writeFailedPushes(ctx context.Context, failed []FailedPush, sequence uint64) error {
	value, err := json.Marshal(failed)
	if err != nil {
		return err
	}
	bucket, err := broker.OpenKeyValue(ctx, r.conn.JS, wire.FoldersBucket())
	if err == nil {
		_, err = bucket.Update(ctx, wire.FailedPushesKey, value, sequence)
	}
	return err
}
