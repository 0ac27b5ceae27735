package node

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

// Health answers the probes of a service that has no other listener, on a gateway's paths.
type Health struct {
	server *http.Server
	check  atomic.Pointer[func() error]
}

// ServeHealth listens on address, unless that is empty. The service is live at once, and not ready before Watch.
func ServeHealth(address string, log *slog.Logger) (*Health, error) {
	h := &Health{}
	if address == "" {
		return h, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--health is %q; use a free host:port, as in 127.0.0.1:8002: %w", address, err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /v2/health/live", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "live") })
	routes.HandleFunc("GET /v2/health/ready", func(w http.ResponseWriter, _ *http.Request) {
		if err := h.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	h.server = &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, MaxHeaderBytes: 8 << 10}
	go func() { _ = h.server.Serve(listener) }() // A listener that fails shows in the probes.
	log.Info("answering health probes", "address", listener.Addr().String())
	return h, nil
}

// Watch makes the service ready while n has a broker that can write, is not draining, and check, if any, finds nothing.
// Probes need no credentials, so check's errors must give away no more than names.
func (h *Health) Watch(n *Node, check func() error) {
	all := func() error {
		switch {
		case n.Announcer.Report().Draining:
			return errors.New("draining")
		case !n.Conn.Connected():
			return errors.New("the broker is away")
		case n.Conn.DiskFull():
			return broker.ErrDiskFull
		case check != nil:
			return check()
		default:
			return nil
		}
	}
	h.check.Store(&all)
}

func (h *Health) ready() error {
	if check := h.check.Load(); check != nil {
		return (*check)()
	}
	return errors.New("waiting for the broker")
}

// Close stops listening.
func (h *Health) Close() {
	if h.server != nil {
		_ = h.server.Close()
	}
}
