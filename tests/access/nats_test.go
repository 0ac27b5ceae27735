package access

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (m guardedMesh) connect(t *testing.T, name string) *nats.Conn {
	return fixture.NATSClient(t, m.NATS, name, nats.Token(fixture.KeyOf(name)))
}

func (m guardedMesh) confinesNATSClients(t *testing.T) {
	fixture.RequireClientRole(t, m.connect(t, "shop"))
	conn := fixture.NATSClient(t, m.NATS, "shop", nats.UserInfo("shop", fixture.KeyOf("shop")))
	fixture.RequireClientRole(t, conn)
	refusal := fixture.RequestNATS(t, conn, "jetinfer.infer.double", "", nats.Header{"Jetinfer-Object": {"anothers"}})
	require.Equal(t, "403", refusal.Header.Get(micro.ErrorCodeHeader))
	_, err := nats.Connect(m.NATS)
	require.ErrorIs(t, err, nats.ErrAuthorization)
}

func (m guardedMesh) keepsNATSTasksApart(t *testing.T) {
	shop, lab, key := m.connect(t, "shop"), m.connect(t, "lab"), nats.Header{"Idempotency-Key": {"order-2"}}
	submit := func(conn *nats.Conn, body string) client.Task { return fixture.SubmitOverNATS(t, conn, body, key) }
	shops := submit(shop, fixture.FourOnes)
	require.Equal(t, shops.ID, submit(shop, fixture.FourOnes).ID)
	require.NotEqual(t, shops.ID, submit(lab, `{"x": [[1, 2, 3, 4]]}`).ID)
	// On an external broker anyone can name another's inbox in a request, so keys used on NATS must not reach those used over HTTP.
	overHTTP := mesh.Decode[client.Task](t, m.Post("/api/models/double/tasks", `{"x": [[0, 0, 0, 0]]}`, append(fixture.Bearer("shop"), "Idempotency-Key", "order-2")...))
	operator := mesh.At(t, fixture.WithUser(m.NATS, fixture.KeyOf("admin"))).Connect()
	for _, id := range []string{shops.ID, overHTTP.ID} {
		for conn, want := range map[*nats.Conn]string{shop: "", operator: "", lab: "404"} {
			require.Equal(t, want, fixture.RequestNATS(t, conn, "jetinfer.result."+id, "", nil).Header.Get(micro.ErrorCodeHeader))
		}
		require.Equal(t, 200, m.get("shop", "/api/tasks/"+id).Status)
		require.Equal(t, 404, m.get("lab", "/api/tasks/"+id).Status)
	}
}

func (m guardedMesh) ignoresReservedReplySubjects(t *testing.T) {
	operator, shop := mesh.At(t, fixture.WithUser(m.NATS, fixture.KeyOf("admin"))).Connect(), m.connect(t, "shop")
	reached := make(chan *nats.Msg, 100)
	for _, reply := range []string{"jetinfer.internal.probe", "jetinfer.done.probe", "$KV.probe.key", "$O.probe.M.x", wire.MeshInbox + ".probe", strings.Repeat("x", 2000)} {
		_, err := operator.ChanSubscribe(reply, reached)
		require.NoError(t, err)
		require.NoError(t, operator.Flush())
		for _, subject := range []string{"jetinfer.infer.absent", "jetinfer.submit.absent", "jetinfer.result.absent"} {
			require.NoError(t, shop.PublishRequest(subject, reply, nil))
			fixture.RequestNATS(t, shop, subject, "", nil)
		}
	}
	require.NoError(t, shop.PublishRequest("jetinfer.infer.double", "$JS.API.STREAM.DELETE.jetinfer-tasks-double", nil))
	fixture.RequireViolation(t, shop, "$JS.API.STREAM.DELETE.jetinfer-tasks-double")
	require.NoError(t, operator.Flush())
	require.Empty(t, reached)

	// This is why clients of an external broker may not enqueue. If it fails, the broker has changed, and perhaps they may.
	js, err := jetstream.New(operator)
	require.NoError(t, err)
	bucket, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "probe"})
	require.NoError(t, err)
	require.NoError(t, operator.PublishRequest("jetinfer.enqueue.double", "$KV.probe.key", []byte(fixture.FourOnes)))
	mesh.Until(t, "the stream's acknowledgement is stored in the bucket", func() bool {
		_, err := bucket.Get(t.Context(), "key")
		return err == nil
	})
}

func (m guardedMesh) letsAClientPaceAStream(t *testing.T) {
	requirePacedStream(t, m.connect(t, "shop"))
}

