package task

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// maxFieldSize is above the longest webhook, which is an entry's longest field.
	maxFieldSize = 4 << 10
	// clockSkew allows for a writer whose clock is ahead.
	clockSkew = 24 * time.Hour
)

// checkEntry refuses what no API writes. Anyone who may publish to a queue can skip the APIs, and
// an entry that cannot be turned into a record and an announcement would come back for ever.
func (d *document) checkEntry(model string) error {
	fresh := d.State == Queued && d.Attempts == 0 && d.Losses == 0 && d.Owner == "" && d.Claim == "" && d.Result == wire.Stored{} &&
		d.StartedAt.IsZero() && d.FinishedAt.IsZero() && d.ExpiresAt.IsZero() && d.FirstFailure.IsZero() && d.Generation >= 0
	texts := []string{d.Error, string(d.Code), d.Key, d.Parent, d.Digest, d.Webhook}
	switch {
	case d.id.model != model || d.Model != model:
		return errors.New("it is another model's")
	case !fresh:
		return errors.New("it is not that of a new task")
	case !inUTC(d.SubmittedAt, d.DueAt, d.StartedAt, d.FinishedAt, d.ExpiresAt, d.FirstFailure):
		return errors.New("its times are not in UTC")
	case time.Until(d.DueAt) > maxDelay+clockSkew:
		return fmt.Errorf("it is due in %d; the limit for a delay is %v", d.DueAt.Year(), maxDelay)
	case len(d.Input.Name) > wire.MaxNameLength || slices.ContainsFunc(texts, func(text string) bool { return len(text) > maxFieldSize }):
		return errors.New("a field of its description is too long")
	case len(d.content) > wire.MaxMessageSize-descriptionRoom:
		return fmt.Errorf("its request has %d bytes; the limit is %d", len(d.content), wire.MaxMessageSize-descriptionRoom)
	default:
		return nil
	}
}

// inUTC rules out the zones that JSON reads but does not write.
func inUTC(times ...time.Time) bool {
	return !slices.ContainsFunc(times, func(t time.Time) bool { return t.Location() != time.UTC })
}

// check returns the task of a chore that a store could have written.
func (c release) check() (id, error) {
	if len(c.Stored.Name) > wire.MaxNameLength {
		return id{}, fmt.Errorf("it has a name of %d bytes; the limit is %d", len(c.Stored.Name), wire.MaxNameLength)
	}
	if time.Until(c.Due) > orphanAge+clockSkew {
		return id{}, fmt.Errorf("it is not due until %v", c.Due)
	}
	return parseID(c.Task)
}
