package mesh

import (
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Proxy passes connections on to one address, and can be made to fail as a network does.
type Proxy struct {
	listener net.Listener
	target   string

	mu    sync.Mutex // guards the rest
	links map[net.Conn]bool
	// flowing is closed unless the proxy is stalled.
	flowing chan struct{}
	cut     bool
}

// NewProxy listens until the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	return NewSlowProxy(t, anyPort, target, 0)
}

// NewSlowProxy is NewProxy at an address, with a delay each way that does not limit how much is on its way.
func NewSlowProxy(t testing.TB, listen, target string, delay time.Duration) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", listen)
	require.NoError(t, err)
	p := &Proxy{listener: listener, target: target, links: map[net.Conn]bool{}, flowing: make(chan struct{})}
	close(p.flowing)
	t.Cleanup(func() {
		listener.Close()
		p.Mend()
		p.Cut()
	})
	go func() {
		for from, err := listener.Accept(); err == nil; from, err = listener.Accept() {
			go func() {
				to, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
				if err != nil {
					from.Close()
					return
				}
				go p.pass(from, delayed(to, delay))
				p.pass(to, delayed(from, delay))
			}()
		}
	}()
	return p
}

// Address is the host:port to connect to.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Cut closes all connections, losing what is on its way, and closes new ones until Mend.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = true
	for link := range p.links {
		link.Close()
	}
}

// Stall holds all bytes back until Mend, and tells neither side.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.flowing:
		p.flowing = make(chan struct{})
	default:
	}
}

// Mend ends a cut or a stall.
func (p *Proxy) Mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = false
	select {
	case <-p.flowing:
	default:
		close(p.flowing)
	}
}

func (p *Proxy) pass(from net.Conn, to io.WriteCloser) {
	defer to.Close()
	p.mu.Lock()
	p.links[from] = true
	if p.cut {
		from.Close()
	}
	p.mu.Unlock()
	buffer := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		p.mu.Lock()
		flowing := p.flowing
		p.mu.Unlock()
		<-flowing
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, from)
}

// delayLine takes writes, each of which is passed on once it is due.
type delayLine struct {
	delay   time.Duration
	packets chan packet
}

type packet struct {
	data []byte
	due  time.Time
}

func delayed(to net.Conn, delay time.Duration) io.WriteCloser {
	if delay == 0 {
		return to
	}
	line := delayLine{delay, make(chan packet, 1024)}
	go func() {
		defer to.Close()
		for p := range line.packets {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // The other direction notices a broken connection.
		}
	}()
	return line
}

func (l delayLine) Write(data []byte) (int, error) {
	l.packets <- packet{slices.Clone(data), time.Now().Add(l.delay)}
	return len(data), nil
}

func (l delayLine) Close() error {
	close(l.packets)
	return nil
}
