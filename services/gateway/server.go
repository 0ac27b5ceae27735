package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

// firstRequestGrace is how long a stopping gateway waits for a connection that has sent nothing yet.
// Clients open such connections in advance, and net/http would wait five seconds for them.
const firstRequestGrace = 500 * time.Millisecond

// listen opens the address that the named flag gave, and says whether it is on loopback.
func (c Config) listen(flag, address, example string) (listener net.Listener, local bool, err error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, false, fmt.Errorf("%s is %q; use host:port, as in %s", flag, address, example)
	}
	local = broker.IsLoopback(host)
	if !local && !c.Access.Insecure && c.Access.KeysFile == "" {
		return nil, false, fmt.Errorf("%s %s listens beyond this machine, and the gateway has no credentials to ask for; "+
			"give it --keys, or pass --insecure if the network is trusted", flag, address)
	}
	listener, err = listenPaced(address)
	if err != nil {
		return nil, false, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	if !local {
		c.Access.WarnIfClear(c.Log, address)
	}
	return listener, local, nil
}

// listenGRPC returns nil for a gateway that goes without.
func listenGRPC(config Config) (net.Listener, error) {
	if config.GRPC == "" {
		return nil, nil
	}
	listener, _, err := config.listen("--grpc", config.GRPC, DefaultGRPC)
	if err != nil && config.GRPCOptional {
		config.Log.Warn("this gateway goes without gRPC", "reason", err)
		return nil, nil
	}
	return listener, err
}

// maxConnections bounds what open connections take, at some 20 KiB each. Those beyond it are closed.
const maxConnections = 1 << 15

type server struct {
	http.Server
	// unused holds the connections that have not begun a request.
	unused sync.Map
	open   atomic.Int64
}

func newServer(handler http.Handler, log *slog.Logger) *server {
	s := &server{Server: http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       5 * time.Minute,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    128 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}}
	s.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.unused.Store(conn, nil)
			open := s.open.Add(1)
			if open > maxConnections {
				_ = conn.Close()
			}
		} else if _, first := s.unused.Load(conn); first {
			s.unused.Delete(conn)
		}
		if state == http.StateClosed {
			s.open.Add(-1)
		}
	}
	return s
}

// shutDown answers the requests in progress, and cuts off those that outlast the timeout.
func (s *server) shutDown(timeout time.Duration) error {
	defer time.AfterFunc(firstRequestGrace, func() {
		for conn := range s.unused.Range {
			_ = conn.(net.Conn).Close()
		}
	}).Stop()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := s.Shutdown(ctx); err != nil {
		return s.Close()
	}
	return nil
}
