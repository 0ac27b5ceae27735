package natsserver_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	patience    = time.Minute
	unknownUser = -1
)

// sharedHost is a broker that takes each connection for that of the user whom the test has last named.
type sharedHost struct {
	*natsserver.Server
	t    *testing.T
	user atomic.Int64
}

func newSharedHost(t *testing.T, config string) *sharedHost {
	h := &sharedHost{t: t}
	var err error
	h.Server, err = natsserver.Start(t.Context(), natsserver.Config{
		Listen: "127.0.0.1:0", DataDir: t.TempDir(), Sync: natsserver.SyncInterval, File: configFile(t, config),
		PeerUser: func(_, _ netip.AddrPort) (int, error) {
			if h.user.Load() == unknownUser {
				return 0, errors.New("the socket is closed")
			}
			return int(h.user.Load()), nil
		},
	}, quiet())
	require.NoError(t, err)
	t.Cleanup(h.Close)
	return h
}

func (h *sharedHost) connect(uid int) *nats.Conn {
	h.user.Store(int64(uid))
	conn, err := nats.Connect(h.URL(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(h.t, err)
	h.t.Cleanup(conn.Close)
	return conn
}

func subscribe(t *testing.T, conn *nats.Conn, subject string) *nats.Subscription {
	sub, err := conn.SubscribeSync(subject)
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
	return sub
}

func next(t *testing.T, sub *nats.Subscription) *nats.Msg {
	t.Helper()
	msg, err := sub.NextMsg(patience)
	require.NoError(t, err)
	return msg
}

// echo answers as a model would, and with no regard to what the reply subject is.
func echo(t *testing.T, conn *nats.Conn) {
	_, err := conn.Subscribe("jetinfer.infer.echo", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) })
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
}

func ask(t *testing.T, conn *nats.Conn, text string) {
	t.Helper()
	reply, err := conn.Request("jetinfer.infer.echo", []byte(text), patience)
	require.NoError(t, err)
	require.Equal(t, text, string(reply.Data))
}

func TestOnlyTheOwnerAndRootAreOperators(t *testing.T) {
	h := newSharedHost(t, "port: -1")
	for uid, want := range map[int]error{os.Geteuid(): nil, 0: nil, os.Geteuid() + 1: broker.ErrNotOperator, unknownUser: broker.ErrNotOperator} {
		h.user.Store(int64(uid))
		conn, err := broker.Connect(t.Context(), broker.Address{URL: h.URL()}, "test", quiet())
		require.ErrorIs(t, err, want, uid)
		if err == nil {
			conn.Close()
		}
	}
	h.user.Store(unknownUser)
	child, err := broker.Connect(t.Context(), broker.Address{URL: h.Address().URL}, "test", quiet())
	require.NoError(t, err, "the broker's children do not depend on the lookup")
	child.Close()
}

func TestGuestsSeeOnlyTheirOwnMessages(t *testing.T) {
	h := newSharedHost(t, "port: -1")
	owner := h.connect(os.Geteuid())
	echo(t, owner)
	for _, uids := range [][2]int{{os.Geteuid() + 1, os.Geteuid() + 2}, {unknownUser, unknownUser}} {
		first, second := h.connect(uids[0]), h.connect(uids[1])
		all := subscribe(t, first, ">")
		ask(t, owner, "the owner's")
		ask(t, second, "the second's")
		ask(t, first, "its own")
		require.Equal(t, "its own", string(next(t, all).Data))

		_, err := first.Request("jetinfer.infer.absent", nil, patience)
		require.ErrorIs(t, err, nats.ErrNoResponders)
		first.Close() // Later guests get these accounts.
		second.Close()
	}
}

func TestGuestsCannotWriteThroughAReplySubject(t *testing.T) {
	h := newSharedHost(t, "port: -1")
	owner, guest := h.connect(os.Geteuid()), h.connect(os.Geteuid()+1)
	echo(t, owner)
	js, err := jetstream.New(owner)
	require.NoError(t, err)
	stream, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "enqueued", Subjects: []string{"jetinfer.enqueue.echo"}, AllowRollup: true})
	require.NoError(t, err)
	reached := make(chan *nats.Msg, 100)
	for _, reply := range []string{"$KV.models.echo", "jetinfer.internal.x", wire.MeshInbox + ".x", "_INBOX.owner", "_CLIENT.shop.x", "_GUEST.0.0.x", strings.Repeat("x", 4000)} {
		_, err := owner.ChanSubscribe(reply, reached)
		require.NoError(t, err)
		require.NoError(t, owner.Flush())
		require.NoError(t, guest.PublishRequest("jetinfer.infer.echo", reply, nil))
		require.NoError(t, guest.PublishRequest("jetinfer.enqueue.echo", reply, nil))
		require.NoError(t, guest.Publish(reply, nil))
	}
	// A message that the guest sends itself earns it the right to answer, which must end at its account.
	own := subscribe(t, guest, "$SRV.PING")
	require.NoError(t, guest.PublishRequest("$SRV.PING", "$KV.models.echo", nil))
	require.NoError(t, next(t, own).Respond(nil))

	ack, err := guest.RequestMsg(&nats.Msg{Subject: "jetinfer.enqueue.echo", Header: nats.Header{"Nats-Rollup": {"all"}, "Nats-Msg-Id": {"a"}}}, patience)
	require.NoError(t, err)
	last, err := stream.GetMsg(t.Context(), gjson.GetBytes(ack.Data, "seq").Uint())
	require.NoError(t, err)
	require.Equal(t, nats.Header{"Nats-Msg-Id": {"a"}}, last.Header)
	ask(t, guest, "last")
	require.NoError(t, owner.Flush())
	require.Empty(t, reached)
}

