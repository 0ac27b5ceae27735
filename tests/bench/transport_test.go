//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
)

// transport makes each request on its caller's goroutine. That of net/http passes it through two more, and
// takes more CPU time than a quick server does, on the cores that the two share. It is for a single server.
type transport struct{ idle chan *link }

type link struct {
	net.Conn
	host    string
	reader  *bufio.Reader
	request bytes.Buffer
}

// newClient has an idle connection for each of the callers that will share it.
func newClient(callers int) *http.Client {
	return &http.Client{Transport: transport{make(chan *link, callers)}}
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	l, err := t.take(request)
	if err != nil {
		return nil, err
	}
	response, err := l.exchange(request)
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	response.Body = &linkedBody{ReadCloser: response.Body, link: l, idle: t.idle, last: response.Close}
	return response, nil
}

func (t transport) take(request *http.Request) (*link, error) {
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	select {
	case l := <-t.idle:
		return l, nil
	default:
		conn, err := net.Dial("tcp", request.URL.Host)
		return &link{Conn: conn, host: request.URL.Host, reader: bufio.NewReader(conn)}, err
	}
}

func (l *link) exchange(request *http.Request) (*http.Response, error) {
	if request.URL.Host != l.host {
		return nil, fmt.Errorf("this client is for %s; make another for %s", l.host, request.URL.Host)
	}
	deadline, _ := request.Context().Deadline()
	_ = l.SetDeadline(deadline) // The write fails too.
	if err := request.Write(&l.request); err != nil {
		return nil, err
	}
	if _, err := l.request.WriteTo(l.Conn); err != nil {
		return nil, err
	}
	return http.ReadResponse(l.reader, request)
}

func (t transport) CloseIdleConnections() {
	for len(t.idle) > 0 {
		_ = (<-t.idle).Close()
	}
}

// linkedBody frees its link when it is closed.
type linkedBody struct {
	io.ReadCloser
	link *link
	idle chan<- *link
	last bool
}

func (b *linkedBody) Close() error {
	if b.ReadCloser.Close() == nil && !b.last {
		select {
		case b.idle <- b.link:
			return nil
		default:
		}
	}
	return b.link.Close()
}
