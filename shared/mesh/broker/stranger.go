package broker

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
)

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
