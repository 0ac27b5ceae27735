package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A process behind a leaf node keeps its connection while the link from there to JetStream is cut, and while JetStream
// restarts. The rest of the mesh takes a reconnection as its sign that messages were lost and that sequence numbers have
// a new meaning. So such a process asks JetStream regularly, and reconnects when the answers stop and when they resume.
const (
	// uplinkInterval is below the second that a leaf node waits before it dials again.
	uplinkInterval = 500 * time.Millisecond
	// uplinkTimeout is as long as a connection's own pings may go unanswered.
	uplinkTimeout = 6 * time.Second

	// leafPayload fits the largest message of any broker, in the base64 in which JetStream returns a stored one.
	// A leaf node drops its link when a message exceeds its own limit, and the other side does not know that limit.
	leafPayload = 16 << 20
	// uplinkPayload is NATS's default, and all that the other side can be taken to accept.
	uplinkPayload = 1 << 20
	// oldestLevel is the level of JetStream's API in OldestRelease. A client cannot learn another server's release.
	oldestLevel = 5
)

var (
	// ErrNoDomain is Transient, since a leaf node may have yet to connect.
	ErrNoDomain = errors.New("no JetStream answers in the domain")
	// ErrSmallLeaf means that a leaf node would drop its link over a large message.
	ErrSmallLeaf = errors.New("a leaf node needs `max_payload: 16MB` in its configuration, or it drops its link at the first large message")
)

func openJetStream(conn *nats.Conn, domain string) (jetstream.JetStream, error) {
	if domain == "" {
		return jetstream.New(conn)
	}
	return jetstream.NewWithDomain(conn, domain)
}

// behindLeaf reports whether JetStream is in another domain than the server that it is reached through.
func behindLeaf(js jetstream.JetStream) bool {
	domain := js.Options().Domain
	return domain != "" && domain != js.Conn().ConnectedDomain()
}

func checkLeaf(js jetstream.JetStream, account *jetstream.AccountInfo) error {
	switch {
	case !behindLeaf(js):
		return nil
	case !js.Conn().IsConnected(): // Its domain is not known then.
		return nats.ErrDisconnected
	case account.API.Level < oldestLevel:
		return fmt.Errorf("the JetStream of domain %q is too old; %w", account.Domain, ErrTooOld)
	case js.Conn().MaxPayload() < leafPayload:
		return ErrSmallLeaf
	default:
		return nil
	}
}

// watchUplink runs until ctx ends.
func (c *Conn) watchUplink(ctx context.Context) {
	for Sleep(ctx, uplinkInterval) == nil {
		asking, cancel := context.WithTimeout(ctx, uplinkTimeout)
		_, err := c.JS.AccountInfo(asking)
		cancel()
		lost := Transient(err)
		if ctx.Err() != nil || c.cut.Load() || c.adrift.Swap(lost) == lost {
			continue
		}
		if lost {
			c.log.Warn("the leaf node has lost its link to JetStream", "error", err)
		}
		_ = c.NATS.ForceReconnect() // It fails only on a closed connection.
	}
}

// BehindLeaf reports whether JetStream is reached through a leaf node.
func (c *Conn) BehindLeaf() bool { return c.leaf }

// Connected reports whether the broker can be reached, as far as is known.
func (c *Conn) Connected() bool { return c.NATS.IsConnected() && !c.adrift.Load() }

// MaxPayload is the size of the largest message that may be sent.
func (c *Conn) MaxPayload() int64 {
	if c.leaf {
		return uplinkPayload
	}
	return c.NATS.MaxPayload()
}

// InDomain addresses a subject of JetStream's API, or of a key-value bucket, to the mesh's domain. Leaf nodes pass them in no other form.
func (c *Conn) InDomain(subject string) string {
	if c.domain == "" {
		return subject
	}
	return "$JS." + c.domain + ".API." + strings.TrimPrefix(subject, jetstream.DefaultAPIPrefix)
}
