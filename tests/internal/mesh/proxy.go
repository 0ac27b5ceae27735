package mesh

import (
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy passes loopback connections on to one address, and can be made to fail as a network does.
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
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", anyPort)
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
				go p.pass(from, to)
				p.pass(to, from)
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

func (p *Proxy) pass(from, to net.Conn) {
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
