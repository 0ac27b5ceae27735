// Package broker connects to NATS, embedded or not, and has what every user of JetStream needs on top of the client library.
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/jetinfer/jetinfer/shared/mesh/peer"
)

const (
	// DefaultListen is the address of an embedded broker that was given none.
	DefaultListen = "127.0.0.1:4222"
	// DefaultURL is where commands look for the broker.
	DefaultURL = "nats://" + DefaultListen
	// UnsyncedSuffix ends the name of an embedded broker that syncs by interval. NATS tells its clients that in no other way.
	UnsyncedSuffix = "-unsynced"
)

const (
	retryInterval = 200 * time.Millisecond
	// writeTimeout gives up on a broker that has stopped reading. Until then, nothing else can use the connection.
	writeTimeout = 5 * time.Second
	// partingTimeout is how long a process that is stopping waits for a broker that says nothing.
	partingTimeout = 2 * time.Second
)

// Conn is a service's link to the broker. It reconnects for as long as it is open.
// While it is cut, publishing fails instead of buffering: a memory stream starts
// again at sequence 1 after a restart, and an old ack would delete a new request.
type Conn struct {
	NATS *nats.Conn
	JS   jetstream.JetStream
	// Bulk is a second connection, so that files and large payloads never delay small messages.
	Bulk jetstream.JetStream

	domain string
	// clustered is also set behind a leaf node, where leaf is.
	clustered, leaf bool
	// cut is about this connection, and adrift about the link from a leaf node to JetStream.
	cut, adrift  atomic.Bool
	stopWatching context.CancelFunc
	exchanges    exchanges
	storage      storageReports
	spares       sync.Pool
	// confirmations has the writes of Confirm that are on their way, by stream.
	confirmations singleflight.Group
	log           *slog.Logger

	mu          sync.Mutex // guards reconnected and since
	reconnected chan struct{}
	since       time.Time
}

// Reasons why Connect gives up on a broker that answers.
var (
	ErrNoJetStream = errors.New("JetStream is not enabled for this account; behind a leaf node, set --nats-domain")
	ErrNotOperator = errors.New("jetinfer's commands and services need an operator's rights, and this connection has none. " +
		"On a broker without keys, only the user who started it and root have them: run this as that user, " +
		"or start the broker with --keys. On any other, put an operator's key in --nats")
)

// ErrNotReady wraps the Transient error of a broker that answers while its JetStream does not.
var ErrNotReady = errors.New("its JetStream is not ready, as in a cluster that has no leader")

// Connect waits until the broker can be reached or ctx ends, and refuses one that is too old. name appears in the broker's monitoring.
func Connect(ctx context.Context, address Address, name string, log *slog.Logger) (*Conn, error) {
	c := &Conn{log: log, domain: address.Domain, reconnected: make(chan struct{})}
	var err error
	c.JS, err = dial(ctx, address, log, append(c.linkHandlers(log), nats.Name(name))...)
	if err != nil {
		return nil, err
	}
	c.NATS = c.JS.Conn()
	if c.NATS.IsConnected() {
		c.cut.Store(false)
	}
	c.mu.Lock()
	c.since = time.Now()
	c.mu.Unlock()
	c.leaf = behindLeaf(c.JS)
	c.clustered = c.leaf || c.NATS.ConnectedClusterName() != ""
	if c.clustered {
		err = c.followElections()
	}
	if err == nil && c.clustered && !c.leaf {
		err = checkCluster(ctx, c.NATS)
	}
	if err == nil {
		err = c.followStorage()
	}
	if err != nil {
		err = fmt.Errorf("connecting to the broker at %v: %w", address, err)
	} else {
		c.Bulk, err = dial(ctx, address, log, nats.Name(name+" bulk"), nats.DisconnectErrHandler(func(*nats.Conn, error) { c.exchanges.interrupt("") }))
	}
	if err != nil {
		c.NATS.Close()
		return nil, err
	}
	ctx, c.stopWatching = context.WithCancel(context.WithoutCancel(ctx))
	if c.leaf {
		go c.watchUplink(ctx)
	}
	return c, nil
}

// linkHandlers keep track of the main connection. Every one of dial's tries gets them.
func (c *Conn) linkHandlers(log *slog.Logger) []nats.Option {
	return []nats.Option{
		nats.DisconnectErrHandler(func(conn *nats.Conn, err error) {
			if conn.IsClosed() {
				return // It may be one of dial's failed tries, after which no reconnection would clear the mark.
			}
			c.cut.Store(true)
			c.exchanges.interrupt("")
			if err != nil {
				log.Warn("lost the broker; reconnecting", "error", err)
			}
		}),
		nats.ReconnectHandler(func(*nats.Conn) {
			log.Info("reconnected to the broker")
			c.cut.Store(false)
			c.exchanges.interrupt("")
			c.mu.Lock()
			defer c.mu.Unlock()
			close(c.reconnected)
			c.reconnected, c.since = make(chan struct{}), time.Now()
		}),
	}
}

