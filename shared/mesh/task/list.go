package task

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxExamined bounds the work for one page, which may therefore be short or empty and still not the last.
	maxExamined = 2000
)

// Order is that of a listing.
type Order string

const (
	// ByModel goes through the models by name: the unfinished tasks and then the finished, each oldest first. It is the default.
	ByModel Order = "model"
	// Newest goes back in time, by when a task finished, or else by when it was queued.
	Newest Order = "newest"
)

// Query selects tasks. Its zero value gives the first page of all.
type Query struct {
	Model string
	State State
	Order Order
	Limit int
	// Cursor is the Next of the page before.
	Cursor string

	// client, if set, selects the tasks of one client.
	client string
}

// Page is a part of a listing. Its JSON form is public.
type Page struct {
	Tasks []Status `json:"tasks"`
	// Next is empty on the last page.
	Next string `json:"next,omitempty"`
}

// cursor is a place in a listing: models by name, and for each the unfinished tasks and then the finished.
type cursor struct {
	model    string
	finished bool
	sequence uint64
}

func (c cursor) String() string { return fmt.Sprintf("%t~%d~%s", c.finished, c.sequence, c.model) }

func parseCursor(text string) (c cursor, err error) {
	if text == "" {
		return c, nil
	}
	if _, err := fmt.Sscanf(strings.ReplaceAll(text, "~", " "), "%t %d %s", &c.finished, &c.sequence, &c.model); err != nil {
		return c, badCursor(text)
	}
	return c, nil
}

func badCursor(text string) error {
	return infer.Errorf(infer.InvalidInput, "cursor %.100q is not the `next` of a page in this order", text)
}

// List gives one page. Its cost hardly depends on how many tasks there are.
func (s *Store) List(ctx context.Context, query Query) (Page, error) {
	l := &listing{Store: s, Query: query, page: Page{Tasks: []Status{}}}
	models, err := l.prepare(ctx)
	if err != nil {
		return Page{}, err
	}
	names := make([]string, len(models))
	for i, model := range models {
		names[i] = model.Name
	}
	if err := s.confirm(ctx, names...); err != nil {
		return Page{}, explain(err)
	}
	fill := l.byModel
	if l.Order == Newest {
		fill = l.newestFirst
	}
	err = fill(ctx, models)
	return l.page, explain(err)
}

type listing struct {
	*Store
	Query
	page     Page
	examined int
}

func (l *listing) prepare(ctx context.Context) ([]*spec.Model, error) {
	states := []State{Queued, Running, Succeeded, Failed, Cancelled}
	if l.State != "" && !slices.Contains(states, l.State) {
		return nil, infer.Errorf(infer.InvalidInput, "state %.40q is not one of %q", l.State, states)
	}
	if l.Order != "" && l.Order != ByModel && l.Order != Newest {
		return nil, infer.Errorf(infer.InvalidInput, "order %.40q is neither %q nor %q", l.Order, ByModel, Newest)
	}
	if l.Limit < 0 || l.Limit > maxPageSize {
		return nil, infer.Errorf(infer.InvalidInput, "limit is %d; it must be from 1 to %d", l.Limit, maxPageSize)
	}
	l.Limit = cmp.Or(l.Limit, defaultPageSize)
	if l.Model == "" {
		return l.catalog.Models(), nil
	}
	model, err := l.catalog.Model(ctx, l.Model)
	return []*spec.Model{model}, err
}

// parts says whether to look among a model's unfinished tasks, its finished ones, or both.
func (l *listing) parts() (finished []bool) {
	if l.State == "" {
		return []bool{false, true}
	}
	return []bool{l.State.Final()}
}

func (l *listing) full() bool { return len(l.page.Tasks) == l.Limit || l.examined == maxExamined }

func (l *listing) byModel(ctx context.Context, models []*spec.Model) error {
	start, err := parseCursor(l.Cursor)
	if err != nil {
		return err
	}
	for _, model := range models {
		for _, finished := range l.parts() {
			at := cursor{model: model.Name, finished: finished}
			if at.model < start.model || at.model == start.model && start.finished && !finished {
				continue
			}
			if at.model == start.model && finished == start.finished {
				at = start
			}
			if err := l.walk(ctx, at); err != nil || l.page.Next != "" {
				return err
			}
		}
	}
	return nil
}

// partition is the part of a stream that has a model's finished or unfinished tasks.
type partition struct {
	model          string
	finished       bool
	stream, filter string
	last           uint64
	// begun, unless nil, narrows it to these filters, each up to a sequence number.
	begun map[string]uint64
}

func (l *listing) partition(ctx context.Context, model string, finished bool) (s partition, err error) {
	// With any narrower filter, the broker looks at every subject to find a stream's first message.
	s = partition{model: model, finished: finished, stream: wire.StreamName(infer.Tasks, model), filter: ">", last: math.MaxUint64}
	switch {
	case l.State.retryable():
		// The kept inputs are an index of these tasks, which are few among the records.
		s.stream, s.filter = wire.RecordsName(model), wire.KeptSubject(model, wire.Any)
	case finished:
		s.stream = wire.RecordsName(model)
	case l.State == Running:
		s.last, s.begun, err = queue.LastDelivered(ctx, l.conn.JS, s.stream)
	}
	return s, err
}

// next gives a partition's first message from a sequence on, or nil.
func (l *listing) next(ctx context.Context, from partition, sequence uint64) (*jetstream.RawStreamMsg, error) {
	if from.begun == nil {
		return l.readAt(ctx, from.stream, max(sequence, 1), jetstream.WithGetMsgSubject(from.filter))
	}
	var first *jetstream.RawStreamMsg
	for filter, last := range from.begun {
		if sequence > last {
			continue
		}
		msg, err := l.readAt(ctx, from.stream, max(sequence, 1), jetstream.WithGetMsgSubject(filter))
		if err != nil {
			return nil, err
		}
		if msg != nil && msg.Sequence <= last && (first == nil || msg.Sequence < first.Sequence) {
			first = msg
		}
	}
	return first, nil
}

// walk adds tasks from one partition, from a cursor on. It sets the page's Next if it stops before the end.
func (l *listing) walk(ctx context.Context, at cursor) error {
	from, err := l.partition(ctx, at.model, at.finished)
	if err != nil {
		return err
	}
	for ; ; l.examined++ {
		msg, err := l.next(ctx, from, at.sequence)
		if msg == nil || msg.Sequence > from.last {
			return err
		}
		at.sequence = msg.Sequence
		if l.full() {
			l.page.Next = at.String()
			return nil
		}
		at.sequence++
		if err := l.consider(ctx, from, msg); err != nil {
			return err
		}
	}
}

func (l *listing) consider(ctx context.Context, from partition, msg *jetstream.RawStreamMsg) error {
	if !l.State.retryable() && strings.HasPrefix(msg.Subject, wire.KeptSubject(from.model, "")) {
		return nil
	}
	task, err := decodeDocument(msg.Data, msg.Sequence)
	if err != nil {
		l.log.Warn("leaving a task out of a listing", "subject", msg.Subject, "error", err)
		return nil
	}
	if l.client != "" && task.Client != l.client {
		return nil
	}
	if !from.finished {
		record, err := l.recordOf(ctx, task)
		if infer.HasCode(err, infer.NotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		task = view{record, task}.current()
	} else if task.State != Succeeded {
		task, err = l.existing(ctx, task.id)
		if task == nil {
			return err
		}
	}
	if task.State.Final() == from.finished && (l.State == "" || task.State == l.State) {
		l.page.Tasks = append(l.page.Tasks, task.Status)
	}
	return nil
}
