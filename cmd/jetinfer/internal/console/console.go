// Package console lends the terminal of `jetinfer up` to the debuggers in its models' processes.
//
// Those cannot use the terminal themselves, since each runs in a process group of its own. So a debugger connects to a
// private socket and sends its output, with a zero byte whenever it wants a line. Others wait until it hangs up.
package console

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
)

const (
	wantLine = 0
	// maxOutput is the most that is read from a debugger at once.
	maxOutput = 64 << 10
)

// Console is a socket that debuggers connect to.
type Console struct {
	listener net.Listener
	out      io.Writer
	// typed begins to read the input, which must not happen before a debugger asks: it would stop `up &`.
	typed   func() <-chan string
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// Open serves debuggers until ctx ends or Close is called.
func Open(ctx context.Context, in io.Reader, out io.Writer) (*Console, error) {
	dir, err := os.MkdirTemp("", "jetinfer-")
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(dir, "console"))
	if err != nil {
		_ = os.Remove(dir)
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	c := &Console{listener: listener, out: out, stop: stop}
	c.typed = sync.OnceValue(func() <-chan string { return readLines(ctx, in) })
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	c.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.serve(ctx, conn)
		}
	})
	return c, nil
}

// Address is the socket's path.
func (c *Console) Address() string { return c.listener.Addr().String() }

// Close hangs up on the debuggers, which then let their models go on.
func (c *Console) Close() {
	c.stop()
	c.serving.Wait()
	_ = os.RemoveAll(filepath.Dir(c.Address()))
}

// serve returns when the debugger hangs up or dies, even at its prompt, so that the next line is not lost to it.
func (c *Console) serve(ctx context.Context, conn net.Conn) {
	wanted, gone := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(gone)
		c.show(conn, wanted)
	}()
	defer func() {
		_ = conn.Close()
		<-gone
	}()
	var typed <-chan string
	for {
		select {
		case <-wanted:
			typed = c.typed()
		case line, open := <-typed:
			if !open {
				return
			}
			_, _ = io.WriteString(conn, line+"\n")
			typed = nil
		case <-gone:
			return
		case <-ctx.Done():
			return
		}
	}
}

// show prints a debugger's output, which may quote a caller's input, and passes on its requests for a line.
func (c *Console) show(conn net.Conn, wanted chan<- struct{}) {
	buffer := make([]byte, maxOutput)
	for {
		n, err := conn.Read(buffer)
		text, asks := bytes.CutSuffix(buffer[:n], []byte{wantLine})
		_, _ = io.WriteString(c.out, safe.Text(string(text)))
		if asks {
			select {
			case wanted <- struct{}{}:
			default:
			}
		}
		if err != nil {
			return
		}
	}
}

// readLines leaves a goroutine in a read of in, which cannot be interrupted, until the process ends.
func readLines(ctx context.Context, in io.Reader) <-chan string {
	lines := make(chan string)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(in); scanner.Scan(); {
			select {
			case lines <- scanner.Text():
			case <-ctx.Done():
				return
			}
		}
	}()
	return lines
}
