// Package gateway is the service that takes HTTP and gRPC callers into the mesh and reports its state.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"sync"

	"github.com/jetinfer/jetinfer/services/gateway/internal/grpcapi"
	"github.com/jetinfer/jetinfer/services/gateway/internal/httpapi"
	"github.com/jetinfer/jetinfer/services/gateway/internal/regions"
	"github.com/jetinfer/jetinfer/services/gateway/internal/webhook"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/shared/serve/natsapi"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// The addresses of a gateway that was given none.
const (
	DefaultHTTP = "127.0.0.1:8000"
	DefaultGRPC = "127.0.0.1:8001"
)

// DefaultServerName is what the V2 protocol's clients are told that the server is.
const DefaultServerName = "jetinfer"

// Config sets up one gateway.
type Config struct {
	node.Config
	// HTTP is the host:port to listen on, where port 0 picks a free one.
	HTTP string
	// GRPC is the same for gRPC, and empty for none.
	GRPC string
	// GRPCOptional goes on without gRPC if its address cannot be had.
	GRPCOptional bool
	// Access holds for HTTP and gRPC alike.
	Access auth.Config
	// AllowedHosts are further names under which the gateway may be addressed, as behind a proxy.
	AllowedHosts []string
	// WebhookHosts are the only hosts that webhooks may go to. WebhookSecret signs them.
	WebhookHosts  []string
	WebhookSecret string
	// SharedMemory lets callers on this host keep their tensors in shared memory. TritonMetrics adds Triton's names to the metrics.
	SharedMemory, TritonMetrics bool
	// ServerName is the name in the server's metadata. Empty means DefaultServerName.
	ServerName string
	// AllowUnload lets anyone load and unload models through a gateway that has no keys, even if other hosts may reach it.
	AllowUnload bool
	// Ready, if set, gets the base URL once requests are answered.
	Ready func(url string)
	// ReadyGRPC, if set, gets the host:port for gRPC just before that, if there is one.
	ReadyGRPC func(address string)
}

// locked reports whether callers on other hosts might unload models unasked. Further host names mean that there is a proxy.
func (c Config) locked() bool {
	return c.Access.KeysFile == "" && !c.AllowUnload && (c.Access.Insecure || len(c.AllowedHosts) > 0)
}

// Run serves until ctx ends, and then answers the requests that it has accepted.
func Run(ctx context.Context, config Config) error {
	webhooks, err := webhook.NewSender(config.WebhookHosts, config.WebhookSecret, config.Log)
	if err != nil {
		return err
	}
	defer webhooks.Close()
	keys, err := auth.Open(config.Access.KeysFile)
	if err != nil {
		return err
	}
	certified, err := config.Access.TLS()
	if err != nil {
		return err
	}
	listener, local, err := config.listen("--http", config.HTTP, DefaultHTTP)
	if err != nil {
		return err
	}
	defer listener.Close()
	url := "http://" + listener.Addr().String()
	if certified != nil {
		listener, url = tls.NewListener(listener, certified), "https://"+listener.Addr().String()
	}
	grpcListener, err := listenGRPC(config)
	if err != nil {
		return err
	}
	name := cmp.Or(config.ServerName, DefaultServerName)
	var shared *regions.Table
	if config.SharedMemory {
		shared = regions.NewTable(regions.SystemDir)
	}
	// Serving starts first, so that probes are answered while the gateway waits for the broker.
	routes := httpapi.NewRoutes(httpapi.Options{
		Keys: keys, Broker: config.Broker, Local: local, AllowedHosts: config.AllowedHosts, Webhooks: webhooks, Stopping: ctx.Done(),
		Regions: shared, TritonMetrics: config.TritonMetrics, ServerName: name, Locked: config.locked(),
	})
	server := newServer(routes, config.Log)
	defer server.Close()
	served := make(chan error, 2)
	go func() { served <- server.Serve(listener) }()
	grpcServer := grpcapi.NewServer(grpcapi.Options{
		MaxRequestSize: cmp.Or(config.MaxRequestSize, ingress.DefaultMaxRequestSize), Keys: keys, TLS: certified, Regions: shared, Locked: config.locked(),
		ServerName: name, Log: config.Log,
	})
	defer grpcServer.Close()
	if grpcListener != nil {
		go func() { served <- grpcServer.Serve(grpcListener) }()
	}

	n, err := node.Join(ctx, config.Config, status.Gateway, nil)
	if err != nil {
		return err
	}
	defer n.Close()
	mesh, err := monitor.New(n)
	if err != nil {
		return err
	}
	mesh.Sample(ctx)
	n.Caller.WatchReplicas()
	n.Go(mesh.Run)
	n.Go(n.ReportRegistry)
	if keys != nil {
		n.Go(func(ctx context.Context) error {
			keys.Watch(ctx, n.Log, nil)
			return nil
		})
	}
	if webhooks.Enabled() {
		n.Go(func(ctx context.Context) error { return n.Tasks.SendNotices(ctx, webhook.Parallel, webhooks.Deliver) })
	}
	natsAPI := natsapi.New(n)
	if err := natsAPI.Open(natsapi.AllModels); err != nil {
		natsAPI.Close()
		return err
	}
	routes.Join(n, mesh)
	grpcServer.Join(n, mesh)
	if config.ReadyGRPC != nil && grpcListener != nil {
		config.ReadyGRPC(grpcListener.Addr().String())
	}
	if config.Ready != nil {
		config.Ready(url)
	}
	select {
	case err = <-served:
	case <-ctx.Done():
	}
	n.Announcer.SetDraining()
	var draining sync.WaitGroup
	draining.Go(natsAPI.Close)
	draining.Go(func() { grpcServer.Drain(config.DrainTimeout) })
	defer draining.Wait()
	return errors.Join(err, server.shutDown(config.DrainTimeout))
}
