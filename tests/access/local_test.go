package access

import (
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/mesh/peer"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// forwardVariable makes this test binary a forwarder from the listener that it inherits to the address in the variable.
const forwardVariable = "TEST_FORWARD_TO"

const nobody = 65534

// forwardInherited is the whole of the child process that stands for another user.
func forwardInherited(target string) {
	if listener, err := net.FileListener(os.NewFile(3, "listener")); err == nil {
		forward(listener, target, new(sync.Map))
	}
}

// forward passes connections on until the listener closes, and notes the local address of each that it makes.
func forward(listener net.Listener, target string, made *sync.Map) {
	pass := func(from, to net.Conn) {
		_, _ = io.Copy(to, from) // Either end may reset the connection.
		_ = to.Close()
	}
	for from, err := listener.Accept(); err == nil; from, err = listener.Accept() {
		to, err := net.Dial("tcp", target)
		if err != nil {
			_ = from.Close()
			continue
		}
		made.Store(to.LocalAddr().String(), true)
		go pass(from, to)
		go pass(to, from)
	}
}

// sharedHost serves a folder with default settings, and gives a URL whose connections reach the broker as another user's.
// Under root a process of that user makes them. Otherwise the broker is told that they are that user's.
func sharedHost(t *testing.T, dir string) (m *mesh.Mesh, guestURL string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	guestURL = "nats://" + listener.Addr().String()
	if os.Geteuid() == 0 {
		m = mesh.Up(t, dir, "--sync=interval")
		inherited, err := listener.(*net.TCPListener).File()
		require.NoError(t, err)
		defer inherited.Close()
		child := exec.CommandContext(t.Context(), "/proc/self/exe") // The binary's own folder is closed to that user.
		child.Env, child.Dir, child.ExtraFiles = []string{forwardVariable + "=" + strings.TrimPrefix(m.NATS, "nats://")}, "/", []*os.File{inherited}
		mesh.Tie(t, child).SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		require.NoError(t, child.Start())
		t.Cleanup(func() { _ = child.Wait() }) // The end of the test has killed it.
		return m, guestURL
	}
	var forwarded sync.Map
	server, err := natsserver.Start(t.Context(), natsserver.Config{
		Listen: "127.0.0.1:0", DataDir: t.TempDir(), Sync: natsserver.SyncInterval,
		PeerUser: func(from, to netip.AddrPort) (int, error) {
			if _, ok := forwarded.Load(from.String()); ok {
				return os.Geteuid() + 1, nil
			}
			return peer.User(from, to)
		},
	}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(server.Close)
	go forward(listener, strings.TrimPrefix(server.URL(), "nats://"), &forwarded)
	m = mesh.At(t, server.URL())
	m.HTTP = m.Start("up", dir, "--http=127.0.0.1:0").Await(`(?s)jetinfer is ready.*HTTP +(\S+)\n`)
	return m, guestURL
}

func TestAnotherLocalUser(t *testing.T) {
	t.Parallel()
	dir := fixture.DoubleModel(t, "batch: false")
	for _, file := range []string{"ticks/model.py", "ticks/model.yaml"} {
		mesh.Write(t, dir, map[string]string{file: mesh.Read(t, "tests/testdata/access/"+file)})
	}
	m, guestURL := sharedHost(t, dir)
	owner := m.Connect()
	guest, err := nats.Connect(guestURL, nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	defer guest.Close()

	t.Run("cannot push, unlike the owner", func(t *testing.T) {
		changed := fixture.DoubleModel(t, "batch: false\nqueue: {timeout: 77s}")
		output, exitCode := mesh.At(t, guestURL).Run("push", changed)
		require.NotZero(t, exitCode)
		require.Contains(t, output, "only the user who started it")
		m.Push(changed)
	})

	t.Run("calls models and submits tasks", func(t *testing.T) {
		require.Contains(t, string(fixture.RequestNATS(t, guest, "jetinfer.infer.double", fixture.FourOnes, nil).Data), "[[2,2,2,2]]")
		submitted := fixture.SubmitOverNATS(t, guest, fixture.FourOnes, nil)
		require.Contains(t, string(fixture.RequestNATS(t, guest, "jetinfer.result."+submitted.ID, "", nats.Header{"Jetinfer-Wait": {"4m"}}).Data), "[[2,2,2,2]]")
		require.Contains(t, string(fixture.RequestNATS(t, guest, "$SRV.PING", "", nil).Data), "jetinfer")
		requirePacedStream(t, guest)
	})

	t.Run("enqueues, but never with an object", func(t *testing.T) {
		done, err := owner.SubscribeSync("jetinfer.done.double")
		require.NoError(t, err)
		require.NoError(t, owner.Flush())
		js, err := jetstream.New(guest)
		require.NoError(t, err)
		enqueue := func(key, body string, header nats.Header) (finished client.Task) {
			_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "jetinfer.enqueue.double", Data: []byte(body), Header: header}, jetstream.WithMsgID(key))
			require.NoError(t, err)
			for finished.Key != key {
				msg, err := done.NextMsg(mesh.Patience)
				require.NoError(t, err)
				require.NoError(t, json.Unmarshal(msg.Data, &finished))
			}
			return finished
		}
		require.EqualValues(t, "succeeded", enqueue("plain", fixture.FourOnes, nil).State)
		object := nats.Header{"Jetinfer-Object": {"anothers"}}
		require.Equal(t, "403", fixture.RequestNATS(t, guest, "jetinfer.infer.double", "", object).Header.Get(micro.ErrorCodeHeader))
		require.Contains(t, enqueue("object", "", object).Error, "only an operator")
	})

	t.Run("is refused the streams and the mesh's subjects", func(t *testing.T) {
		for _, subject := range []string{"$JS.API.STREAM.LIST", "$KV.jetinfer-models.double", "$O.jetinfer-payloads.M.x", "jetinfer.internal.rollcall"} {
			require.NoError(t, guest.Publish(subject, nil))
			fixture.RequireViolation(t, guest, subject)
		}
		for _, subject := range []string{"jetinfer.infer.double", "jetinfer.done.>", "jetinfer.internal.>", "$KV.>"} {
			_, err := guest.SubscribeSync(subject)
			require.NoError(t, err)
			fixture.RequireViolation(t, guest, subject)
		}
	})
}

// provesAClientsName holds on the embedded broker alone.
func (m guardedMesh) provesAClientsName(t *testing.T) {
	shop, lab, operator := m.connect(t, "shop"), m.connect(t, "lab"), mesh.At(t, fixture.WithUser(m.NATS, fixture.KeyOf("admin"))).Connect()
	answers, err := operator.SubscribeSync("_CLIENT.>")
	require.NoError(t, err)
	require.NoError(t, operator.Flush())
	key := nats.Header{"Idempotency-Key": {"guessed"}}
	for reply, header := range map[string]nats.Header{"_CLIENT.lab.forged": key, "_INBOX.forged": {"Jetinfer-Object": {"anothers"}}} {
		require.NoError(t, shop.PublishMsg(&nats.Msg{Subject: "jetinfer.submit.double", Reply: reply, Header: header, Data: []byte(fixture.FourOnes)}))
		answer := new(nats.Msg)
		for !strings.HasSuffix(answer.Subject, reply) {
			answer, err = answers.NextMsg(mesh.Patience)
			require.NoError(t, err)
		}
		require.Regexp(t, `^_CLIENT\.shop\.`, answer.Subject)
		require.Regexp(t, `"client":"shop"|"code":"forbidden"`, string(answer.Data))
	}
	require.Equal(t, "lab", fixture.SubmitOverNATS(t, lab, `{"x": [[1, 2, 3, 4]]}`, key).Client)
}