func dial(ctx context.Context, address Address, log *slog.Logger, options ...nats.Option) (jetstream.JetStream, error) {
	dialer := &redialer{log: log}
	if address.anonymous() {
		dialer.owner = &ownerCheck{lookup: peer.User, self: os.Geteuid()}
	}
	options = append(options, nats.SetCustomDialer(dialer),
		nats.MaxReconnects(-1), nats.ReconnectWait(retryInterval), nats.ReconnectBufSize(-1), nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(3), nats.FlusherTimeout(writeTimeout), nats.ReconnectOnFlusherError(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("broker error", "error", err) }))
	url, identity, err := address.dialing()
	if err != nil {
		return nil, err
	}
	options = append(options, identity...)
	var last error
	for attempt := 0; ; attempt++ {
		js, err := dialOnce(ctx, url, address.Domain, options)
		if err == nil {
			dialer.connected.Store(true)
			return js, nil
		}
		if errors.Is(err, nats.ErrAuthorization) {
			err = fmt.Errorf("%w; a key goes into --nats, as in nats://KEY@HOST:PORT", err)
		}
		if !Transient(err) {
			return nil, fmt.Errorf("connecting to the broker at %v: %w", address, err)
		}
		// A try that ctx has cut short says less than the one before.
		if ctx.Err() == nil || !errors.Is(last, ErrNoDomain) {
			last = err
		}
		if attempt == 0 && errors.Is(last, ErrNoDomain) {
			log.Info("waiting for JetStream; check --nats-domain, and the leaf node's link", "domain", address.Domain)
		} else if attempt == 0 {
			log.Info("waiting for the broker; `jetinfer broker` starts one", "url", address.String())
		}
		if Sleep(ctx, retryInterval) != nil {
			return nil, fmt.Errorf("%w: %w", explainAbsence(address, last), context.Cause(ctx))
		}
	}
}

func explainAbsence(address Address, err error) error {
	if errors.Is(err, ErrNoDomain) {
		return fmt.Errorf("%w %q through %v; check --nats-domain, and the leaf node's link", err, address.Domain, address)
	}
	if errors.Is(err, ErrNotReady) {
		return fmt.Errorf("the broker at %v answers, but %w", address, err)
	}
	return fmt.Errorf("no broker at %v (%w); start one with `jetinfer broker`, or set --nats", address, err)
}

func dialOnce(ctx context.Context, url, domain string, options []nats.Option) (jetstream.JetStream, error) {
	conn, err := nats.Connect(url, options...)
	if err != nil {
		return nil, err
	}
	js, err := openJetStream(conn, domain)
	if version := conn.ConnectedServerVersion(); err == nil && version != "" { // It is empty if the link has been cut already.
		err = checkRelease("it", version)
	}
	if err == nil {
		err = tryJetStream(ctx, js)
	}
	switch {
	case hasCode(err, jetstream.JSErrCodeJetStreamNotEnabled) && domain != "":
		err = ErrNoDomain
	case hasCode(err, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		err = ErrNoJetStream // Later these mean a broker that is stopping. Here no waiting would help.
	case Transient(err) && conn.IsConnected():
		err = fmt.Errorf("%w: %w", ErrNotReady, err)
	}
	if err != nil {
		if errors.Is(conn.LastError(), nats.ErrPermissionViolation) {
			err = ErrNotOperator
		}
		conn.Close()
		return nil, err
	}
	return js, nil
}

// tryJetStream does not wait out its timeout where the broker refuses the request, which then has no answer.
func tryJetStream(ctx context.Context, js jetstream.JetStream) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	usual := js.Conn().ErrorHandler()
	defer js.Conn().SetErrorHandler(usual)
	js.Conn().SetErrorHandler(func(conn *nats.Conn, sub *nats.Subscription, err error) {
		if errors.Is(err, nats.ErrPermissionViolation) {
			cancel()
		} else {
			usual(conn, sub, err)
		}
	})
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return err
	}
	return checkLeaf(js, account)
}

// Reconnected returns a channel that closes at the next reconnection.
func (c *Conn) Reconnected() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reconnected
}

// Clustered reports whether the broker is one of several, or is behind a leaf node. Those lose messages without cutting the link.
func (c *Conn) Clustered() bool { return c.clustered }

// Cut reports whether the link is known to be down. Unlike the methods of NATS, it does not wait for a try to reconnect.
func (c *Conn) Cut() bool { return c.cut.Load() || c.adrift.Load() }

// MaySync is false if the broker is known not to sync each write to disk.
func (c *Conn) MaySync() bool {
	return !strings.HasSuffix(c.NATS.ConnectedServerName(), UnsyncedSuffix)
}

// Age is the time since the connection was made or last renewed.
func (c *Conn) Age() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.since)
}

// Epoch changes with every reconnection. Sequence numbers from another epoch may mean other messages.
func (c *Conn) Epoch() uint64 { return c.NATS.Stats().Reconnects }

// Drain ends a subscription after the messages already on their way. While the link is cut there are none to wait for.
func (c *Conn) Drain(sub *nats.Subscription) {
	if !c.NATS.IsConnected() || sub.Drain() != nil {
		_ = sub.Unsubscribe()
		return
	}
	time.AfterFunc(partingTimeout, func() {
		if unread, _, err := sub.Pending(); err == nil && unread == 0 {
			_ = sub.Unsubscribe()
		}
	})
}

// Close sends what is still buffered and disconnects.
func (c *Conn) Close() {
	c.stopWatching()
	if c.NATS.IsConnected() {
		_ = c.NATS.FlushTimeout(partingTimeout)
	}
	var closing sync.WaitGroup // Each may have to wait for a try to reconnect.
	closing.Go(c.NATS.Close)
	closing.Go(c.Bulk.Conn().Close)
	closing.Wait()
}

// Send publishes what encode returns, and keeps its memory to offer as a later call's spare. reply may be empty.
func (c *Conn) Send(subject, reply string, encode func(spare []byte) []byte) error {
	spare, ok := c.spares.Get().(*[]byte)
	if !ok {
		spare = new([]byte)
	}
	defer c.spares.Put(spare) // The client library has copied it by then.
	*spare = encode(*spare)
	if reply == "" {
		return c.NATS.Publish(subject, *spare)
	}
	return c.NATS.PublishRequest(subject, reply, *spare)
}
