package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/infer"
)

const (
	firstBuffer = 4 << 10
	// maxPooled keeps one large body from staying in memory.
	maxPooled = 64 << 10
)

// buffer holds a request's body and then its answer, and its share of the budget.
type buffer struct {
	bytes    []byte
	reserved int64
}

type bufferPool struct{ sync.Pool }

// readBody reads and decompresses the whole body, reserving memory as it really arrives. The caller
// passes the buffer to release once the request is answered, even after an error.
func (a *api) readBody(r *http.Request) (*buffer, error) {
	b, pooled := a.buffers.Get().(*buffer)
	if !pooled {
		b = &buffer{bytes: make([]byte, 0, firstBuffer)}
	}
	if err := a.Budget.CheckSize(r.ContentLength); err != nil {
		return b, err
	}
	if err := a.reserve(b, call.RequestOverhead); err != nil {
		return b, err
	}
	body, err := a.decompressed(r, b)
	if err != nil {
		return b, err
	}
	for {
		if size := len(b.bytes); size == cap(b.bytes) {
			more := size
			if r.ContentLength > 0 && body == r.Body {
				more = min(more, int(r.ContentLength)-size+1)
			}
			if err := a.reserve(b, int64(more)); err != nil {
				return b, err
			}
			b.bytes = slices.Grow(b.bytes, more)
		}
		n, err := body.Read(b.bytes[len(b.bytes):cap(b.bytes)])
		b.bytes = b.bytes[:len(b.bytes)+n]
		if tooLarge := a.Budget.CheckSize(int64(len(b.bytes))); tooLarge != nil || errors.Is(err, io.EOF) {
			return b, tooLarge
		}
		if err != nil {
			return b, infer.Classify(fmt.Errorf("the body broke off after %d bytes: %w", len(b.bytes), err), infer.InvalidInput)
		}
	}
}

func (a *api) reserve(b *buffer, bytes int64) error {
	err := a.Budget.Take(bytes)
	if err == nil {
		b.reserved += bytes
	}
	return err
}

func (a *api) release(b *buffer) {
	a.Budget.Return(b.reserved)
	if cap(b.bytes) <= maxPooled {
		*b = buffer{bytes: b.bytes[:0]}
		a.buffers.Put(b)
	}
}
