package queue

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// pullExpiry is short because a pull cannot be cancelled without stranding
	// messages, so stopping means waiting for it.
	pullExpiry = time.Second
	// idleExpiry follows a waiting pull that brought nothing, since renewing pulls is most of what an idle model costs.
	// With nothing on its way, such a pull can be interrupted. It must stay short beside a cluster's election.
	idleExpiry = 6 * time.Second
	// idleStep gathers the ends of such pulls, so that many are renewed for the cost of waking once.
	idleStep = 500 * time.Millisecond
	// watchdogMargin is how long past its expiry a pull may go without a closing status.
	watchdogMargin = time.Second
	// troublePause keeps a missing consumer or broker from causing a busy loop.
	troublePause = 200 * time.Millisecond
	// maxPullBytes keeps one pull well within the broker's buffer for a connection.
	maxPullBytes = 16 * wire.MaxMessageSize
	// inboxes is how many reply subjects a puller cycles through. They tell a late
	// status from the current pull's; reusing them keeps the broker's subject cache warm.
	inboxes = 8
)

// Pull is one request for messages.
type Pull struct {
	messages int
	// noWait ends the pull once nothing more is ready. With an expiry, it first waits for one message.
	noWait bool
	expiry time.Duration
	// patient allows for idleExpiry.
	patient bool
}

// Poll takes up to n messages that are ready now.
func Poll(n int) Pull { return Pull{messages: n, noWait: true} }

// Await waits for one message, up to a second or for longer at an idle queue, and then takes up to n that are ready.
func Await(n int) Pull { return Pull{messages: n, noWait: true, expiry: pullExpiry, patient: true} }

// AwaitFor is Await with a shorter wait.
func AwaitFor(n int, wait time.Duration) Pull {
	return Pull{messages: n, noWait: true, expiry: min(wait, pullExpiry)}
}

// Puller pulls from one consumer, one pull at a time. It speaks the protocol itself,
// because the client library cannot send Await's pair of no_wait and expires.
type Puller struct {
	conn    *broker.Conn
	source  Source
	subject string
	inboxes [inboxes]string
	sub     *nats.Subscription
	ended   func([]*Delivery)
	repair  func()

	mu       sync.Mutex // guards the rest
	open     bool
	pull     Pull
	inbox    int // the index in inboxes of the latest pull
	epoch    uint64
	got      []*Delivery
	gotBytes int
	watchdog *time.Timer
	sent     time.Time
	overdue  time.Time
	request  []byte
	// idle means that the latest waiting pull has expired, and nothing has come since.
	idle bool
	// unwatch is set while a pull with idleExpiry is open.
	unwatch func()
}

// NewPuller makes a puller for a source. ended is called once
// for each pull, on another goroutine, with what arrived, and must not block. repair is
// called before that if the consumer seems to be missing.
func NewPuller(conn *broker.Conn, source Source, ended func([]*Delivery), repair func()) (*Puller, error) {
	p := &Puller{conn: conn, source: source, subject: conn.InDomain(wire.PullSubject(source.Stream, source.Consumer)), ended: ended, repair: repair}
	prefix := conn.NATS.NewInbox() + "."
	for i := range p.inboxes {
		p.inboxes[i] = prefix + strconv.Itoa(i)
	}
	p.watchdog = time.AfterFunc(time.Hour, p.expire)
	p.watchdog.Stop()
	var err error
	p.sub, err = conn.NATS.Subscribe(prefix+"*", p.receive)
	if err != nil {
		return nil, fmt.Errorf("subscribing to stream %s: %w", source.Stream, err)
	}
	return p, nil
}

// Open sends a pull. The previous one must have ended.
func (p *Puller) Open(pull Pull) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pull.patient && p.idle {
		pull.expiry = idleExpiry - idleStep + UntilMultiple(idleStep)
		// A broker that restarts has forgotten the pull, and the watchdog would take long to notice.
		undisturbed, done := p.conn.UntilDisturbed(context.Background(), p.source.Stream)
		stop := context.AfterFunc(undisturbed, p.cutShort)
		p.unwatch = func() {
			stop()
			done()
		}
	}
	p.send(pull)
}

// UntilMultiple is the time, above 0, until the clock next shows a multiple of step.
func UntilMultiple(step time.Duration) time.Duration {
	return step - time.Duration(time.Now().UnixNano())%step
}

// Interrupt has the open pull end within a second or so. The puller must not be opened again.
func (p *Puller) Interrupt() {
	p.mu.Lock()
	long := p.unwatch != nil
	p.mu.Unlock()
	if long { // The broker offers a message again if its pull's subscriber has gone.
		p.sub.SetClosedHandler(func(string) { p.cutShort() })
		p.conn.Drain(p.sub)
	}
}

// cutShort ends the open pull if it is a long one.
func (p *Puller) cutShort() {
	p.mu.Lock()
	if p.unwatch == nil {
		p.mu.Unlock()
		return
	}
	p.idle = false
	got := p.finish()
	p.mu.Unlock()
	p.ended(got)
}

// Close releases the puller. What an open pull still brings is redelivered only after wire.AckWait.
func (p *Puller) Close() {
	p.mu.Lock()
	p.stopWatching()
	p.mu.Unlock()
	p.watchdog.Stop()
	_ = p.sub.Unsubscribe()
}

