package natsserver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Permissions alone cannot confine a caller. One who may subscribe to an inbox of its own choice may subscribe to all of
// them, and NATS never checks a reply subject, to which the mesh and its streams then publish with their own rights.
//
// So each caller who is no operator gets a NATS account of its own, in which no subject leads anywhere. A relay in the
// broker's process joins that account to the mesh's. It passes requests on with the caller's prefix before their reply
// subject, and passes back what arrives under that prefix. Whatever reply subject a caller names, the answer therefore
// reaches that caller alone, and the prefix proves to the mesh who has asked.
//
// The server's own service imports would do the same, but for subjects that may stream they remember each request until
// a timer ends it. A relay keeps nothing for a request.

const (
	// maxRelays bounds the callers that are connected at once. All connections of one key or user share a relay.
	maxRelays = 1024
	// maxRelayedSubjects bounds a subject and its reply subject together. A longer control line would cut the relay off.
	maxRelayedSubjects = 2048
	relayTimeout       = 5 * time.Second
	relayReconnectWait = 200 * time.Millisecond
)

// relayedSubjects is the most that any caller can reach through a relay. $SRV is what `nats micro ls` asks.
func relayedSubjects() []string {
	return []string{wire.InferPrefix + ">", wire.SubmitPrefix + ">", wire.ResultPrefix + ">", wire.EnqueuePrefix + ">", "$SRV.>"}
}

// relays are those of one broker.
type relays struct {
	log *slog.Logger
	// logins has the *server.User for the token of each of the relays' own connections.
	logins sync.Map

	mu     sync.Mutex // guards the rest
	server *server.Server
	// open is by inbox, and nil once the broker stops.
	open map[string]*relay
	// spare has the accounts of closed relays, since the server cannot forget one.
	spare []*server.Account
}

// serve starts afresh on a new server, which has none of the earlier one's accounts.
func (all *relays) serve(running *server.Server) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.server, all.open, all.spare = running, map[string]*relay{}, nil
}

// admit puts a connection into the account of the caller whose replies start with inbox. priority is that of its key, or nil.
func (all *relays) admit(client server.ClientAuthentication, user *server.User, inbox string, priority *infer.Priority) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.open[inbox] == nil {
		if err := all.add(inbox); err != nil {
			all.log.Warn("cannot admit a caller to the broker", "user", user.Username, "error", err)
			return false
		}
	}
	all.open[inbox].priority.Store(priority)
	user.Account = all.open[inbox].account
	client.RegisterUser(user)
	return true
}

// add first closes the relays whose callers have left. all.mu is held.
func (all *relays) add(inbox string) error {
	if all.open == nil {
		return errors.New("the broker is stopping")
	}
	for key, r := range all.open {
		if r.account.NumLocalConnections() <= 1 { // That one is the relay's.
			r.close()
			delete(all.open, key)
			all.spare = append(all.spare, r.account)
		}
	}
	if len(all.open) >= maxRelays {
		return fmt.Errorf("%d other clients and local users are connected, which is the limit", maxRelays)
	}
	account, err := all.emptyAccount()
	if err != nil {
		return err
	}
	r := &relay{account: account, prefix: inbox + "." + all.member() + ".", log: all.log}
	if err := r.start(all.connect); err != nil {
		r.close()
		all.spare = append(all.spare, account)
		return err
	}
	all.open[inbox] = r
	return nil
}

// emptyAccount has a name that no other broker of a cluster uses, or the relays of both would pass each request on.
func (all *relays) emptyAccount() (*server.Account, error) {
	i := slices.IndexFunc(all.spare, func(account *server.Account) bool { return account.NumLocalConnections() == 0 })
	if i < 0 {
		return all.server.RegisterAccount("jetinfer-caller-" + nuid.Next())
	}
	account := all.spare[i]
	all.spare = slices.Delete(all.spare, i, i+1)
	return account, nil
}

// member tells a cluster's brokers apart in a reply subject. It outlasts a restart, and so do the answers still to come.
func (all *relays) member() string {
	if !all.server.JetStreamIsClustered() {
		return "0"
	}
	digest := sha256.Sum256([]byte(all.server.Name()))
	return fmt.Sprintf("%x", digest[:4])
}

