package access

import (
	"crypto/tls"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

func TestTLSOnAllAPIs(t *testing.T) {
	t.Parallel()
	cert, key := fixture.NewCertificate(t, "127.0.0.1")
	m := mesh.Up(t, fixture.DoubleModel(t, "batch: false"), "--sync=interval", "--keys", fixture.KeysFile(t, fixture.UsualKeys()), "--tls-cert", cert, "--tls-key", key)
	require.Regexp(t, "^https://", m.HTTP)
	pyclient.Run(t, mesh.Path("tests/testdata/access/callers.py"), m.GRPC, m.HTTP, cert, fixture.KeyOf("admin"), fixture.KeyOf("shop"), fixture.KeyOf("slow"))

	conn := fixture.NATSClient(t, m.NATS, "shop", nats.Token(fixture.KeyOf("shop")), nats.RootCAs(cert))
	fixture.RequireClientRole(t, conn)
	output, exitCode := mesh.At(t, fixture.WithUser(m.NATS, fixture.KeyOf("admin"))).Run("infer", "double", fixture.FourOnes, "--nats-ca", cert)
	require.Zero(t, exitCode, output)

	trusted, err := conn.Opts.RootCAsCB()
	require.NoError(t, err)
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}}
	defer web.CloseIdleConnections()
	_, err = (&client.Client{URL: m.HTTP, APIKey: fixture.KeyOf("shop"), HTTPClient: web}).Predict(t.Context(), "double", map[string]any{"x": []int{1, 1, 1, 1}}, nil)
	require.NoError(t, err)
	m.HTTP = strings.Replace(m.HTTP, "https", "http", 1)
	require.NotEqual(t, http.StatusOK, m.Get("/v2/health/live").Status)
}

func TestTheAgentsReplicasReachAGuardedBroker(t *testing.T) {
	t.Parallel()
	// The certificate is for a name that the replicas do not use, and the variables are for some other broker.
	cert, key := fixture.NewCertificate(t, "models.example")
	up := mesh.Start(t, "JETINFER_NATS_CREDS=/absent", "JETINFER_NATS_CA=/absent", "up", fixture.DoubleModel(t, "scale: {min: 2, max: 2}"),
		"--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--grpc=off", "--sync=interval", "--data", t.TempDir(),
		"--keys", fixture.KeysFile(t, fixture.UsualKeys()), "--tls-cert", cert, "--tls-key", key)
	up.Await("starting a replica")
	up.AwaitNth(2, "msg=serving")
	up.Stop()
	require.NotRegexp(t, "jk_|a replica has ended", up.Output())
}
