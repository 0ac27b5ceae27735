// Package grpcapi is the gateway's gRPC API.
package grpcapi

import (
	"context"
	"crypto/tls"
	"log/slog"
	"math"
	"net"
	"path"
	"runtime/debug"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/services/gateway/internal/regions"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const (
	// maxCallsPerConnection is as many as a model's queue holds by default. Clients keep further calls waiting.
	maxCallsPerConnection = 10_000
	maxMetadataSize       = 128 << 10
	// handshakeTimeout also bounds how long a connection that has sent nothing holds up a drain.
	handshakeTimeout = 5 * time.Second
)

var (
	errNotJoined = infer.Errorf(infer.Unavailable, "the gateway is waiting for the broker")
	errStopping  = infer.Errorf(infer.Unavailable, "the gateway is shutting down; what it has not answered has not run, and can be sent again")
)

// Options are the gateway's settings.
type Options struct {
	// MaxRequestSize bounds one message, after decompression.
	MaxRequestSize int64
	// Keys is nil for a gateway that asks for none, and TLS for one without it.
	Keys *auth.Keyring
	TLS  *tls.Config
	// ServerName is the name in the server's metadata.
	ServerName string
	// Regions is nil unless callers may use shared memory.
	Regions *regions.Table
	// Locked refuses loads and unloads.
	Locked bool
	Log    *slog.Logger
}

// Server answers gRPC calls. Until Join, it is alive and otherwise unavailable.
type Server struct {
	inference.UnimplementedGRPCInferenceServiceServer
	grpc    *grpc.Server
	keys    *auth.Keyring
	regions *regions.Table
	name    string
	locked  bool
	log     *slog.Logger
	mesh    atomic.Pointer[joined]
	// stopping closes when the server begins to drain.
	stopping chan struct{}
	transit  transit
}

// joined is what the server has once it is in the mesh.
type joined struct {
	*node.Node
	inventory inventory.Inventory
	regions   *regions.Table
}

// NewServer does not need the broker yet.
func NewServer(options Options) *Server {
	s := &Server{name: options.ServerName, keys: options.Keys, regions: options.Regions, locked: options.Locked, log: options.Log, stopping: make(chan struct{})}
	s.grpc = grpc.NewServer(append(accessOptions(options),
		grpc.MaxRecvMsgSize(int(min(options.MaxRequestSize, math.MaxInt32))),
		grpc.ForceServerCodecV2(newCodec(options.MaxRequestSize)),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		grpc.MaxHeaderListSize(maxMetadataSize),
		grpc.StatsHandler(&s.transit),
		grpc.ConnectionTimeout(handshakeTimeout),
		// By default, a client that pings more often than every five minutes is cut off.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Millisecond, PermitWithoutStream: true}),
		grpc.UnaryInterceptor(s.interceptCall),
		grpc.StreamInterceptor(s.interceptStream),
		grpc.UnknownServiceHandler(refuseUnknown),
	)...)
	inference.RegisterGRPCInferenceServiceServer(s.grpc, s)
	grpc_health_v1.RegisterHealthServer(s.grpc, health{server: s})
	reflection.Register(s.grpc)
	s.transit.log, s.transit.limit, s.transit.links = s.log, options.MaxRequestSize+minTransit, map[*link]struct{}{}
	return s
}

// Serve returns when the listener fails or the server stops.
func (s *Server) Serve(listener net.Listener) error {
	return s.grpc.Serve(transitListener{listener, &s.transit})
}

// Join opens the calls onto the mesh.
func (s *Server) Join(n *node.Node, mesh *monitor.Monitor) {
	s.transit.setLimit(n.Ingress.Budget.Limit())
	s.mesh.Store(&joined{Node: n, inventory: inventory.New(n.Catalog, mesh), regions: s.regions})
}

// Drain answers the requests in progress, ends the streams, and cuts off what outlasts the timeout. It may be called once.
func (s *Server) Drain(timeout time.Duration) {
	close(s.stopping)
	defer time.AfterFunc(timeout, s.Close).Stop()
	s.grpc.GracefulStop()
}

// Close cuts off all callers.
func (s *Server) Close() { s.grpc.Stop() }

func (s *Server) joined() (*joined, error) {
	if mesh := s.mesh.Load(); mesh != nil {
		return mesh, nil
	}
	return nil, errNotJoined
}

// ready leaves the models out of it: one that has no replica must not take the gateway out of service.
func (s *Server) ready() bool {
	select {
	case <-s.stopping:
		return false
	default:
		mesh := s.mesh.Load()
		return mesh != nil && mesh.Conn.Connected() && !mesh.Conn.DiskFull()
	}
}

func (s *Server) interceptCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	if err := s.spend(ctx); err != nil {
		return nil, asStatus(ctx, err)
	}
	err = s.guard(func() error {
		response, err = handler(ctx, request)
		return err
	})
	return response, asStatus(ctx, s.screen(ctx, err))
}

func (s *Server) interceptStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	err := s.guard(func() error { return handler(service, drainingStream{stream, s.stopping}) })
	return asStatus(stream.Context(), s.screen(stream.Context(), err))
}

// guard keeps a panic to the one request, as net/http does.
func (s *Server) guard(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("a gRPC call panicked", "cause", cause, "stack", string(debug.Stack()))
			err = infer.Errorf(infer.Internal, "the gateway failed on this request; its log says why")
		}
	}()
	return work()
}

// drainingStream stops receiving when the server drains. Otherwise an idle stream would hold the drain up to its timeout.
type drainingStream struct {
	grpc.ServerStream
	stopping <-chan struct{}
}

// RecvMsg may go on writing to message after it has failed, until the stream's handler returns.
func (d drainingStream) RecvMsg(message any) error {
	select {
	case <-d.stopping:
		return errStopping
	default:
	}
	received := make(chan error, 1)
	go func() { received <- d.ServerStream.RecvMsg(message) }()
	select {
	case err := <-received:
		return err
	case <-d.stopping:
		return errStopping
	}
}

func refuseUnknown(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	advice := "reflection lists the calls that are"
	switch path.Base(method) {
	case "CudaSharedMemoryRegister":
		return regions.ErrCUDA
	case "TraceSetting", "LogSettings":
		advice = "each process takes its settings when it starts"
	}
	return infer.Errorf(infer.Unsupported, "%.200q is not supported; %s", method, advice)
}
