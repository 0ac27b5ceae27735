// Package socket reads and writes small messages without telling Go's scheduler of each system call.
//
// The scheduler takes any system call for one that may block. So the first after an idle moment wakes its monitor
// thread, which then looks every 20 µs for a call to take the processor from. A server that passes small messages
// between processes is idle thousands of times a second, and spends up to a fifth of its CPU time on that thread.
// A call that cannot block needs none of this. Waiting, deadlines and Close are still those of package net.
package socket

import "net"

// Quick returns a stream connection that behaves as conn does, and costs less where the system allows.
// It has only the methods of net.Conn, so net.Buffers are better written to conn itself. The two may be used side by side.
func Quick(conn net.Conn) net.Conn { return quicken(conn, nil) }

// Eager is Quick for a process of this host that may answer sooner than a thread can go to sleep and wake.
// While its answers come that soon, a read polls for a moment before it waits. Slower ones cost no polling.
// It polls only if idle reports true, since under load that would take a core from other work.
func Eager(conn net.Conn, idle func() bool) net.Conn { return quicken(conn, idle) }