func (p *Puller) send(pull Pull) {
	p.open, p.pull, p.epoch, p.sent = true, pull, p.conn.Epoch(), time.Now()
	p.inbox = (p.inbox + 1) % inboxes
	p.request = strconv.AppendInt(append(p.request[:0], `{"batch":`...), int64(pull.messages), 10)
	if pull.noWait {
		p.request = append(p.request, `,"no_wait":true`...)
	}
	if pull.expiry > 0 {
		p.request = strconv.AppendInt(append(p.request, `,"expires":`...), pull.expiry.Nanoseconds(), 10)
	}
	if pull.messages*wire.MaxMessageSize > maxPullBytes {
		p.request = strconv.AppendInt(append(p.request, `,"max_bytes":`...), maxPullBytes, 10)
	}
	p.request = append(p.request, '}')
	if err := p.conn.NATS.PublishRequest(p.subject, p.inboxes[p.inbox], p.request); err != nil {
		p.watch(troublePause)
	} else {
		p.watch(pull.expiry + watchdogMargin)
	}
}

func (p *Puller) watch(limit time.Duration) {
	p.overdue = time.Now().Add(limit)
	p.watchdog.Reset(limit)
}

func (p *Puller) receive(msg *nats.Msg) {
	p.mu.Lock()
	var over bool
	if msg.Reply != "" {
		over = p.collect(msg)
	} else if p.open && msg.Subject == p.inboxes[p.inbox] {
		over = p.readStatus(msg)
	}
	if !over {
		p.mu.Unlock()
		return
	}
	got := p.finish()
	p.mu.Unlock()
	p.ended(got)
}

// collect keeps a delivered message and reports whether it completes the pull.
func (p *Puller) collect(msg *nats.Msg) bool {
	delivery := &Delivery{Msg: msg, puller: p, epoch: p.epoch, pulled: p.sent}
	if !p.open {
		delivery.HandBack()
		return false
	}
	delivery.metadata, _ = msg.Metadata()
	p.idle = false
	p.got = append(p.got, delivery)
	// When max_bytes is met exactly, the broker sends no closing status.
	p.gotBytes += msg.Size()
	return len(p.got) >= p.pull.messages || p.gotBytes >= maxPullBytes
}

// readStatus reports whether a status ends the pull now.
func (p *Puller) readStatus(msg *nats.Msg) bool {
	status, description := msg.Header.Get("Status"), msg.Header.Get("Description")
	switch {
	case len(p.got) > 0:
		return true
	case strings.Contains(description, "Requests Pending") && p.pull.expiry > 0:
		// The broker refuses no_wait while others wait for more than it holds.
		p.send(Pull{messages: 1, expiry: p.pull.expiry})
		return false
	case status == "404" || status == "408":
		p.idle = p.idle || p.pull.patient
		return true
	default:
		p.watch(troublePause)
		return false
	}
}

// expire ends a pull that the broker refused, or never closed.
func (p *Puller) expire() {
	p.mu.Lock()
	if !p.open || time.Now().Before(p.overdue) {
		p.mu.Unlock()
		return
	}
	p.idle = false
	got := p.finish()
	p.mu.Unlock()
	if len(got) == 0 && p.conn.Connected() {
		p.repair()
	}
	p.ended(got)
}

func (p *Puller) finish() []*Delivery {
	got := p.got
	p.stopWatching()
	p.open, p.got, p.gotBytes = false, nil, 0
	return got
}

func (p *Puller) stopWatching() {
	if p.unwatch != nil {
		p.unwatch()
		p.unwatch = nil
	}
}

// Delivery is a message that stays unacked with this process until that settles it. Its methods
// but for Take do not wait and report no errors: whatever is lost on the way ends in a redelivery.
type Delivery struct {
	*nats.Msg
	puller *Puller
	epoch  uint64
	// pulled is when it was asked for, which is before the broker began to count AckWait.
	pulled time.Time
	// metadata is nil if the reply subject could not be read.
	metadata *nats.MsgMetadata
}

// Ack deletes the message from its queue.
func (d *Delivery) Ack() { d.send(nil) }

// Take is an Ack that waits. True means that no other replica has, or will get, the message.
func (d *Delivery) Take() bool {
	conn := d.puller.conn
	// Acks are not fenced: that of a replica which had stalled succeeds even after a redelivery.
	if conn.Epoch() != d.epoch || time.Since(d.pulled) > wire.AckWait/2 {
		return false
	}
	_, err := conn.NATS.Request(d.Reply, nil, wire.AckWait/2)
	return err == nil
}

// HandBack offers the message to other replicas, ahead of newer ones.
func (d *Delivery) HandBack() { d.send([]byte("-NAK")) }

// Postpone offers the message again after the delay. Those behind it do not wait.
// It comes back after an hour at the latest, so whoever takes it must check that it is due.
func (d *Delivery) Postpone(delay time.Duration) {
	d.send(fmt.Appendf(nil, `-NAK {"delay": %d}`, min(delay, time.Hour).Nanoseconds()))
}

// Redelivered reports whether the message may have been given to a replica before.
func (d *Delivery) Redelivered() bool {
	return d.metadata == nil || d.metadata.NumDelivered > 1
}

// Followed reports whether other messages were left waiting when this one was delivered.
func (d *Delivery) Followed() bool { return d.Followers() > 0 }

// Followers counts those.
func (d *Delivery) Followers() int {
	if d.metadata == nil {
		return 0
	}
	return int(d.metadata.NumPending)
}

// Queued is when the message reached its queue, by the broker's clock.
func (d *Delivery) Queued() time.Time {
	if d.metadata == nil {
		return d.pulled
	}
	return d.metadata.Timestamp
}

// KeepAlive restarts the time until the message is given to another replica.
func (d *Delivery) KeepAlive() { _ = d.puller.conn.NATS.Publish(d.Reply, []byte("+WPI")) }

// send drops a verdict from before a reconnection, when the sequence number may have passed to another
// message: a stream in memory counts from 1 again, and one on disk may have lost writes to a power cut.
func (d *Delivery) send(verdict []byte) {
	if conn := d.puller.conn; conn.Epoch() == d.epoch {
		_ = conn.NATS.Publish(d.Reply, verdict)
	}
}
