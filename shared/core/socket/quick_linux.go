//go:build !race

package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// maxQuick keeps each call short, since the garbage collector cannot stop a goroutine during one.
const maxQuick = 64 << 10

const (
	// maxPolling is about what it costs to sleep and be woken. Twice as much lowers the rate of a busy host.
	maxPolling = 50 * time.Microsecond
	// promptWait is longer, since a wait that did not poll includes that cost.
	promptWait = 2 * maxPolling
)

type quickConn struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is the state of a read or a write. It lives in the connection, so that neither allocates.
type transfer struct {
	// try returns false to wait until the socket is ready.
	try func(descriptor uintptr) (done bool)
	// idle is Eager's.
	idle func() bool

	mu    sync.Mutex // guards the rest, and is held for the whole transfer
	data  []byte
	moved int
	errno syscall.Errno
	// waitingSince is when an eager read first found nothing.
	waitingSince time.Time
	// prompt means that the last wait was short.
	prompt bool
}

func quicken(conn net.Conn, idle func() bool) net.Conn {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return conn
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return conn
	}
	c := &quickConn{Conn: conn, raw: raw}
	c.in.try, c.out.try = c.in.receive, c.out.send
	if idle != nil {
		c.in.try, c.in.idle = c.in.receiveEagerly, idle
	}
	return c
}

func (c *quickConn) Read(into []byte) (int, error) {
	if len(into) == 0 || len(into) > maxQuick {
		return c.Conn.Read(into)
	}
	n, err := c.in.run(into, c.raw.Read)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, c.describe("read", err)
}

func (c *quickConn) Write(data []byte) (int, error) {
	if len(data) == 0 || len(data) > maxQuick {
		return c.Conn.Write(data)
	}
	n, err := c.out.run(data, c.raw.Write)
	return n, c.describe("write", err)
}

// describe gives an error the form that package net gives it. net/http goes by the name of the operation.
func (c *quickConn) describe(operation string, err error) error {
	if err == nil {
		return nil
	}
	if waiting, ok := errors.AsType[*net.OpError](err); ok {
		waiting.Op = operation
		return waiting
	}
	return &net.OpError{Op: operation, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(operation, err)}
}

func (t *transfer) run(data []byte, whenReady func(func(uintptr) bool) error) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data, t.moved, t.errno, t.waitingSince = data, 0, 0, time.Time{}
	err := whenReady(t.try)
	t.data = nil
	if err == nil && t.errno != 0 {
		err = t.errno
	}
	return t.moved, err
}

func (t *transfer) receive(descriptor uintptr) bool {
	t.call(syscall.SYS_RECVFROM, descriptor, 0)
	return t.errno != syscall.EAGAIN
}

func (t *transfer) receiveEagerly(descriptor uintptr) bool {
	done := t.receive(descriptor)
	if !done && t.waitingSince.IsZero() && t.idle() {
		t.waitingSince = time.Now()
		for t.prompt && !done && time.Since(t.waitingSince) < maxPolling {
			_, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) // The writer may need this core.
			done = t.receive(descriptor)
		}
	}
	if done && !t.waitingSince.IsZero() {
		t.prompt = time.Since(t.waitingSince) < promptWait
	}
	return done
}

func (t *transfer) send(descriptor uintptr) bool {
	for t.errno = 0; t.errno == 0 && t.moved < len(t.data); {
		t.call(syscall.SYS_SENDTO, descriptor, syscall.MSG_NOSIGNAL)
	}
	return t.errno != syscall.EAGAIN
}

// call cannot block, and so no signal interrupts it.
func (t *transfer) call(number, descriptor, flags uintptr) {
	var n uintptr
	rest := t.data[t.moved:]
	n, _, t.errno = syscall.RawSyscall6(number, descriptor, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags|syscall.MSG_DONTWAIT, 0, 0)
	if t.errno == 0 {
		t.moved += int(n)
	}
}