func requirePacedStream(t *testing.T, conn *nats.Conn) {
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	require.NoError(t, err)
	require.NoError(t, conn.PublishMsg(&nats.Msg{
		Subject: "jetinfer.infer.ticks", Reply: inbox.Subject, Data: []byte(`{"count": [6]}`), Header: nats.Header{"Jetinfer-Window": {"2"}},
	}))
	for frames, limit := 0, mesh.Limit(t, "the stream ends"); ; limit() {
		msg, err := inbox.NextMsg(mesh.Patience)
		require.NoError(t, err)
		if msg.Header.Get("Jetinfer-Final") != "" {
			require.Equal(t, 6, frames, string(msg.Data))
			return
		}
		if msg.Header.Get("Jetinfer-Frame") != "" {
			frames++
			require.NoError(t, msg.Respond(nil))
		}
	}
}

// externalBroker runs a broker from a configuration file alone, and returns its URL.
func externalBroker(t *testing.T, config string, variables ...string) string {
	return mesh.Start(t, append(variables, "broker", "--sync=interval", "--listen=127.0.0.1:0", "--data", t.TempDir(), "--config", config)...).Await(`NATS +(\S+)\n`)
}

func configFile(t *testing.T, text string) string {
	return mesh.Folder(t, map[string]string{"nats.conf": text}) + "/nats.conf"
}

func TestExternalBrokers(t *testing.T) {
	t.Parallel()
	t.Run("users, as in the example", func(t *testing.T) {
		t.Parallel()
		url := externalBroker(t, "deploy/nats/permissions.conf", "JETINFER_PASSWORD=first", "SHOP_PASSWORD=second")
		mesh.Up(t, fixture.DoubleModel(t, "batch: false"), "--nats", fixture.WithUser(url, "jetinfer:first"))
		fixture.RequireClientRole(t, fixture.NATSClient(t, fixture.WithUser(url, "shop:second"), "shop"))
	})

	t.Run("a token and certificates", func(t *testing.T) {
		t.Parallel()
		cert, key := fixture.NewCertificate(t, "127.0.0.1")
		url := externalBroker(t, configFile(t, fmt.Sprintf("authorization {token: first}\ntls {cert_file: %q, key_file: %q, ca_file: %[1]q, verify: true}", cert, key)))
		identity := []string{"--nats-ca", cert, "--nats-cert", cert, "--nats-key", key}
		for _, attempt := range []struct {
			url   string
			flags []string
			works bool
		}{{fixture.WithUser(url, "first"), identity, true}, {url, identity, false}, {fixture.WithUser(url, "first"), identity[:2], false}, {fixture.WithUser(url, "first"), identity[2:], false}} {
			output, exitCode := mesh.At(t, attempt.url).Run(append([]string{"status"}, attempt.flags...)...)
			require.Equal(t, attempt.works, exitCode == 0, output)
		}
	})

	t.Run("creds files", func(t *testing.T) {
		t.Parallel()
		config, creds := newTrust(t)
		url := externalBroker(t, configFile(t, config))
		mesh.Up(t, fixture.DoubleModel(t, "batch: false"), "--nats", url, "--nats-creds", creds(jwt.Permissions{}))
		role := natsserver.ClientPermissions("shop")
		fixture.RequireClientRole(t, fixture.NATSClient(t, url, "shop", nats.UserCredentials(creds(jwt.Permissions{
			Pub: jwt.Permission{Allow: role.Publish.Allow}, Sub: jwt.Permission{Allow: role.Subscribe.Allow},
			Resp: &jwt.ResponsePermission{MaxMsgs: role.Response.MaxMsgs, Expires: role.Response.Expires},
		}))))
	})
}

// newTrust does what nsc does: it gives a broker's configuration, and a function that writes the creds file of a new user.
func newTrust(t *testing.T) (config string, creds func(jwt.Permissions) string) {
	pair := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		made, err := nkeys.CreatePair(kind)
		require.NoError(t, err)
		public, err := made.PublicKey()
		require.NoError(t, err)
		return made, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		require.NoError(t, err)
		return token
	}
	operator, operatorID := pair(nkeys.PrefixByteOperator)
	account, accountID := pair(nkeys.PrefixByteAccount)
	_, systemID := pair(nkeys.PrefixByteAccount)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: -1, DiskStorage: -1, Streams: -1, Consumer: -1}
	config = strings.Join([]string{
		"operator: " + sign(jwt.NewOperatorClaims(operatorID), operator), "system_account: " + systemID, "resolver: MEMORY",
		fmt.Sprintf("resolver_preload: {%s: %q, %s: %q}", accountID, sign(claims, operator), systemID, sign(jwt.NewAccountClaims(systemID), operator)),
	}, "\n")
	return config, func(permissions jwt.Permissions) string {
		user, userID := pair(nkeys.PrefixByteUser)
		claims := jwt.NewUserClaims(userID)
		claims.Permissions = permissions
		seed, err := user.Seed()
		require.NoError(t, err)
		text, err := jwt.FormatUserConfig(sign(claims, account), seed)
		require.NoError(t, err)
		return mesh.Folder(t, map[string]string{"user.creds": string(text)}) + "/user.creds"
	}
}