// connect signs in as user, without a socket.
func (all *relays) connect(user *server.User) (*nats.Conn, error) {
	token := auth.NewSecret()
	user.Username = ownUser
	all.logins.Store(token, user)
	conn, err := nats.Connect("", nats.InProcessServer(all.server), nats.Token(token), nats.Name("jetinfer relay"), nats.NoEcho(),
		nats.Timeout(relayTimeout), nats.MaxReconnects(-1), nats.ReconnectWait(relayReconnectWait), nats.ReconnectBufSize(-1),
		nats.ClosedHandler(func(*nats.Conn) { all.logins.Delete(token) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			all.log.Warn("a relay has dropped messages", "error", err)
		}))
	if err != nil {
		all.logins.Delete(token)
	}
	return conn, err
}

func (all *relays) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, r := range all.open {
		r.close()
	}
	all.open = nil
}

// relay joins one caller's account to the mesh.
type relay struct {
	account *server.Account
	// prefix goes before the caller's reply subjects.
	prefix       string
	caller, mesh *nats.Conn
	log          *slog.Logger
	// priority is that of the caller's key. A change of the key cuts off the connections that knew the earlier one.
	priority atomic.Pointer[infer.Priority]
}

// start returns once both subscriptions are in place. In the mesh the relay has only the rights that it passes on.
func (r *relay) start(connect func(*server.User) (*nats.Conn, error)) (err error) {
	r.caller, err = connect(&server.User{Account: r.account})
	if err != nil {
		return err
	}
	r.mesh, err = connect(&server.User{Permissions: confined(relayedSubjects(), r.prefix+">")})
	if err != nil {
		return err
	}
	_, inward := r.caller.Subscribe(">", r.toMesh) // One subscription keeps the caller's order.
	_, outward := r.mesh.Subscribe(r.prefix+">", r.toCaller)
	return errors.Join(inward, outward, r.caller.FlushTimeout(relayTimeout), r.mesh.FlushTimeout(relayTimeout))
}

// toMesh passes on a request, an acknowledgement of a stream's response, or the server's word that nobody took that response.
func (r *relay) toMesh(msg *nats.Msg) {
	if wire.Reserved(msg.Reply) || len(msg.Subject)+len(msg.Reply) > maxRelayedSubjects {
		return
	}
	out := &nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data}
	if msg.Reply != "" {
		out.Reply = r.prefix + msg.Reply
	}
	// These headers are orders to the server or to a stream, such as to purge it, or they are the relay's own word.
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool {
		return strings.HasPrefix(strings.ToLower(name), "nats-") && !strings.EqualFold(name, jetstream.MsgIDHeader) ||
			strings.EqualFold(name, wire.HeaderKeyPriority)
	})
	if priority := r.priority.Load(); priority != nil && msg.Reply != "" {
		if out.Header == nil {
			out.Header = nats.Header{}
		}
		out.Header.Set(wire.HeaderKeyPriority, priority.String())
	}
	if wire.Header(out.Header, wire.HeaderObject) != "" {
		out.Header[wire.HeaderRelayed] = []string{"true"}
	}
	r.publish(r.mesh, out)
}

func (r *relay) toCaller(msg *nats.Msg) {
	if broker.NoResponders(msg) { // Some clients take a status only from the server, and would see an empty answer.
		msg.Header.Set(micro.ErrorCodeHeader, "503")
		msg.Header.Set(micro.ErrorHeader, "no responders")
		msg.Header.Set(wire.HeaderFinal, "true")
	}
	r.publish(r.caller, &nats.Msg{Subject: strings.TrimPrefix(msg.Subject, r.prefix), Reply: msg.Reply, Header: msg.Header, Data: msg.Data})
}

func (r *relay) publish(conn *nats.Conn, msg *nats.Msg) {
	if err := conn.PublishMsg(msg); err != nil {
		r.log.Debug("a relay has dropped a message", "error", err)
	}
}

// close first passes on what the caller has published, which may be a task that it enqueued just before it left.
func (r *relay) close() {
	if r.mesh != nil && r.caller.FlushTimeout(relayTimeout) == nil {
		passed := make(chan struct{})
		if r.caller.Barrier(func() { close(passed) }) == nil {
			<-passed
			_ = r.mesh.FlushTimeout(relayTimeout) // Nothing more can be done for those messages.
		}
	}
	r.mesh.Close()
	r.caller.Close()
}
