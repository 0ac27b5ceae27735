package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// PutAll is Put for records that must change together, each of which has a state. The broker stores
// all of them or none, and no Catalog ever shows a part. It updates the map to what was stored.
func (r *Registry) PutAll(ctx context.Context, records map[string]Record) error {
	if len(records) == 0 {
		return nil
	}
	if err := r.allowAtomic(ctx); err != nil {
		return fmt.Errorf("preparing stream %s: %w", wire.ModelsStream, err)
	}
	names := slices.Sorted(maps.Keys(records))
	messages := make([]*nats.Msg, len(names))
	for i, name := range names {
		value, err := json.Marshal(storedRecord{Format: recordFormat, Record: records[name], Following: len(names) - 1 - i})
		if err != nil {
			return fmt.Errorf("storing model %q: %w", name, err)
		}
		messages[i] = nats.NewMsg(r.conn.InDomain(wire.ModelSubject(name)))
		messages[i].Data = value
		messages[i].Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(records[name].sequence, 10))
	}
	last, err := r.conn.PublishAtomic(ctx, messages)
	if broker.Outdated(err) {
		return r.explainRefusal(ctx, records)
	}
	if err != nil {
		return fmt.Errorf("storing the models: %w", err)
	}
	for i, name := range names {
		record := records[name]
		record.sequence = last - uint64(len(names)-1-i)
		records[name] = record
	}
	return nil
}

// allowAtomic turns on what a key-value bucket is made without.
func (r *Registry) allowAtomic(ctx context.Context) error {
	stream, err := r.conn.JS.Stream(ctx, wire.ModelsStream)
	if err != nil || stream.CachedInfo().Config.AllowAtomicPublish {
		return err
	}
	config := stream.CachedInfo().Config
	config.AllowAtomicPublish = true
	return broker.UpdateStream(ctx, r.conn.JS, config)
}

// explainRefusal names the record that was changed meanwhile, which the broker does not.
func (r *Registry) explainRefusal(ctx context.Context, records map[string]Record) error {
	for name, record := range records {
		if err := r.Confirm(ctx, name, record); errors.Is(err, ErrChanged) {
			return err
		}
	}
	return fmt.Errorf("a model %w", ErrChanged)
}

// endOfBatch returns the sequence number of the last entry that was stored together with this one.
func endOfBatch(entry jetstream.KeyValueEntry) uint64 {
	var stored struct {
		Following int `json:"following"`
	}
	_ = json.Unmarshal(entry.Value(), &stored) // A deletion has no value, and damage is reported where the record is read.
	return entry.Revision() + uint64(min(max(stored.Following, 0), broker.MaxAtomic))
}
