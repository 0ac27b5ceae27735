package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	verbRuns    = "runs"
	verbCancel  = "cancel"
	verbDismiss = "dismiss"
	// reconnectGrace is how long after a broker's restart the other replicas may still be on their way back.
	reconnectGrace = 2 * time.Second
	// quarantinePause is how long a task waits when the replica's quarantine is taken.
	quarantinePause = time.Second
)

// Verdict says what becomes of a task's queue entry.
type Verdict struct {
	// Finished means that it is acknowledged.
	Finished bool
	// Elsewhere means that another attempt has it in flight, and will settle it.
	Elsewhere bool
	// Delay is how long it is postponed otherwise. Zero offers it again at once.
	Delay time.Duration
}

// Apply settles the entry.
func (v Verdict) Apply(delivery *queue.Delivery) {
	switch {
	case v.Elsewhere:
	case v.Finished:
		delivery.Ack()
	case v.Delay > 0:
		delivery.Postpone(v.Delay)
	default:
		delivery.HandBack()
	}
}

// Claimer takes tasks for one replica, and answers for those that it runs.
type Claimer struct {
	store *Store
	owner string
	sub   *nats.Subscription
	// running maps a task's id to its *Attempt.
	running sync.Map
	// quarantine is the one running attempt, if any, of a task that has lost many replicas.
	quarantine atomic.Pointer[Attempt]
	silent     silentOwners
}

// NewClaimer starts answering under owner, which is unique in the mesh.
func (s *Store) NewClaimer(owner string) (*Claimer, error) {
	c := &Claimer{store: s, owner: owner}
	var err error
	c.sub, err = s.conn.NATS.Subscribe(wire.OwnerSubject(owner, wire.Any), c.receive)
	if err != nil {
		return nil, fmt.Errorf("subscribing to questions about tasks: %w", err)
	}
	return c, nil
}

// receive takes a message that has a task's id, and for a dismissal a space and the attempt's claim.
func (c *Claimer) receive(msg *nats.Msg) {
	taskID, claim, _ := strings.Cut(string(msg.Data), " ")
	found, _ := c.running.Load(taskID)
	attempt, runs := found.(*Attempt)
	switch msg.Subject {
	case wire.OwnerSubject(c.owner, verbRuns):
		_ = msg.Respond(fmt.Append(nil, runs)) // Silence counts as no.
	case wire.OwnerSubject(c.owner, verbCancel):
		if runs {
			attempt.interrupt(errCancelled)
		}
	case wire.OwnerSubject(c.owner, verbDismiss):
		if runs && attempt.claim == claim {
			attempt.interrupt(errTakenOver)
		}
	}
}

// dismiss tells the owner of a lost attempt to stop. One that was only frozen reads it as it wakes,
// and would otherwise compute to the end for a result that it cannot store.
func (c *Claimer) dismiss(lost *document) {
	_ = c.store.conn.NATS.Publish(wire.OwnerSubject(lost.Owner, verbDismiss), []byte(lost.ID+" "+lost.Claim))
}

// Close stops answering.
func (c *Claimer) Close() { _ = c.sub.Unsubscribe() }

// Offer is a delivered task that is due, and that nobody else runs.
type Offer struct {
	// Suspect means that a replica died while running it, perhaps because of it, and that it should run alone.
	Suspect bool

	lost    bool
	claimer *Claimer
	version *spec.Version
	found   view
	// inspected is when found was read.
	inspected time.Time
}

// Peek returns the task's request, without the inputs if those are in the payload bucket.
func (o *Offer) Peek() infer.Request {
	request, _ := o.found.entry.request() // One that cannot be read fails once it is claimed.
	return request
}

// Due is when the task was last postponed to, or zero.
func (o *Offer) Due() time.Time { return o.found.current().DueAt }

