package httpapi

import (
	"errors"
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

// readBody reads the whole body, reserving memory as it really arrives. The caller
// passes the buffer to release once the request is answered, even after an error.
func (a *api) readBody(r *http.Request) (*buffer, error) {
	b, pooled := a.buffers.Get().(*buffer)
	if !pooled {
		b = &buffer{bytes: make([]byte, 0, firstBuffer)}
	}
	if err := checkEncoding(r); err != nil {
		return b, err
	}
	if err := a.Budget.CheckSize(r.ContentLength); err != nil {
		return b, err
	}
	if err := a.reserve(b, call.RequestOverhead); err != nil {
		return b, err
	}
	for {
		if size := len(b.bytes); size == cap(b.bytes) {
			more := size
			if r.ContentLength > 0 {
				more = min(more, int(r.ContentLength)-size+1)
			}
			if err := a.reserve(b, int64(more)); err != nil {
				return b, err
			}
			b.bytes = slices.Grow(b.bytes, more)
		}
		n, err := r.Body.Read(b.bytes[len(b.bytes):cap(b.bytes)])
		b.bytes = b.bytes[:len(b.bytes)+n]
		if tooLarge := a.Budget.CheckSize(int64(len(b.bytes))); tooLarge != nil || errors.Is(err, io.EOF) {
			return b, tooLarge
		}
		if err != nil {
			return b, infer.Errorf(infer.InvalidInput, "the body broke off after %d bytes: %v", len(b.bytes), err)
		}
	}
}

func checkEncoding(r *http.Request) error {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return infer.Errorf(infer.Unsupported, "Content-Encoding %.40q is not supported; send the body uncompressed", encoding)
	}
	if r.Header.Get("Inference-Header-Content-Length") != "" {
		return infer.Errorf(infer.Unsupported, "binary tensors are not supported; send them as JSON (binary_data=False in tritonclient)")
	}
	return nil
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
