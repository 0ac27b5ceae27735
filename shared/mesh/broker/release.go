package broker

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/core/socket"
)

// OldestRelease is the first NATS whose atomic batches are all or nothing. Up to 2.11 a server ignores their
// headers. 2.12 and 2.14.0 acknowledge a batch of which they have failed to store a message, and no release
// before this one syncs a batch before it begins to store it, so that a power cut can leave a part.
const OldestRelease = "2.15.0"

const (
	// surveySubject is answered by every server of a cluster, for users of any account.
	surveySubject = "$SYS.REQ.ACCOUNT.PING.STATZ"
	// surveyPatience is how long the servers that a connection knows of may take to answer, and surveyGrace how long any others.
	surveyPatience, surveyGrace = time.Second, 50 * time.Millisecond
	// maxGreeting is far above the size of a server's first line, which lists the addresses of its cluster.
	maxGreeting = 64 << 10
)

// ErrTooOld means that a server is of a release before OldestRelease.
var ErrTooOld = errors.New("jetinfer needs NATS " + OldestRelease + " or later, since older servers lose work")

// checkRelease takes a release candidate for the release that it leads to.
func checkRelease(server, version string) error {
	if slices.Compare(numbers(version), numbers(OldestRelease)) < 0 {
		return fmt.Errorf("%s is NATS %s; %w", server, version, ErrTooOld)
	}
	return nil
}

func numbers(version string) []int {
	n := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2]) // What cannot be read counts as 0.
	return n
}

// checkCluster asks the other servers for their releases, since any of them may come to lead a stream.
// It cannot know of one that is down, or of any if the user may not ask.
func checkCluster(ctx context.Context, conn *nats.Conn) error {
	answers, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := conn.PublishRequest(surveySubject, answers.Subject, []byte(`{"include_unused": true}`)); err != nil {
		return err
	}
	for silent := knownServers(conn); ctx.Err() == nil; silent-- {
		wait := surveyGrace
		if silent > 0 {
			wait = surveyPatience
		}
		msg, err := answers.NextMsg(wait)
		if err != nil {
			break
		}
		var answer struct {
			Server struct {
				Name      string `json:"name"`
				Cluster   string `json:"cluster"`
				Version   string `json:"ver"`
				JetStream bool   `json:"jetstream"`
			} `json:"server"`
		}
		if json.Unmarshal(msg.Data, &answer) != nil || !answer.Server.JetStream || answer.Server.Cluster != conn.ConnectedClusterName() {
			continue
		}
		if err := checkRelease(fmt.Sprintf("server %q of its cluster", answer.Server.Name), answer.Server.Version); err != nil {
			return err
		}
	}
	return nil
}

// knownServers is the least number of servers that a connection has heard of. It does not add those
// that it was given to those that it has discovered, since one server may be in both under two names.
func knownServers(conn *nats.Conn) int {
	discovered := len(conn.DiscoveredServers())
	return max(discovered, len(conn.Servers())-discovered)
}

// redialer keeps a connection from coming back to a server that is too old. The client library has no hook
// between a server's greeting and sending it the subscriptions, so this reads the greeting on its way.
type redialer struct {
	log *slog.Logger
	// connected is set after the first connection, whose server's release is Connect's to report.
	connected atomic.Bool
	// logged has the refusals that are in the log, since a server is tried several times a second.
	logged sync.Map
	// owner, if set, also applies to the first connection.
	owner *ownerCheck
}

func (d *redialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: nats.DefaultTimeout}).Dial(network, address)
	if err != nil {
		return nil, err
	}
	conn = socket.Quick(conn)
	if d.owner != nil {
		conn = &ownedConn{Conn: conn, dialer: d}
	}
	if d.connected.Load() {
		conn = &greetedConn{Conn: conn, dialer: d, address: address}
	}
	return conn, nil
}

func (d *redialer) logRefusal(err error) {
	_, repeated := d.logged.LoadOrStore(err.Error(), nil)
	if !repeated {
		d.log.Error("refusing to reconnect", "error", err)
	}
}