func TestGuestsAcknowledgeAndLeaveStreams(t *testing.T) {
	h := newSharedHost(t, "port: -1")
	owner, guest := h.connect(os.Geteuid()), h.connect(os.Geteuid()+1)
	requests, acks := subscribe(t, owner, "jetinfer.infer.words"), subscribe(t, owner, wire.MeshInbox+".ack")
	inbox := subscribe(t, guest, "words")
	require.NoError(t, guest.PublishRequest("jetinfer.infer.words", inbox.Subject, nil))
	reply := next(t, requests).Reply

	require.NoError(t, owner.PublishRequest(reply, acks.Subject, []byte("one")))
	require.NoError(t, next(t, inbox).Respond([]byte("taken")))
	require.Equal(t, "taken", string(next(t, acks).Data))

	require.NoError(t, inbox.Unsubscribe())
	require.NoError(t, guest.Flush())
	require.NoError(t, owner.PublishRequest(reply, acks.Subject, []byte("two")))
	_, err := acks.NextMsg(patience)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}

func TestPortsOfTheConfigurationAreNoWayIn(t *testing.T) {
	for config, want := range map[string]string{
		`websocket {listen: "127.0.0.1:-1", no_tls: true}`:                  "websocket port",
		`server_name: a, mqtt {listen: "127.0.0.1:-1"}`:                     "mqtt port",
		`leafnodes {listen: "127.0.0.1:-1"}`:                                "leafnodes port",
		`gateway {name: a, listen: "127.0.0.1:-1"}`:                         "other clusters",
		`no_auth_user: a, authorization {users: [{user: a, pass: b}]}`:      "admit an operator",
		`accounts {SYS {users: [{user: a, pass: b}]}}, system_account: SYS`: "admit an operator",
	} {
		_, err := natsserver.Start(t.Context(), natsserver.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), File: configFile(t, config)}, quiet())
		require.ErrorContains(t, err, want)
	}

	h, ports := newMember(t, "a", silentPeer(t))
	h.connect(os.Geteuid() + 1)
	for _, greeting := range []string{`CONNECT {"name": "b", "cluster": "c", "user": "owner"}`, "RS+ $G >"} {
		route, err := net.Dial("tcp", strings.TrimPrefix(gjson.GetBytes(ports, "cluster.0").Str, "nats://"))
		require.NoError(t, err)
		require.NoError(t, route.SetDeadline(time.Now().Add(patience)))
		_, err = io.WriteString(route, greeting+"\r\n")
		require.NoError(t, err)
		said, _ := io.ReadAll(route) // The broker may reset the connection.
		require.Contains(t, string(said), "Authorization Violation")
		require.NoError(t, route.Close())
	}

	// The monitoring port lists the connections, among them the relay's, but not what they have signed in with.
	response, err := http.Get(gjson.GetBytes(ports, "monitoring.0").Str + "/connz?auth=true&subs=detail&state=all")
	require.NoError(t, err)
	defer response.Body.Close()
	listing, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Contains(t, string(listing), "jetinfer relay")
	require.NotContains(t, string(listing), "jk_")
}

func TestAGuestsRequestCrossesAClusterOnce(t *testing.T) {
	a, ports := newMember(t, "a", silentPeer(t))
	b, _ := newMember(t, "b", gjson.GetBytes(ports, "cluster.0").Str)
	requests, owner := subscribe(t, b.connect(os.Geteuid()), "jetinfer.infer.echo"), a.connect(os.Geteuid())
	require.Eventually(t, func() bool {
		_, err := owner.Request("jetinfer.infer.echo", nil, 10*time.Millisecond)
		return errors.Is(err, nats.ErrTimeout) // Until the route is up, there are no responders.
	}, patience, 10*time.Millisecond)
	near, far := b.connect(os.Geteuid()+1), a.connect(os.Geteuid()+1)
	for _, guest := range []*nats.Conn{far, near, far} {
		inbox := subscribe(t, guest, guest.NewInbox())
		require.NoError(t, guest.PublishRequest("jetinfer.infer.echo", inbox.Subject, []byte(inbox.Subject)))
		request := next(t, requests)
		for len(request.Data) == 0 {
			request = next(t, requests)
		}
		require.Equal(t, inbox.Subject, string(request.Data))
		require.NoError(t, request.Respond(request.Data))
		require.Equal(t, inbox.Subject, string(next(t, inbox).Data))
	}
}

// newMember starts a broker of a cluster without credentials, and gives the JSON in which it lists its ports.
func newMember(t *testing.T, name, route string) (h *sharedHost, ports []byte) {
	dir := t.TempDir()
	h = newSharedHost(t, fmt.Sprintf(`server_name: %s, ports_file_dir: %q, http: "127.0.0.1:-1"
		cluster {name: c, listen: "127.0.0.1:-1", routes: [%q]}`, name, dir, route))
	require.Eventually(t, func() bool {
		if files, _ := filepath.Glob(filepath.Join(dir, "*.ports")); len(files) == 1 {
			ports, _ = os.ReadFile(files[0])
		}
		return gjson.ValidBytes(ports)
	}, patience, 10*time.Millisecond)
	return h, ports
}

// silentPeer is an address for the route that a clustered broker must have.
func silentPeer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return "nats://" + listener.Addr().String()
}
