// Package peer finds out which user of this machine is at the other end of a TCP connection.
package peer

import (
	"errors"
	"net/netip"
	"os"
)

var errNoSocket = errors.New("no process that can be seen from here has that socket open")

// User gives the id of the user who made the client's end of a TCP connection within this machine.
// It fails wherever the system leaves a doubt, as for a socket that its process has closed already.
func User(client, server netip.AddrPort) (uid int, err error) {
	return socketUser(unmapped(client), unmapped(server))
}

// IsOwner reports whether a user is this process's own, or root. Either could take over the process anyway.
func IsOwner(uid int) bool { return uid == 0 || uid == os.Geteuid() }

// unmapped gives the one spelling of an address that both an IPv4 and an IPv6 socket may have.
func unmapped(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}