type greetedConn struct {
	net.Conn
	dialer  *redialer
	address string
	// reader is nil until the greeting has passed.
	reader *bufio.Reader
}

func (c *greetedConn) Read(p []byte) (int, error) {
	if c.reader == nil {
		reader := bufio.NewReaderSize(c.Conn, maxGreeting)
		if err := c.checkGreeting(reader); err != nil {
			_ = c.Close() // The library leaves the socket of a failed try open.
			return 0, err
		}
		c.reader = reader
	}
	return c.reader.Read(p)
}

// checkGreeting consumes nothing. It lets a WebSocket pass, which begins in another way.
func (c *greetedConn) checkGreeting(reader *bufio.Reader) error {
	const prefix = "INFO "
	seen, err := reader.Peek(len(prefix))
	if err != nil || string(seen) != prefix {
		return err
	}
	for err == nil && seen[len(seen)-1] != '\n' {
		seen, err = reader.Peek(len(seen) + 1)
	}
	if err != nil {
		return err
	}
	var greeting struct {
		Version string `json:"version"`
	}
	if err := json.Unmarshal(seen[len(prefix):], &greeting); err != nil {
		return fmt.Errorf("reading the greeting of the server at %s: %w", c.address, err)
	}
	if err = checkRelease("the server at "+c.address, greeting.Version); err != nil {
		c.dialer.logRefusal(err)
	}
	return err
}

// firstLoginUser is where Linux begins to number people. Accounts below it belong to services that root has set up, such as nats.
const firstLoginUser = 1000

// ErrStranger means that a broker on loopback belongs to another user of the machine.
var ErrStranger = errors.New("it belongs to another user of this machine")

// anonymous reports whether the address says nothing but where the broker is, as the default one does.
func (a Address) anonymous() bool {
	return !strings.Contains(a.URL, "@") && !strings.Contains(a.URL, "tls://") &&
		a.CredsFile == "" && a.CAFile == "" && a.CertFile == "" && a.Fingerprint == ""
}

// ownerCheck refuses a connection on loopback whose other end is another person's. Anyone can take a port there while
// the real broker is stopped, and would then be sent every push, and could have a replica run any code.
// Where the system cannot tell whose the other end is, as with a broker in a container, the connection passes.
type ownerCheck struct {
	lookup func(client, server netip.AddrPort) (uid int, err error)
	// self is this process's user. Root is an operator of anyone's broker, so it only keeps to the user that it met first.
	self  int
	first atomic.Int64
}

func (o *ownerCheck) check(conn net.Conn, again bool) error {
	own, _ := conn.LocalAddr().(*net.TCPAddr)
	other, _ := conn.RemoteAddr().(*net.TCPAddr)
	if own == nil || other == nil || !other.IP.IsLoopback() {
		return nil
	}
	uid, err := o.lookup(other.AddrPort(), own.AddrPort())
	if err == nil && o.self == 0 && !again {
		o.first.Store(int64(uid))
	}
	if err != nil || uid == o.self || uid < firstLoginUser || int64(uid) == o.first.Load() {
		return nil
	}
	return fmt.Errorf("%w (id %d). On a broker without keys, only the user who started it and root are operators: "+
		"start your own on another port, or put an operator's key in --nats", ErrStranger, uid)
}

// ownedConn checks the other end when its first bytes arrive. Until a server has accepted a connection, that end has no user.
type ownedConn struct {
	net.Conn
	dialer  *redialer
	checked bool
}

func (c *ownedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n == 0 || c.checked {
		return n, err
	}
	c.checked = true
	again := c.dialer.connected.Load()
	if refusal := c.dialer.owner.check(c.Conn, again); refusal != nil {
		_ = c.Close() // The library leaves the socket of a failed try open.
		if again {
			c.dialer.logRefusal(fmt.Errorf("the server at %v: %w", c.RemoteAddr(), refusal))
		}
		return 0, refusal
	}
	return n, err
}
