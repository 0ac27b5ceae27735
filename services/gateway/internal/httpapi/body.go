package httpapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	firstBuffer = 4 << 10
	// endRoom is left after a body, so that its end is read without another buffer.
	endRoom = 512
	// maxGrowth is how many times as much memory as has arrived a body of a declared length may take.
	maxGrowth = 8
	// maxPooled keeps one large body from staying in memory, and from being used again while inputs lie in it.
	maxPooled = codec.MaxCopied
	// Each step of an upload has uploadStepTime, and the whole uploadTime.
	uploadStep     = 64 << 10
	uploadStepTime = 30 * time.Second
	uploadTime     = 5 * time.Minute
)

// buffer holds a request's body and then its answer, and the reservation that covers them.
type buffer struct {
	bytes       []byte
	reservation *ingress.Reservation
}

// withBody gives a handler the request's body. The buffer and its reservation are released when the handler returns.
func (a *api) withBody(next func(http.ResponseWriter, *http.Request, *buffer) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		b, pooled := a.buffers.Get().(*buffer)
		if !pooled {
			b = &buffer{bytes: make([]byte, 0, firstBuffer)}
		}
		b.reservation = a.reserve(r, chi.URLParam(r, "name"))
		defer a.release(b)
		if err := a.readBody(w, r, b); err != nil {
			return err
		}
		return next(w, r, b)
	}
}

// reserve opens a reservation for the request's key.
func (a *api) reserve(r *http.Request, model string) *ingress.Reservation {
	return a.Ingress.Reserve(model, auth.FromContext(r.Context()).Holder())
}

// readBody reads and decompresses the whole body, reserving memory as it really arrives.
func (a *api) readBody(w http.ResponseWriter, r *http.Request, b *buffer) error {
	if err := a.Ingress.Budget.CheckSize(r.ContentLength); err != nil {
		return err
	}
	if err := b.reservation.Take(ingress.RequestOverhead); err != nil {
		return err
	}
	paced := &pacedBody{body: r.Body, controller: http.NewResponseController(w), giveUp: time.Now().Add(uploadTime), ended: r.ContentLength == 0}
	body, err := a.decompressed(r, paced, b)
	if err != nil {
		return err
	}
	for {
		if size := len(b.bytes); size == cap(b.bytes) {
			next := 2 * size
			if r.ContentLength > 0 && body == io.Reader(paced) {
				next = stepTowards(int(r.ContentLength)+endRoom, size)
			}
			if err := b.reservation.Take(int64(next - size)); err != nil {
				return err
			}
			b.bytes = append(allocateBody(r, next), b.bytes...)
		}
		n, err := body.Read(b.bytes[len(b.bytes):cap(b.bytes)])
		b.bytes = b.bytes[:len(b.bytes)+n]
		if tooLarge := a.Ingress.Budget.CheckSize(int64(len(b.bytes))); tooLarge != nil || errors.Is(err, io.EOF) {
			return tooLarge
		}
		if err != nil {
			return infer.Classify(fmt.Errorf("the body broke off after %d bytes: %w", len(b.bytes), err), infer.InvalidInput)
		}
	}
}

// stepTowards gives a buffer's next size. The steps are counted back from the whole, so little of a large body is ever copied.
func stepTowards(whole, size int) int {
	next := max(whole, size+endRoom)
	for next > maxGrowth*size {
		next = (next + maxGrowth - 1) / maxGrowth
	}
	return next
}

// allocateBody aligns the tensors that follow a body's JSON, so that they can stay where they are.
func allocateBody(r *http.Request, size int) []byte {
	const alignment = 8
	lead := 0
	if jsonSize, err := strconv.Atoi(r.Header.Get(wire.HeaderJSONSize)); err == nil && size > maxPooled {
		lead = -jsonSize & (alignment - 1)
	}
	tensor.MakeRoom(size)
	return make([]byte, lead, lead+size)[lead:]
}

func (a *api) release(b *buffer) {
	b.reservation.Release()
	if cap(b.bytes) <= maxPooled {
		*b = buffer{bytes: b.bytes[:0]}
		a.buffers.Put(b)
	}
}

// pacedBody gives up an upload that has stalled, since its beginning holds memory.
type pacedBody struct {
	body       io.Reader
	controller *http.ResponseController
	giveUp     time.Time
	// due is how many bytes the current deadline is for.
	due   int
	ended bool
}

func (p *pacedBody) Read(into []byte) (int, error) {
	// After the body, net/http reads on to see the client leave, and a deadline would end the request.
	if p.due <= 0 && !p.ended {
		p.due = uploadStep
		_ = p.controller.SetReadDeadline(time.Now().Add(min(uploadStepTime, time.Until(p.giveUp)))) // The read fails too.
	}
	n, err := p.body.Read(into)
	p.due, p.ended = p.due-n, err != nil
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("each %d bytes must arrive within %v, and all within %v", uploadStep, uploadStepTime, uploadTime)
	}
	return n, err
}
