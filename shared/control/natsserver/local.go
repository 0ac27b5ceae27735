package natsserver

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/mesh/peer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// ownerUser is the name of every connection of the user who runs the broker, and of root. No key can have it.
const ownerUser = "(owner)"

// peerLookup is Config.PeerUser.
type peerLookup func(client, server netip.AddrPort) (uid int, err error)

// user gives the local user who has connected to a listener.
func (lookup peerLookup) user(client server.ClientAuthentication, listener net.Addr) (int, error) {
	from, _ := client.RemoteAddress().(*net.TCPAddr)
	to, _ := listener.(*net.TCPAddr)
	if from == nil || to == nil {
		return 0, errors.New("it is not an open TCP connection")
	}
	return lookup(from.AddrPort(), to.AddrPort())
}

// localCheck admits connections to a broker on loopback that has no credentials. Its own user and root are operators.
// Everyone else is a guest, who may call models through a relay.
type localCheck struct {
	lookup peerLookup
	relays *relays
	log    *slog.Logger
}

// Check ignores whatever credentials the client has sent.
func (l localCheck) Check(client server.ClientAuthentication) bool {
	if client.Kind() != server.CLIENT {
		return false
	}
	uid, err := l.lookup.user(client, l.relays.server.Addr())
	if err == nil && peer.IsOwner(uid) {
		client.RegisterUser(&server.User{Username: ownerUser})
		return true
	}
	name := strconv.Itoa(uid)
	if err != nil {
		l.log.Warn("cannot tell which user has connected, so the connection may only call models", "from", client.RemoteAddress(), "error", err)
		name = nuid.Next() // It shares its inboxes with no other connection.
	}
	user := &server.User{Username: fmt.Sprintf("(guest %s)", name), Permissions: guestPermissions()}
	return l.relays.admit(client, user, wire.GuestInboxPrefix+name, nil)
}

// guestPermissions lets a guest choose any inbox, since its account holds nobody else's. The subjects that it is denied
// would only stay silent there, and a refusal says more.
func guestPermissions() *server.Permissions {
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: relayedSubjects()},
		Subscribe: &server.SubjectPermission{Deny: []string{"jetinfer.>", "$JS.>", "$KV.>", "$O.>"}},
		Response:  &server.ResponsePermission{MaxMsgs: maxAcknowledgements, Expires: time.Hour},
	}
}

// routeCheck takes routes on a loopback port that has no credentials, but only from brokers of the same user or of root.
type routeCheck struct {
	lookup peerLookup
	broker func() *server.Server
}

// Check implements server.Authentication.
func (r routeCheck) Check(route server.ClientAuthentication) bool {
	uid, err := r.lookup.user(route, r.broker().ClusterAddr())
	return err == nil && peer.IsOwner(uid)
}
