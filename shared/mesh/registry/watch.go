package registry

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// watchSilence bounds each step up to the first complete copy. The library would wait for ever for a lost answer.
	watchSilence = 10 * time.Second
	// stopWait bounds the wait for a watcher's consumer to be deleted. It also expires by itself.
	stopWait = time.Second
)

// watch passes each stored entry, and then each change, to take. Whenever those add up to
// the whole registry as it was at one moment, it calls complete, and it goes on for as long as that returns true.
//
// Two things keep the entries from adding up. Those of an atomic batch arrive one by one, and each says
// how many follow. And an entry that was replaced before the watcher reached it never arrives, which
// leaves a gap in the sequence numbers: its model is then out of date until the stream's end is reached.
func (r *Registry) watch(ctx context.Context, take func(jetstream.KeyValueEntry), complete func() bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(watchSilence, func() { cancel(nats.ErrTimeout) })
	defer silence.Stop()
	watcher, err := r.records.WatchAll(ctx)
	if err != nil {
		return causeOr(ctx, err)
	}
	defer func() {
		stopping, stopped := context.WithCancel(context.Background())
		go func() {
			defer stopped()
			_ = watcher.Stop()
		}()
		_ = broker.Sleep(stopping, stopWait)
	}()
	var seen, needed uint64
	caughtUp, gap := false, true // In a cluster, the watcher may also start on a follower that is behind.
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case entry, open := <-watcher.Updates():
			switch {
			case !open:
				return causeOr(ctx, nats.ErrDisconnected)
			case entry == nil:
				caughtUp = true
			default:
				gap = gap || entry.Revision() != seen+1
				seen, needed = entry.Revision(), max(needed, endOfBatch(entry))
				take(entry)
			}
		}
		silence.Reset(watchSilence)
		if caughtUp && seen >= needed && gap {
			needed, err = r.latestWrite(ctx)
			if err != nil {
				return causeOr(ctx, err)
			}
			gap = false
		}
		if !caughtUp || seen < needed {
			continue
		}
		silence.Stop()
		if !complete() {
			return nil
		}
	}
}

// latestWrite returns the sequence number of the last entry. In a cluster the leader answers.
func (r *Registry) latestWrite(ctx context.Context) (uint64, error) {
	stream, err := r.conn.JS.Stream(ctx, wire.ModelsStream)
	if err != nil {
		return 0, err
	}
	last, err := stream.GetLastMsgForSubject(ctx, stream.CachedInfo().Config.Subjects[0])
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return last.Sequence, nil
}

func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// apply leaves records as they are if the entry is damaged.
func apply(records map[string]Record, entry jetstream.KeyValueEntry) error {
	if entry.Operation() != jetstream.KeyValuePut {
		delete(records, entry.Key())
		return nil
	}
	record, err := decode(entry)
	if err == nil {
		records[entry.Key()] = record
	}
	return err
}
