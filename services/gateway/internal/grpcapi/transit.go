package grpcapi

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"google.golang.org/grpc/stats"

	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	// minTransit leaves room for connections as such, however small the budget is.
	minTransit = 8 << 20
	// connectionOverhead is about what a connection's buffers and goroutines take.
	connectionOverhead = 128 << 10
	// Framing and TLS add at most framingBytes, and one byte in framingShare, to a message.
	framingBytes = 64
	framingShare = 256
)

// transit bounds the memory inside grpc-go, where no handler can: messages that have not arrived whole, answers
// that their caller does not read, and calls and connections as such. It compares the bytes that pass each socket
// with the messages that grpc-go reports. Above its limit it closes the connection that holds most.
type transit struct {
	log *slog.Logger

	mu           sync.Mutex // guards the rest, and the links' counts
	limit, total int64
	links        map[*link]struct{}
}

func (t *transit) setLimit(limit int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limit = max(limit, minTransit)
}

// link is one connection.
type link struct {
	net.Conn
	transit                    *transit
	calls, arriving, departing int64
}

func (l *link) size() int64 {
	return connectionOverhead + l.calls*ingress.RequestOverhead + l.arriving + l.departing
}

// change adds to a link's counts.
func (t *transit) change(l *link, calls, arriving, departing int64) {
	t.mu.Lock()
	if _, open := t.links[l]; !open {
		t.mu.Unlock()
		return
	}
	t.total -= l.size()
	l.calls += calls
	l.arriving, l.departing = max(l.arriving+arriving, 0), max(l.departing+departing, 0)
	if l.calls == 0 && calls < 0 {
		l.arriving = 0 // It was of calls that broke off, and of pings.
	}
	var largest *link
	t.total += l.size()
	if t.total > t.limit {
		largest = l
		for other := range t.links {
			if other.size() > largest.size() {
				largest = other
			}
		}
		t.remove(largest)
	}
	t.mu.Unlock()
	if largest != nil {
		t.log.Warn("closing a gRPC connection, since messages on their way exceed --request-memory", "client", largest.RemoteAddr(), "bytes", largest.size())
		_ = largest.Conn.Close()
	}
}

func (t *transit) remove(l *link) {
	if _, open := t.links[l]; open {
		t.total -= l.size()
		delete(t.links, l)
	}
}

type transitListener struct {
	net.Listener
	transit *transit
}

func (tl transitListener) Accept() (net.Conn, error) {
	conn, err := tl.Listener.Accept()
	if err != nil {
		return nil, err
	}
	t, l := tl.transit, &link{Conn: conn, transit: tl.transit}
	t.mu.Lock()
	t.links[l] = struct{}{}
	t.total += l.size()
	t.mu.Unlock()
	t.change(l, 0, 0, 0)
	return l, nil
}

func (l *link) Read(data []byte) (int, error) {
	n, err := l.Conn.Read(data)
	l.transit.change(l, 0, int64(n), 0)
	return n, err
}

func (l *link) Write(data []byte) (int, error) {
	n, err := l.Conn.Write(data)
	l.transit.change(l, 0, 0, -int64(n))
	return n, err
}

func (l *link) Close() error {
	l.transit.mu.Lock()
	l.transit.remove(l)
	l.transit.mu.Unlock()
	return l.Conn.Close()
}

// linkAddress leads back to the link, since addresses are all that a stats.Handler learns of a connection.
type linkAddress struct {
	net.Addr
	link *link
}

func (l *link) LocalAddr() net.Addr { return linkAddress{l.Conn.LocalAddr(), l} }

type linkKey struct{}

func (*transit) TagConn(ctx context.Context, info *stats.ConnTagInfo) context.Context {
	address, _ := info.LocalAddr.(linkAddress)
	return context.WithValue(ctx, linkKey{}, address.link)
}

func (t *transit) HandleRPC(ctx context.Context, event stats.RPCStats) {
	l, _ := ctx.Value(linkKey{}).(*link)
	switch event := event.(type) {
	case *stats.Begin:
		t.change(l, 1, 0, 0)
	case *stats.End:
		t.change(l, -1, 0, 0)
	case *stats.InHeader:
		t.change(l, 0, -framed(event.WireLength), 0)
	case *stats.InPayload:
		t.change(l, 0, -framed(event.WireLength), 0)
	case *stats.OutPayload:
		t.change(l, 0, 0, int64(event.WireLength))
	}
}

func framed(size int) int64 { return int64(size + size/framingShare + framingBytes) }

func (*transit) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }

func (*transit) HandleConn(context.Context, stats.ConnStats) {}
