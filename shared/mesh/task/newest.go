package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// moment orders the messages of several streams, and is the cursor of a listing by Newest.
type moment struct {
	unixNano int64
	sequence uint64
	stream   string
}

func (m moment) String() string { return fmt.Sprintf("%d~%d~%s", m.unixNano, m.sequence, m.stream) }

func (m moment) compare(other moment) int {
	return cmp.Or(cmp.Compare(m.unixNano, other.unixNano), cmp.Compare(m.stream, other.stream), cmp.Compare(m.sequence, other.sequence))
}

// rewind reads a partition backwards.
type rewind struct {
	partition
	// head is the newest message that has not been listed. No message has a sequence of floor or less.
	head  *jetstream.RawStreamMsg
	floor uint64
}

func (r *rewind) moment(msg *jetstream.RawStreamMsg) moment {
	return moment{msg.Time.UnixNano(), msg.Sequence, r.stream}
}

// newestFirst merges the partitions of all models by the time of their messages.
func (l *listing) newestFirst(ctx context.Context, models []*spec.Model) error {
	start := moment{unixNano: math.MaxInt64}
	if l.Cursor != "" {
		if _, err := fmt.Sscanf(l.Cursor, "%d~%d~%s", &start.unixNano, &start.sequence, &start.stream); err != nil {
			return badCursor(l.Cursor)
		}
	}
	var open []*rewind
	for _, model := range models {
		for _, finished := range l.parts() {
			r, err := l.rewindTo(ctx, model.Name, finished, start)
			if err != nil {
				return err
			}
			open = append(open, r)
		}
	}
	for ; ; l.examined++ {
		open = slices.DeleteFunc(open, func(r *rewind) bool { return r.head == nil })
		if len(open) == 0 {
			return nil
		}
		r := slices.MaxFunc(open, func(a, b *rewind) int { return a.moment(a.head).compare(b.moment(b.head)) })
		if l.full() {
			l.page.Next = r.moment(r.head).String()
			return nil
		}
		if err := l.consider(ctx, r.partition, r.head); err != nil {
			return err
		}
		if err := l.seek(ctx, r, r.head.Sequence, start); err != nil {
			return err
		}
	}
}

func (l *listing) rewindTo(ctx context.Context, model string, finished bool, start moment) (*rewind, error) {
	from, err := l.partition(ctx, model, finished)
	if err != nil {
		return nil, err
	}
	r := &rewind{partition: from}
	// A new handle, since a shared one may not be asked for its state concurrently.
	handle, err := l.conn.JS.Stream(ctx, r.stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	state := handle.CachedInfo().State
	if state.Msgs == 0 {
		return r, nil
	}
	r.floor = state.FirstSeq - 1
	return r, l.seek(ctx, r, min(state.LastSeq, r.last)+1, start)
}

// seek moves the head to the last message that is before the sequence end and not after start. The broker
// only looks forwards, so this steps back twice as far each time, and then halves what lies between.
func (l *listing) seek(ctx context.Context, r *rewind, end uint64, start moment) error {
	r.head = nil
	for low, step := r.floor, uint64(1); low+1 < end; step = min(2*step, end) {
		probe := end - min(step, (end-low)/2)
		msg, err := l.next(ctx, r.partition, probe)
		if err != nil {
			return err
		}
		if msg != nil && msg.Sequence < end && r.moment(msg).compare(start) <= 0 {
			r.head, low = msg, msg.Sequence
		} else {
			end = probe
		}
	}
	return nil
}
