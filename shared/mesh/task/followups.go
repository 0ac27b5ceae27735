package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A follow-up is work that must happen after a task, whichever process is alive to do it: posting a webhook, or deleting
// a large input or result. It is a message in a shared work queue, stored before the task's entry is acknowledged.
const (
	// orphanAge is far longer than it takes to store a payload and then the task or record that refers to it.
	orphanAge = time.Hour
	// sweepInterval bounds how often a process lists the whole payload bucket.
	sweepInterval = 10 * time.Minute
	followUpPause = 5 * time.Second
)

// Notice is a webhook follow-up. Its JSON form is stored data.
type Notice struct {
	// ID is the same for every delivery of one notice.
	ID     string `json:"id"`
	URL    string `json:"url"`
	Status Status `json:"status"`
}

// release is a follow-up that deletes stored tensors, unless their task needs them. Its JSON form is stored data.
type release struct {
	Task   string      `json:"task"`
	Stored wire.Stored `json:"stored"`
	Due    time.Time   `json:"due"`
	// Precaution marks the follow-up written before the tensors, in case their writer is killed.
	Precaution bool `json:"precaution,omitempty"`
}

// upload puts a task's large input or result in the bucket.
type upload struct {
	task    id
	tensors []tensor.Tensor
	// suffix ends the name.
	suffix string
	// name is set once the precaution is stored.
	name string
}

// store may be repeated after a failure. Waiting for room adds no further precaution.
func (u *upload) store(ctx context.Context, s *Store) (wire.Stored, error) {
	if u.name == "" {
		planned := wire.Stored{Name: u.task.String() + "." + nuid.Next() + u.suffix, Size: int64(tensor.BinarySize(u.tensors))}
		precaution := release{Task: u.task.String(), Stored: planned, Due: now().Add(s.orphanAge), Precaution: true}
		if err := s.postFollowUp(ctx, u.task, wire.FollowUpRelease, planned.Name, precaution); err != nil {
			return wire.Stored{}, err
		}
		u.name = planned.Name
	}
	stored, err := s.payloads.PutTensors(ctx, u.name, u.tensors)
	if broker.Transient(err) {
		u.name = "" // A write or purge of this try may still arrive, and must not hit what the next one stores.
	}
	return stored, err
}

// conclude stores what must follow a final record. Repeating it soon adds nothing, and later only duplicates.
func (s *Store) conclude(ctx context.Context, record *document) error {
	ending := fmt.Sprintf("%s-%d", record.ID, record.FinishedAt.UnixMicro())
	for _, stored := range []wire.Stored{record.Input, record.Result} {
		if stored.Name == "" {
			continue
		}
		followUp := release{Task: record.ID, Stored: stored}
		if stored == record.Result {
			followUp.Due = record.ExpiresAt // Before then, a stale read of the record could make it seem unused.
		}
		if err := s.postFollowUp(ctx, record.id, wire.FollowUpRelease, ending+stored.Name, followUp); err != nil {
			return err
		}
	}
	if record.Webhook != "" {
		if err := s.postFollowUp(ctx, record.id, wire.FollowUpWebhook, ending, Notice{ID: ending, URL: record.Webhook, Status: record.Status}); err != nil {
			return err
		}
	}
	if record.part() {
		return nil // Nobody submitted it, so nobody expects to hear of it.
	}
	announcement, err := json.Marshal(record.Status)
	if err == nil {
		_, err = s.advance(ctx, wire.DoneStream, record.Model, message(wire.DonePrefix+record.Model, announcement, jetstream.MsgIDHeader, ending))
	}
	return err
}

func (s *Store) postFollowUp(ctx context.Context, task id, kind wire.FollowUp, messageID string, followUp any) error {
	description, err := json.Marshal(followUp)
	if err == nil {
		_, err = s.advance(ctx, wire.FollowUpsStream, task.model, message(kind.Subject(), wire.EncodeTask(description, nil), jetstream.MsgIDHeader, messageID))
	}
	return err
}

// doFollowUps consumes one kind of follow-up until ctx ends. handle returns 0 when it is done, and otherwise when to try again.
func doFollowUps[T any](ctx context.Context, s *Store, kind wire.FollowUp, parallel int, handle func(context.Context, T) time.Duration) error {
	consumer := queue.Consumer{Source: queue.FollowUpSource(kind), Parallel: parallel}
	consumer.Repair = func() {
		if err := queue.EnsureShared(ctx, s.conn.JS); err != nil {
			s.log.Debug("cannot create the shared streams", "error", err)
		}
	}
	consumer.Handle = func(ctx context.Context, message *queue.Delivery) time.Duration {
		var followUp T
		description, _, err := wire.DecodeTask(message.Data)
		if errors.Is(err, wire.ErrNewerFormat) {
			return upgradePause
		}
		if err == nil {
			err = json.Unmarshal(description, &followUp)
		}
		if err != nil {
			s.log.Warn("dropping a follow-up that cannot be read", "error", err)
			return 0
		}
		return handle(ctx, followUp)
	}
	return consumer.Run(ctx, s.conn)
}

// SendNotices passes the notices of finished tasks to send, until ctx ends. send returns
// 0 when it is done with one, and otherwise when to try again.
func (s *Store) SendNotices(ctx context.Context, parallel int, send func(context.Context, Notice) time.Duration) error {
	return doFollowUps(ctx, s, wire.FollowUpWebhook, parallel, send)
}

// CleanUp deletes large inputs and results as their tasks expire, and the endings
// that have served their purpose, until ctx ends. Every process takes part.
func (s *Store) CleanUp(ctx context.Context) error {
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sweeping.Go(func() { s.sweepEndings(ctx) })
	sweeping.Go(func() { s.sweepRevived(ctx) })
	r := &releaser{Store: s}
	return doFollowUps(ctx, s, wire.FollowUpRelease, 4, r.handle)
}

type releaser struct {
	*Store
	mu      sync.Mutex // guards sweptAt
	sweptAt time.Time
}

func (r *releaser) handle(ctx context.Context, followUp release) time.Duration {
	task, err := followUp.check()
	if err != nil {
		r.log.Warn("dropping a follow-up that cannot be done", "error", err)
		return 0
	}
	if wait := time.Until(followUp.Due); wait > 0 {
		return wait
	}
	current, err := r.latest(ctx, task)
	switch {
	case err != nil:
		return followUpPause
	case current != nil && current.needs(followUp.Stored):
		if followUp.Precaution || !current.State.Final() {
			return 0 // The task's end brings a follow-up of its own.
		}
		return max(time.Until(current.ExpiresAt), retryPause)
	case current != nil && current.State == Running && followUp.Precaution:
		return r.orphanAge / 4 // It may be a result whose record waits for the broker, or for room.
	case r.payloads.Purge(ctx, followUp.Stored.Name, followUp.Stored.Size) != nil:
		return followUpPause
	case followUp.Precaution:
		return r.sweep(ctx, followUp.Due)
	default:
		return 0
	}
}

// sweep removes half-stored payloads, which no name leads to. One sweep serves all follow-ups that were due before it.
func (r *releaser) sweep(ctx context.Context, due time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sweptAt.After(due) {
		return 0
	}
	if wait := time.Until(r.sweptAt.Add(sweepInterval)); wait > 0 {
		return wait
	}
	began := time.Now()
	if r.payloads.Sweep(ctx, r.orphanAge/2, func(string) bool { return true }) != nil {
		return followUpPause
	}
	r.sweptAt = began
	return 0
}
