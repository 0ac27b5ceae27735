package batches

import (
	"context"
	"io"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// maxChunk bounds a chunk, and so the memory of each reader and writer. Any chunk may be shorter.
	maxChunk = 256 << 10
	// headerRoom is left in a message for its conditions.
	headerRoom = 1 << 10
)

// ErrGone is what reading content gives once it has been deleted.
var ErrGone = infer.Errorf(infer.NotFound, "the file has been deleted")

// Content is the bytes of a file. Chunks beyond its count are left from a writer that was stopped, and mean nothing.
type Content struct {
	Name   string `json:"name"`
	Chunks int    `json:"chunks"`
	Bytes  int64  `json:"bytes"`
}

func (c Content) chunkSubject(number int) string {
	return wire.BatchChunk.Subject(c.Name, strconv.Itoa(number))
}

// appender adds to content, which counts only what is stored. It is of no use after an error.
type appender struct {
	content *Content
	size    int
	put     func(ctx context.Context, subject string, chunk []byte) error
	pending []byte
}

func (s *Store) newAppender(content *Content, put func(context.Context, string, []byte) error) *appender {
	return &appender{content: content, size: min(maxChunk, max(int(s.conn.NATS.MaxPayload())-headerRoom, headerRoom)), put: put}
}

func (a *appender) append(ctx context.Context, data []byte) error {
	for len(data) > 0 {
		n := min(len(data), a.size-len(a.pending))
		a.pending, data = append(a.pending, data[:n]...), data[n:]
		if len(a.pending) < a.size {
			break
		}
		if err := a.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (a *appender) flush(ctx context.Context) error {
	if len(a.pending) == 0 {
		return nil
	}
	if err := a.put(ctx, a.content.chunkSubject(a.content.Chunks), a.pending); err != nil {
		return err
	}
	a.content.Chunks++
	a.content.Bytes += int64(len(a.pending))
	a.pending = a.pending[:0]
	return nil
}

// Open reads content a chunk at a time, until ctx ends.
func (s *Store) Open(ctx context.Context, content Content) io.Reader {
	return &reader{content: content, fetch: func(subject string) ([]byte, error) {
		msg, err := s.readSurely(ctx, subject)
		if err != nil {
			return nil, err
		}
		if msg == nil {
			return nil, ErrGone
		}
		return msg.Data, nil
	}}
}

type reader struct {
	content Content
	fetch   func(subject string) ([]byte, error)
	next    int
	unread  []byte
}

func (r *reader) Read(into []byte) (n int, err error) {
	if len(r.unread) == 0 {
		if r.next == r.content.Chunks {
			return 0, io.EOF
		}
		r.unread, err = r.fetch(r.content.chunkSubject(r.next))
		if err != nil {
			return 0, err
		}
		r.next++
	}
	n = copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (s *Store) purgeContent(ctx context.Context, name string) error {
	return s.purge(ctx, wire.BatchChunk.Subject(name, wire.Any))
}
