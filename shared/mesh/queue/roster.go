package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// linger is how long after its last bell a subqueue stays listed at least.
	linger = 10 * time.Second
	// surveyInterval bounds the harm of a lost bell, and surveyPause follows a failure.
	surveyInterval, surveyPause = time.Minute, time.Second
	rosterTimeout               = 5 * time.Second
	// surveyStep gathers the surveys of many models, since waking for each would cost more than the survey.
	surveyStep = 5 * time.Second
	// maxUnused is how long an empty consumer is kept, since a cluster needs an election to make one.
	maxUnused = 10 * time.Minute
	// MinUnused takes its place for a stream with manyConsumers, which is half of what a broker allows by default.
	MinUnused     = 3 * linger
	manyConsumers = 500
	// maxListed bounds a roster, whatever is published on a bell's subject.
	maxListed = 4096
)

// Roster lists those of a model's subqueues, other than the plain ones, that a replica should pull from. See subqueues.go.
type Roster struct {
	conn    *broker.Conn
	model   string
	log     *slog.Logger
	changed func()
	listing atomic.Pointer[Listing]
	due     chan struct{}

	mu     sync.Mutex // guards the rest, and each member's heard
	listed map[Address]*Member
	// wanted has those that will be listed once their consumers are known to exist.
	wanted map[Address]bool
}

// Listing is never changed. A roster makes a new one for each change.
type Listing struct{ Members []*Member }

// Member is a listed subqueue.
type Member struct {
	Address
	// Left is how many messages the replica's latest pull has left in it.
	Left  atomic.Int64
	heard time.Time
}

// NewRoster returns one that stays empty until it runs. changed is called after each change, with no lock held.
func NewRoster(conn *broker.Conn, model string, log *slog.Logger, changed func()) *Roster {
	r := &Roster{conn: conn, model: model, log: log, changed: changed, due: make(chan struct{}, 1), listed: map[Address]*Member{}, wanted: map[Address]bool{}}
	r.listing.Store(&Listing{})
	return r
}

// Listing is the present one.
func (r *Roster) Listing() *Listing { return r.listing.Load() }

// Left sums that of a version's live subqueues.
func (l *Listing) Left(version int) (left int64) {
	for _, m := range l.Members {
		if m.Lane == infer.Live && m.Version == version {
			left += m.Left.Load()
		}
	}
	return left
}

// Doubt takes out a member whose consumer does not answer, so that no slot waits for it, and lists it anew once that is mended.
func (r *Roster) Doubt(m *Member) {
	r.change(func() {
		if r.listed[m.Address] == m {
			delete(r.listed, m.Address)
		}
	})
	r.want(m.Address)
}

// Run keeps the roster until ctx ends.
func (r *Roster) Run(ctx context.Context) {
	sub, err := r.conn.NATS.Subscribe(wire.BellSubject(wire.Any, r.model), r.hear)
	if err != nil {
		return // Only a closed connection refuses a subscription.
	}
	defer sub.Unsubscribe() //nolint:errcheck // As above.
	for ctx.Err() == nil {
		undisturbed, done := r.conn.UntilDisturbed(ctx, wire.StreamName(infer.Tasks, r.model))
		r.round(undisturbed)
		if undisturbed.Err() != nil { // A broker that restarts forgets the consumers of live requests.
			for _, m := range r.Listing().Members {
				r.Doubt(m)
			}
		}
		done()
	}
}

// round surveys the streams, and then follows the bells until the next survey is due.
func (r *Roster) round(ctx context.Context) {
	const steps = int64(surveyInterval / surveyStep)
	nextSurvey := time.NewTimer(time.Duration(steps/2+rand.N(steps/2))*surveyStep + UntilMultiple(surveyStep))
	defer nextSurvey.Stop()
	failed := false
	check := func(err error) {
		if err != nil && !failed {
			failed = true
			r.log.Debug("cannot follow the subqueues", "error", err)
			nextSurvey.Reset(surveyPause)
		}
	}
	check(r.survey(ctx, infer.Live))
	check(r.survey(ctx, infer.Tasks))
	var tidy <-chan time.Time
	for {
		if tidy == nil && len(r.Listing().Members) > 0 {
			tidy = time.After(linger)
		}
		select {
		case <-r.due:
			check(r.listWanted(ctx))
		case <-tidy:
			tidy = nil
			r.dropEmpty(ctx)
		case <-nextSurvey.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (r *Roster) hear(msg *nats.Msg) {
	lane := infer.Lane(msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:])
	if s, ok := wire.ParseSubqueue(string(msg.Data)); ok && slices.Contains(Lanes(), lane) {
		r.want(Address{lane, r.model, s})
	}
}

func (r *Roster) want(a Address) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.listed[a]; m != nil {
		m.heard = time.Now()
	} else if !a.Plain() && len(r.wanted)+len(r.listed) < maxListed {
		r.wanted[a] = true
		select {
		case r.due <- struct{}{}:
		default:
		}
	}
}

// change edits r.listed under the lock, and publishes the result.
func (r *Roster) change(edit func()) {
	r.mu.Lock()
	edit()
	r.listing.Store(&Listing{slices.Collect(maps.Values(r.listed))})
	r.mu.Unlock()
	r.changed()
}

// listWanted forgets those that it cannot open. A survey finds them again if they have messages.
func (r *Roster) listWanted(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, rosterTimeout)
	defer cancel()
	r.mu.Lock()
	wanted := slices.Collect(maps.Keys(r.wanted))
	clear(r.wanted)
	r.mu.Unlock()
	failures := make([]error, len(wanted))
	var opening sync.WaitGroup
	for i, a := range wanted {
		opening.Go(func() {
			_, failures[i] = a.Open(ctx, r.conn.JS)
			if failures[i] == nil {
				r.change(func() { r.list(a) })
			}
		})
	}
	opening.Wait()
	return errors.Join(failures...)
}

