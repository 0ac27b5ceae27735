package serving

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/services/ensemble"
	"github.com/jetinfer/jetinfer/services/gateway"
	"github.com/jetinfer/jetinfer/services/model"
	"github.com/jetinfer/jetinfer/services/preprocess"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// The broker is a process of its own and the test is not parallel, so every new goroutine is a service's.
func TestServicesLeaveNoGoroutine(t *testing.T) {
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe")
	fixture.AddChain(t, dir, "chain", "probe")
	m := mesh.New(t)
	m.Push("examples/digits")
	m.Push(dir)
	conn := m.Connect()
	require.Zero(t, fixture.AskNATS(conn, "digits", "").Status) // This starts the client's own goroutine for replies.
	before := goleak.IgnoreCurrent()

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	config := node.Config{Broker: broker.Address{URL: m.NATS}, DrainTimeout: mesh.Patience, Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	services, ctx := errgroup.WithContext(ctx)
	urls := make(chan string, 1)
	services.Go(func() error {
		defer close(urls)
		return gateway.Run(ctx, gateway.Config{Config: config, HTTP: "127.0.0.1:0", Ready: func(url string) { urls <- url }})
	})
	runEnsemble := func(ctx context.Context, config replica.Config) error {
		return ensemble.Run(ctx, ensemble.Config{Config: config})
	}
	for _, run := range []func(context.Context, replica.Config) error{model.Run, preprocess.Run, runEnsemble} {
		services.Go(func() error { return run(ctx, replica.Config{Config: config}) })
	}
	m.HTTP = <-urls

	image := mesh.Read(t, "examples/digits/samples/7.png")
	require.Equal(t, []string{"7"}, mesh.Output[[]string](t, m.Predict("digits", image), "digit"))
	require.Equal(t, []string{"7"}, mesh.Output[[]string](t, fixture.AskNATS(conn, "digits", image), "digit"))
	fixture.RequireWideRow(t, m.Predict("chain", fixture.WideRow(1<<18)), 1<<18, "2")
	require.Equal(t, 500, m.Predict("chain", fixture.RowOf(-2)).Status)
	require.Equal(t, 200, m.Get("/metrics").Status)

	stop()
	require.NoError(t, services.Wait())
	goleak.VerifyNone(t, before)
}
