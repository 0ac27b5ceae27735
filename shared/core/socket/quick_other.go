//go:build !linux || race

package socket

import "net"

// The race detector learns from package net's own calls that a write comes before the read of its bytes.
func quicken(conn net.Conn, _ func() bool) net.Conn { return conn }
