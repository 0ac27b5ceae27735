package task

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// resultSuffix ends the name of a payload that is a result. Those of earlier releases count as inputs.
const resultSuffix = "-result"

// noLimit stands in for the broker's limit where only its streams have one.
const noLimit = 1 << 50

// usage is what one model's tasks take of the broker's storage, or a change in that.
type usage struct {
	// queued counts unfinished tasks, and inputs has their bytes.
	queued, inputs int64
	// records counts the tasks that have begun, and kept has the bytes of their records and results.
	records, kept int64
	// declared is the least that a result has, according to the signature.
	declared int64
}

func (u usage) plus(other usage) usage {
	return usage{u.queued + other.queued, u.inputs + other.inputs, u.records + other.records, u.kept + other.kept, max(u.declared, other.declared)}
}

func (u usage) bytes() int64 { return u.inputs + u.kept }

// owed is how many more bytes the model is expected to hold once its tasks have finished.
func (u usage) owed() int64 {
	result := max(u.declared, u.kept/max(u.records, 1))
	return max(u.queued*(result+taskOverhead)-u.inputs, 0)
}

// census is the state of the broker's storage. Its zero value stands for one whose limit is not known.
type census struct {
	known bool
	// used includes what belongs to no model's tasks.
	limit, used int64
	models      map[string]usage
	// bounds has the streams of tasks that have a size of their own, by name.
	bounds map[string]bound
}

// takeCensus lists the broker's streams, and the large payloads if there are any.
func (s *Store) takeCensus(ctx context.Context) (census, error) {
	states, c := map[string]jetstream.StreamState{}, census{models: map[string]usage{}, bounds: map[string]bound{}}
	streams := s.conn.JS.ListStreams(ctx)
	for info := range streams.Info() {
		if info.Config.Storage == jetstream.FileStorage {
			states[info.Config.Name] = info.State
			c.used += int64(info.State.Bytes)
		}
		if name := info.Config.Name; info.Config.MaxBytes > 0 && (name == payloadsStream() || strings.HasPrefix(name, wire.RecordsName(""))) {
			c.bounds[name] = boundOf(info)
		}
	}
	err := streams.Err()
	if err == nil {
		c.limit, c.known, err = s.conn.StorageLimit(ctx)
	}
	if !c.known && len(c.bounds) > 0 {
		c.limit, c.known = noLimit, true
	}
	if err != nil || !c.known {
		return census{}, err
	}
	records, _ := s.catalog.Records()
	for name, record := range records {
		if record.Active == nil {
			continue
		}
		entries, results := states[wire.StreamName(infer.Tasks, name)], states[wire.RecordsName(name)]
		c.models[name] = usage{
			queued: int64(entries.Msgs), inputs: int64(entries.Bytes), records: int64(results.Msgs), kept: int64(results.Bytes),
			declared: declaredResult(record.Active.Latest()),
		}
	}
	if states[payloadsStream()].Bytes == 0 {
		return c, nil
	}
	return c, s.countPayloads(ctx, c.models)
}

func (s *Store) countPayloads(ctx context.Context, models map[string]usage) error {
	bucket, err := s.payloads.Objects(ctx)
	if err != nil {
		return err
	}
	parts, err := bucket.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return err
	}
	for _, part := range parts {
		dot := max(strings.LastIndexByte(part.Name, '.'), 0)
		task, err := parseID(part.Name[:dot])
		if err != nil {
			continue
		}
		change := usage{inputs: int64(part.Size)}
		if strings.Contains(part.Name[dot:], resultSuffix) {
			change = usage{kept: int64(part.Size)}
		}
		models[task.model] = models[task.model].plus(change)
	}
	return nil
}

// declaredResult takes every free dimension to be 1.
func declaredResult(v *spec.Version) (total int64) {
	const most = 1 << 32 // A product with a count of tasks must not overflow.
	for _, output := range v.Outputs {
		size := int64(output.Datatype.Size())
		for _, dim := range output.Shape {
			size = min(size*min(int64(max(dim, 1)), 1<<30), most)
		}
		total = min(total+size, most)
	}
	return total
}