// Inspect looks at a delivered entry. It returns an offer, or else what to do with the entry.
func (c *Claimer) Inspect(ctx context.Context, v *spec.Version, body []byte, redelivered bool) (*Offer, Verdict) {
	s := c.store
	entry, err := decodeDocument(body, 0)
	if errors.Is(err, wire.ErrNewerFormat) {
		s.log.Warn("leaving a task to other replicas; upgrade this one", "model", v.Model, "error", err)
		return nil, Verdict{Delay: upgradePause}
	}
	if err == nil {
		err = entry.checkEntry(v.Model)
	}
	if err != nil {
		s.log.Warn("dropping a queued message that holds no task of the model", "model", v.Model, "error", err)
		return nil, Verdict{Finished: true}
	}
	found, inspected := view{entry: entry}, time.Now()
	// A first delivery rarely has a record, and if it has, the claim fails and it comes again.
	if redelivered || entry.Generation > 0 || entry.mayHaveExpired(v.Tasks.Keep) {
		found.record, err = s.recordOfDelivered(ctx, v, entry)
	}
	switch {
	case infer.HasCode(err, infer.NotFound):
		return nil, Verdict{Finished: true}
	case errors.Is(err, errTakenOver):
		return nil, Verdict{Elsewhere: true}
	case err != nil:
		return nil, Verdict{Delay: time.Second}
	}
	current, allowed := found.current(), budget{v}
	switch {
	case current.Generation > entry.Generation:
		return nil, Verdict{Finished: true}
	case current.State.Final():
		if s.conclude(ctx, current) != nil { // Its writer may have died before it could.
			return nil, Verdict{Delay: time.Second}
		}
		return nil, Verdict{Finished: true}
	case current.State == Running && c.stillRuns(ctx, current, allowed.lastIfLost(current)):
		return nil, Verdict{Elsewhere: true}
	case current.State == Running && s.conn.Age() < reconnectGrace:
		return nil, Verdict{Delay: reconnectGrace}
	}
	if wait := time.Until(current.DueAt); wait > 0 {
		return nil, Verdict{Delay: wait}
	}
	lost := current.State == Running
	offer := &Offer{Suspect: allowed.suspect(current), lost: lost, claimer: c, version: v, found: found, inspected: inspected}
	if lost && allowed.lastIfLost(current) {
		return nil, offer.giveUp(ctx)
	}
	return offer, Verdict{}
}

// recordOfDelivered is recordOf for an entry that a replica has pulled. It gives errTakenOver if the entry
// has left the queue meanwhile, as it may while a frozen process has it unacked.
func (s *Store) recordOfDelivered(ctx context.Context, v *spec.Version, entry *document) (*document, error) {
	record, err := s.recordOf(ctx, entry)
	if record != nil || err != nil || !entry.mayHaveExpired(v.Tasks.Keep) {
		return record, err
	}
	stored, err := s.storedEntry(ctx, entry)
	if stored == nil && err == nil {
		err = errTakenOver
	}
	return nil, err
}

// checkFresh is for a claim that expects no record. That also holds once another replica's has come and expired.
func (o *Offer) checkFresh(ctx context.Context) error {
	if o.found.record != nil || time.Since(o.inspected) < o.version.Tasks.Keep {
		return nil
	}
	_, err := o.claimer.store.recordOfDelivered(ctx, o.version, o.found.entry)
	if infer.HasCode(err, infer.NotFound) {
		return errTakenOver
	}
	return err
}

// stillRuns asks the owner, since a broker that restarts, or stalls, redelivers tasks that are doing well.
// A last attempt is always awaited in full, since a wrong no would fail its task.
func (c *Claimer) stillRuns(ctx context.Context, record *document, lastAttempt bool) bool {
	ask := func() bool {
		ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
		defer cancel()
		answer, err := c.store.conn.NATS.RequestWithContext(ctx, wire.OwnerSubject(record.Owner, verbRuns), []byte(record.ID))
		c.silent.note(record.Owner, errors.Is(err, context.DeadlineExceeded))
		return err == nil && string(answer.Data) == "true"
	}
	if lastAttempt {
		return ask()
	}
	return c.silent.await(record.Owner, ask)
}

