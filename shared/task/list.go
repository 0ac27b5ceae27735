package task

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/queue"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/wire"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	// maxExamined bounds the work for one page, which may therefore be short or empty and still not the last.
	maxExamined = 2000
)

// Query selects tasks. Its zero value gives the first page of all.
type Query struct {
	Model string
	State State
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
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
		return c, infer.Errorf(infer.InvalidInput, "cursor %.100q is not the `next` of a page", text)
	}
	return c, nil
}

// List gives one page. Its cost does not depend on how many tasks there are.
func (s *Store) List(ctx context.Context, query Query) (Page, error) {
	l := &listing{Store: s, Query: query, page: Page{Tasks: []Status{}}}
	models, start, err := l.prepare(ctx)
	if err != nil {
		return Page{}, err
	}
	for _, model := range models {
		for _, finished := range []bool{false, true} {
			at := cursor{model: model.Name, finished: finished}
			if at.model < start.model || at.model == start.model && start.finished && !finished || l.State != "" && l.State.Final() != finished {
				continue
			}
			if at.model == start.model && finished == start.finished {
				at = start
			}
			if err := l.walk(ctx, at); err != nil || l.page.Next != "" {
				return l.page, explain(err)
			}
		}
	}
	return l.page, nil
}

type listing struct {
	*Store
	Query
	page     Page
	examined int
}

func (l *listing) prepare(ctx context.Context) ([]*spec.Model, cursor, error) {
	states := []State{Queued, Running, Succeeded, Failed, Cancelled}
	if l.State != "" && !slices.Contains(states, l.State) {
		return nil, cursor{}, infer.Errorf(infer.InvalidInput, "state %.40q is not one of %q", l.State, states)
	}
	if l.Limit < 0 || l.Limit > maxPageSize {
		return nil, cursor{}, infer.Errorf(infer.InvalidInput, "limit is %d; it must be from 1 to %d", l.Limit, maxPageSize)
	}
	if l.Limit == 0 {
		l.Limit = defaultPageSize
	}
	start, err := parseCursor(l.Cursor)
	if err != nil || l.Model == "" {
		return l.catalog.Models(), start, err
	}
	model, err := l.catalog.Model(ctx, l.Model)
	return []*spec.Model{model}, start, err
}

// walk adds tasks from one stream, from a cursor on. It sets the page's Next if it stops before the end.
func (l *listing) walk(ctx context.Context, at cursor) (err error) {
	// With any narrower filter, the broker looks at every subject to find a stream's first message.
	stream, filter := wire.StreamName(infer.Tasks, at.model), ">"
	last := uint64(math.MaxUint64)
	switch {
	case l.State.retryable():
		// The kept inputs are an index of these tasks, which are few among the records.
		stream, filter = wire.RecordsName(at.model), wire.KeptSubject(at.model, wire.Any)
	case at.finished:
		stream = wire.RecordsName(at.model)
	case l.State == Running:
		if last, err = queue.LastDelivered(ctx, l.conn.JS, stream); err != nil {
			return err
		}
	}
	for ; ; l.examined++ {
		msg, err := l.read(ctx, stream, func(ctx context.Context, handle jetstream.Stream) (*jetstream.RawStreamMsg, error) {
			return handle.GetMsg(ctx, max(at.sequence, 1), jetstream.WithGetMsgSubject(filter))
		})
		if msg == nil || msg.Sequence > last {
			return err
		}
		if at.sequence = msg.Sequence; len(l.page.Tasks) == l.Limit || l.examined == maxExamined {
			l.page.Next = at.String()
			return nil
		}
		at.sequence++
		if !l.State.retryable() && strings.HasPrefix(msg.Subject, wire.KeptSubject(at.model, "")) {
			continue
		}
		if err := l.consider(ctx, msg, at.finished); err != nil {
			return err
		}
	}
}

func (l *listing) consider(ctx context.Context, msg *jetstream.RawStreamMsg, finished bool) error {
	task, err := decodeDocument(msg.Data, msg.Sequence)
	if err != nil {
		l.log.Warn("leaving a task out of a listing", "subject", msg.Subject, "error", err)
		return nil
	}
	if !finished {
		found := view{entry: task}
		if found.record, err = l.readRecord(ctx, task.id); err != nil {
			return err
		}
		task = found.current()
	} else if task.State != Succeeded {
		if task, err = l.existing(ctx, task.id); task == nil {
			return err
		}
	}
	if task.State.Final() == finished && (l.State == "" || task.State == l.State) {
		l.page.Tasks = append(l.page.Tasks, task.Status)
	}
	return nil
}

// RetryFailed retries every failed task of a model, or of all models, and returns how many it
// queued. It passes over the steps of ensembles, and tasks that cannot run again.
func (s *Store) RetryFailed(ctx context.Context, model string) (retried int, err error) {
	began := now()
	for query := (Query{Model: model, State: Failed}); ; {
		page, err := s.List(ctx, query)
		if err != nil {
			return retried, err
		}
		for _, status := range page.Tasks {
			if status.Parent != "" || status.FinishedAt.After(began) {
				continue
			}
			if _, err := s.Retry(ctx, status.ID); err == nil {
				retried++
			} else if !infer.HasCode(err, infer.Conflict) && !infer.HasCode(err, infer.NotFound) {
				return retried, fmt.Errorf("after retrying %d tasks: %w", retried, err)
			}
		}
		if query.Cursor = page.Next; page.Next == "" {
			return retried, nil
		}
	}
}
