// Package registry keeps model specs and files in JetStream, so that a replica
// needs only the broker's address and a model's name.
package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	recordFormat   = 1
	restoreTimeout = 5 * time.Second
	// restoreWait keeps those who ask for a restore from waiting out its timeout, as they would during an election.
	restoreWait = time.Second
)

// ErrChanged means that a record is no longer as it was read.
var ErrChanged = errors.New("was changed by another push or remove meanwhile; try again")

// Record is what the mesh knows under one name. Either field may be nil.
type Record struct {
	// Active is what callers get.
	Active *spec.Model `json:"active,omitempty"`
	// Staged is what a push wants to make active. Replicas load it and report how that went.
	Staged *spec.Model `json:"staged,omitempty"`
	// Unloaded means that an operator has had the replicas drop Active. Its live calls are refused, and its tasks wait.
	Unloaded bool `json:"unloaded,omitempty"`
	// sequence is the record's place in the bucket, and 0 for one that is not stored.
	sequence uint64
}

// States lists Active and Staged, where they exist.
func (r Record) States() []*spec.Model {
	var states []*spec.Model
	for _, model := range []*spec.Model{r.Active, r.Staged} {
		if model != nil {
			states = append(states, model)
		}
	}
	return states
}

// Sequence orders the writes to the registry: that of a later write is higher.
func (r Record) Sequence() uint64 { return r.sequence }

type storedRecord struct {
	Format int `json:"format"`
	Record
	// Following counts the records that PutAll stored with this one, and after it.
	Following int `json:"following,omitempty"`
}

// Registry reads and writes records and files.
type Registry struct {
	conn     *broker.Conn
	records  jetstream.KeyValue
	files    *payload.Bucket
	restores singleflight.Group
}

// Found begins a mesh that keeps the given number of copies of everything, or with 0 the number that suits
// the broker. It leaves one that exists as it is.
func Found(ctx context.Context, conn *broker.Conn, copies int) error {
	_, err := openRecords(ctx, conn, copies)
	return err
}

// Open creates the registry's bucket if this is the first process to need it.
func Open(ctx context.Context, conn *broker.Conn) (*Registry, error) {
	records, err := openRecords(ctx, conn, 0)
	if err != nil {
		return nil, err
	}
	return &Registry{conn: conn, records: records, files: payload.NewBucket(conn, wire.FilesBucket())}, nil
}

func openRecords(ctx context.Context, conn *broker.Conn, copies int) (jetstream.KeyValue, error) {
	records, err := conn.OpenModels(ctx, copies)
	if err != nil {
		return nil, fmt.Errorf("opening bucket %s: %w", wire.ModelsBucket().Bucket, err)
	}
	return records, nil
}

// Get reads one record from the broker. An unknown name gives the zero Record.
func (r *Registry) Get(ctx context.Context, name string) (Record, error) {
	if spec.CheckName(name) != nil {
		return Record{}, nil
	}
	entry, err := r.records.Get(ctx, name)
	if errors.Is(err, nats.ErrNoResponders) { // A bucket that has been given copies no longer takes this handle's direct reads.
		var reopened jetstream.KeyValue
		reopened, err = r.conn.JS.KeyValue(ctx, r.records.Bucket())
		if err == nil {
			entry, err = reopened.Get(ctx, name)
		}
	}
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return Record{}, nil
	}
	if err != nil {
		return Record{}, fmt.Errorf("reading model %q: %w", name, err)
	}
	return decode(entry)
}

// All reads every record from the broker.
func (r *Registry) All(ctx context.Context) (map[string]Record, error) {
	var damage error
	records := map[string]Record{}
	err := r.watch(ctx, func(entry jetstream.KeyValueEntry) { damage = errors.Join(damage, apply(records, entry)) }, func() bool { return false })
	if err != nil {
		return nil, fmt.Errorf("listing models: %w", err)
	}
	return records, damage
}

// Put replaces a record that came from Get, All or Put, and returns it as stored. It
// fails if someone else has changed it since. A record without states is deleted.
func (r *Registry) Put(ctx context.Context, name string, record Record) (Record, error) {
	value, err := json.Marshal(storedRecord{Format: recordFormat, Record: record})
	switch {
	case err != nil:
	case len(record.States()) == 0:
		record.sequence, err = 0, r.records.Delete(ctx, name, jetstream.LastRevision(record.sequence))
	case record.sequence == 0:
		record.sequence, err = r.records.Create(ctx, name, value)
	default:
		record.sequence, err = r.records.Update(ctx, name, value, record.sequence)
	}
	switch {
	case errors.Is(err, jetstream.ErrKeyExists), errors.Is(err, jetstream.ErrKeyRevisionMismatch):
		return Record{}, fmt.Errorf("model %q %w", name, ErrChanged)
	case errors.Is(err, nats.ErrMaxPayload):
		return Record{}, fmt.Errorf("the record of model %q takes %d bytes, more than one message; its folder has too many files", name, len(value))
	case err != nil:
		return Record{}, fmt.Errorf("storing model %q: %w", name, err)
	}
	return record, nil
}

// Confirm returns ErrChanged if Put would, and writes nothing.
func (r *Registry) Confirm(ctx context.Context, name string, record Record) error {
	stored, err := r.Get(ctx, name)
	if err == nil && stored.sequence != record.sequence {
		return fmt.Errorf("model %q %w", name, ErrChanged)
	}
	return err
}

// RestoreQueues creates again the missing queues of a model that is still registered. If that takes long, it goes on in the background.
func (r *Registry) RestoreQueues(name string) error {
	restored := r.restores.DoChan(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), restoreTimeout)
		defer cancel()
		record, err := r.Get(ctx, name)
		if err != nil || record.Active == nil {
			return nil, err
		}
		return nil, queue.Restore(ctx, r.conn.JS, record.Active)
	})
	select {
	case result := <-restored:
		return result.Err
	case <-time.After(restoreWait):
		return fmt.Errorf("restoring the queues of model %q: %w", name, nats.ErrTimeout)
	}
}

func decode(entry jetstream.KeyValueEntry) (Record, error) {
	var stored storedRecord
	err := json.Unmarshal(entry.Value(), &stored)
	if stored.Format > recordFormat {
		return Record{}, fmt.Errorf("model %q is stored in format %d, and this jetinfer reads up to %d; upgrade it", entry.Key(), stored.Format, recordFormat)
	}
	for _, model := range stored.States() {
		if len(model.Versions) == 0 {
			err = errors.Join(err, errors.New("it has no versions"))
		}
	}
	if err != nil {
		return Record{}, fmt.Errorf("the record of model %q is damaged: %w", entry.Key(), err)
	}
	stored.sequence = entry.Revision()
	return stored.Record, nil
}
