// Package node joins a service to the mesh, with the parts that every service needs.
package node

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// DefaultDrainTimeout is Config.DrainTimeout unless the operator says otherwise.
const DefaultDrainTimeout = 30 * time.Second

// Config is what all services are configured with.
type Config struct {
	Broker broker.Address
	// Copies is how many the mesh keeps of each stream, should this node be the one to begin it.
	Copies int
	// DrainTimeout is how long accepted work may go on after the service is told to stop.
	DrainTimeout time.Duration
	// MaxRequestSize bounds the body of an outside caller. 0 means ingress.DefaultMaxRequestSize.
	MaxRequestSize int64
	// RequestMemory bounds all outside callers' requests and answers together. 0 means ingress.DefaultRequestMemory.
	RequestMemory int64
	// Workspace is set by `up` without keys.
	Workspace load.Workspace
	// QueueOnly turns the direct lane off, both for the calls that the node makes and for those that it serves.
	QueueOnly bool
	// Process is shared by nodes that call each other without NATS. Join gives a node that has none its own, unless QueueOnly is set.
	Process *direct.Process
	Log     *slog.Logger
}

// Node is one service instance's presence in the mesh.
type Node struct {
	Config
	Conn      *broker.Conn
	Catalog   *registry.Catalog
	Retention *registry.Retention
	Announcer *status.Announcer
	Caller    *call.Caller
	Tasks     *task.Store
	Ingress   *ingress.Ingress
	Tracer    *telemetry.Tracer
	// Observer starts listening to the mesh's reports when it is first called, and stops with the connection.
	Observer func() (*status.Observer, error)

	closers []func()
}

// Join waits for the broker until ctx ends. names are the models that a replica was started for.
func Join(ctx context.Context, config Config, service spec.Service, names []string) (*Node, error) {
	config.Log = config.Log.With("service", string(service))
	if config.QueueOnly {
		config.Process = nil
	} else if config.Process == nil {
		config.Process = direct.NewProcess()
	}
	for {
		n := &Node{Config: config}
		err := n.open(ctx, service, names)
		if err == nil {
			return n, nil
		}
		n.Close()
		// The broker may go away again between any two steps.
		if !broker.Transient(err) || broker.Sleep(ctx, time.Second) != nil {
			return nil, err
		}
	}
}

func (n *Node) open(ctx context.Context, service spec.Service, names []string) (err error) {
	n.Tracer, err = telemetry.Open(ctx, service, n.Log)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Tracer.Close)
	n.Conn, err = broker.Connect(ctx, n.Broker, "jetinfer "+string(service), n.Log)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Conn.Close)
	n.Observer = sync.OnceValues(func() (*status.Observer, error) { return status.Observe(n.Conn) })
	if err := registry.Found(ctx, n.Conn, n.Copies); err != nil {
		return err
	}
	n.Catalog, err = registry.Watch(ctx, n.Conn, n.Log)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Catalog.Close)
	n.Retention = registry.NewRetention(n.Catalog)
	n.Go(n.Retention.Run)
	// A NATS caller needs this bucket before any NATS API does. Other callers can do without it.
	bodies := payload.NewBucket(n.Conn, wire.CallerPayloadsBucket())
	_, err = bodies.Objects(ctx)
	if err == nil {
		err = bodies.Fit(ctx, n.MaxRequestSize)
	}
	if broker.Transient(err) || errors.Is(err, context.Canceled) {
		return err
	} else if err != nil {
		n.Log.Warn("NATS callers cannot exceed the broker's message limit", "error", err)
	}
	n.Announcer, err = status.Announce(n.Conn, service, names)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Announcer.Close)
	way, err := n.openTransport()
	if err != nil {
		return err
	}
	answers, shadows := n.wrapTransport(way, service)
	n.Caller = call.NewCaller(call.Config{
		Transport: answers, Cached: answers.Holds, Conn: n.Conn, Announcer: n.Announcer, Tracer: n.Tracer, Observer: n.Observer, EndSequence: n.endSequence,
		Unloaded: n.Catalog.Unloaded,
		ExplainWait: func(reports []status.Report, v *spec.Version) string {
			return explainWait(reports, n.Catalog.State(), v)
		},
	})
	n.closers = append(n.closers, n.Caller.Close, shadows.Close)
	n.Ingress = &ingress.Ingress{Catalog: n.Catalog, Budget: ingress.NewBudget(n.MaxRequestSize, n.RequestMemory), Caller: n.Caller}
	n.Tasks = task.NewStore(n.Conn, n.Catalog, n.Log)
	n.Tasks.Tracer = n.Tracer
	n.closers = append(n.closers, n.Tasks.FlushReceipts)
	n.Go(n.Tasks.CleanUp)
	if service != status.Command {
		n.Go(func(ctx context.Context) error { n.Conn.StayWithMajority(ctx, n.Log); return nil })
	}
	return nil
}

func (n *Node) openTransport() (transport.Transport, error) {
	queue, err := transport.NewQueue(n.Conn, n.Catalog, n.Log)
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, queue.Close)
	if n.QueueOnly {
		return queue, nil
	}
	lane, err := transport.NewDirect(queue, n.Process)
	if err != nil {
		return nil, err
	}
	n.closers = append(n.closers, lane.Close)
	return lane, nil
}

// Go runs housekeeping until the node closes. It must not be called concurrently with Close.
func (n *Node) Go(run func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := run(ctx); err != nil {
			n.Log.Error("housekeeping has stopped", "error", err)
		}
	}()
	n.closers = append(n.closers, func() { stop(); <-stopped })
}

// Close leaves the mesh.
func (n *Node) Close() {
	for _, closer := range slices.Backward(n.closers) {
		closer()
	}
}