// list is called with r.mu held.
func (r *Roster) list(a Address) {
	if r.listed[a] == nil {
		r.listed[a] = &Member{Address: a}
	}
	r.listed[a].heard = time.Now()
}

// dropEmpty keeps a subqueue whose messages are running or postponed, since no bell rings when they come back.
func (r *Roster) dropEmpty(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, rosterTimeout)
	defer cancel()
	for _, m := range r.Listing().Members {
		r.mu.Lock()
		heard := m.heard
		r.mu.Unlock()
		if time.Since(heard) < linger {
			continue
		}
		if backlog, err := SourceBacklog(ctx, r.conn.JS, m.Source()); err != nil || backlog > 0 {
			continue
		}
		r.change(func() {
			if r.listed[m.Address] == m && m.heard.Equal(heard) {
				delete(r.listed, m.Address)
			}
		})
	}
}

// survey wants the subqueues of a lane that have messages, and deletes the consumers that have long had none.
func (r *Roster) survey(ctx context.Context, lane infer.Lane) error {
	ctx, cancel := context.WithTimeout(ctx, rosterTimeout)
	defer cancel()
	stream, err := r.conn.JS.Stream(ctx, wire.StreamName(lane, r.model))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	state := stream.CachedInfo().State
	if state.Msgs == 0 && state.Consumers <= 1 { // That is the plain one.
		return nil
	}
	consumers, err := consumersOf(ctx, stream)
	var counted int64
	for _, consumer := range consumers {
		counted += unsettled(consumer)
		err = errors.Join(err, r.judge(ctx, stream, lane, consumer))
	}
	if err == nil && len(consumers) < state.Consumers {
		err = fmt.Errorf("%d consumers of the %s lane have not answered", state.Consumers-len(consumers), lane)
	}
	if err != nil || counted >= int64(state.Msgs) {
		return err
	}
	return r.findUncounted(ctx, stream, lane)
}

func (r *Roster) judge(ctx context.Context, stream jetstream.Stream, lane infer.Lane, consumer *jetstream.ConsumerInfo) error {
	s, ok := wire.SubqueueOfConsumer(consumer.Name)
	a, unused := Address{lane, r.model, s}, Unused(consumer)
	switch {
	case !ok || s.Plain():
	case unused < linger:
		r.want(a)
	case unused > maxUnused || unused > MinUnused && stream.CachedInfo().State.Consumers > manyConsumers:
		// A work queue keeps the messages of a deleted consumer. One that has just come needs another, even if this replica is stopping.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rosterTimeout)
		defer cancel()
		_ = stream.DeleteConsumer(ctx, consumer.Name) // Another replica may have been first.
		_, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(consumer.Config.FilterSubject))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		r.want(a)
		_, err = a.Open(ctx, r.conn.JS)
		return err
	}
	return nil
}

// findUncounted looks for messages whose subqueue has no consumer. For tasks, that takes a crash at the wrong moment
// and the search is costly. So it is made only if the stream has stood still, which shows that the counts really differ.
func (r *Roster) findUncounted(ctx context.Context, stream jetstream.Stream, lane infer.Lane) error {
	if before := stream.CachedInfo().State; lane == infer.Tasks {
		now, err := stream.Info(ctx)
		if err != nil || now.State.Msgs != before.Msgs || now.State.LastSeq != before.LastSeq {
			return err
		}
	}
	counts, err := Counts(ctx, r.conn.JS, stream.CachedInfo().Config.Name)
	for s := range counts {
		r.want(Address{lane, r.model, s})
	}
	return err
}