func errOwnerLost(attempt int) *infer.Error {
	return infer.Errorf(infer.ModelCrashed, "the replica died or lost the broker during attempt %d", attempt)
}

// giveUp fails a task whose last attempt was lost with its replica. If that cannot be stored, the entry comes again.
func (o *Offer) giveUp(ctx context.Context) Verdict {
	s, lost := o.claimer.store, o.found.record
	record := lost.finished(Failed, errOwnerLost(lost.Attempts), o.version.Tasks.Keep)
	record.Claim = ""
	if s.keepEntry(ctx, o.found.entry, record) != nil || s.writeFinal(ctx, record, lost.sequence) != nil || s.conclude(ctx, record) != nil {
		return Verdict{Delay: time.Second}
	}
	o.claimer.dismiss(lost)
	return Verdict{Finished: true}
}

const (
	// ownerTimeout is how long a replica may take to say that it still runs a task, and
	// silentTimeout how long once it has failed to. That is remembered for silenceMemory.
	ownerTimeout, silentTimeout = time.Second, 20 * time.Millisecond
	silenceMemory               = 30 * time.Second
)

// silentOwners are replicas that have frozen, or whose host has vanished. Their tasks are
// taken over one by one, and waiting in full for each would hold up the other replicas for minutes.
type silentOwners struct{ owners sync.Map }

// await returns what ask does, or false if that takes long and the owner has been
// silent. ask goes on meanwhile, so that an owner which is only slow is cleared by it.
func (s *silentOwners) await(owner string, ask func() bool) bool {
	if _, silent := s.owners.Load(owner); !silent {
		return ask()
	}
	answer := make(chan bool, 1)
	go func() { answer <- ask() }()
	select {
	case runs := <-answer:
		return runs
	case <-time.After(silentTimeout):
		return false
	}
}

func (s *silentOwners) note(owner string, silent bool) {
	if !silent {
		s.owners.Delete(owner)
		return
	}
	_, known := s.owners.LoadOrStore(owner, nil)
	if !known {
		time.AfterFunc(silenceMemory, func() { s.owners.Delete(owner) })
	}
}

// dueBatch is how many entries AnyDue looks at in one pull.
const dueBatch = 32

// AnyDue reports whether a replica of v would find a task to run now. The broker's counts cannot tell, since they
// include postponed tasks too. So it pulls as a replica would, hands back what could run, and settles the rest.
func (c *Claimer) AnyDue(ctx context.Context, v *spec.Version) bool {
	sources, _ := queue.Sources(ctx, c.store.conn.JS, infer.Tasks, v) // The plain one is always among them.
	return slices.ContainsFunc(sources, func(source queue.Source) bool { return c.anyDueIn(ctx, v, source) })
}

func (c *Claimer) anyDueIn(ctx context.Context, v *spec.Version, source queue.Source) bool {
	pulled := make(chan []*queue.Delivery, 1)
	repair := func() { _ = c.store.catalog.RestoreQueues(v.Model) } // The next look asks again.
	puller, err := queue.NewPuller(c.store.conn, source, func(got []*queue.Delivery) { pulled <- got }, repair)
	if err != nil {
		return false
	}
	defer puller.Close()
	for ctx.Err() == nil {
		puller.Open(queue.Poll(dueBatch))
		deliveries := <-pulled
		offers, verdicts := make([]*Offer, len(deliveries)), make([]Verdict, len(deliveries))
		var inspecting sync.WaitGroup
		for i, delivery := range deliveries {
			// As a redelivery, so that a task that was cancelled meanwhile does not count.
			inspecting.Go(func() { offers[i], verdicts[i] = c.Inspect(ctx, v, delivery.Data, true) })
		}
		inspecting.Wait()
		for i, delivery := range deliveries { // In order, since that is how they come again.
			verdicts[i].Apply(delivery)
		}
		if due := slices.ContainsFunc(offers, func(offer *Offer) bool { return offer != nil }); due || len(deliveries) == 0 {
			return due
		}
	}
	return false
}
