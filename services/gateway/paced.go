package gateway

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/socket"
)

// A client must take each step of an answer within writeStepTime, or what is left of it would hold memory.
const (
	writeStep     = 64 << 10
	writeStepTime = time.Minute
	// burstTime is how long a large write may take in one piece, which spares a quick client a system call for each step.
	burstTime = time.Second
)

// pacedListener gives connections that fail when their reader has stalled.
type pacedListener struct{ net.Listener }

func listenPaced(address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	return pacedListener{listener}, err
}

func (l pacedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &pacedConn{Conn: socket.Quick(conn), tcp: conn.(*net.TCPConn)}, nil
}

type pacedConn struct {
	net.Conn
	tcp *net.TCPConn
	// deadline is the one that the server has set for writes, in Unix nanoseconds, and 0 for none.
	deadline atomic.Int64
}

func (c *pacedConn) Write(data []byte) (written int, err error) {
	if len(data) > writeStep {
		written, err = c.writeWithin(burstTime, data)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
	for step := range slices.Chunk(data[written:], writeStep) {
		n, err := c.writeWithin(writeStepTime, step)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *pacedConn) writeWithin(limit time.Duration, data []byte) (int, error) {
	due := time.Now().Add(limit)
	if set := c.deadline.Load(); set != 0 && set < due.UnixNano() {
		due = time.Unix(0, set)
	}
	_ = c.Conn.SetWriteDeadline(due) // The write fails too.
	return c.Conn.Write(data)
}

func (c *pacedConn) SetWriteDeadline(deadline time.Time) error {
	if deadline.IsZero() {
		c.deadline.Store(0)
		return nil
	}
	c.deadline.Store(deadline.UnixNano())
	return c.Conn.SetWriteDeadline(deadline)
}

func (c *pacedConn) SetDeadline(deadline time.Time) error {
	return errors.Join(c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline))
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *pacedConn) CloseWrite() error { return c.tcp.CloseWrite() }
