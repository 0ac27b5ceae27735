package regions

import (
	"errors"
	"io"
	"os"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// access is one request's use of its holder's regions.
type access struct {
	table       *Table
	holder      string
	budget      *ingress.Budget
	reservation *ingress.Reservation
	// read counts the bytes of its inputs so far.
	read int64
}

// For returns the regions of one request, or nil if the table is. Its inputs there are bounded as a body is, before they are read.
func (t *Table) For(holder string, budget *ingress.Budget, reservation *ingress.Reservation) codec.Regions {
	if t == nil {
		return nil
	}
	return &access{table: t, holder: holder, budget: budget, reservation: reservation}
}

// find returns the region that has the span, and where the span begins in its object.
func (a *access) find(span codec.Span) (r *region, start int64, err error) {
	a.table.mu.RLock()
	r = a.table.regions[regionKey{a.holder, span.Region}]
	a.table.mu.RUnlock()
	if r == nil {
		return nil, 0, invalid("there is no shared memory region %.200q; register it first, with the gateway that gets the call", span.Region)
	}
	if size := int64(r.Size); span.Offset < 0 || span.Size < 0 || span.Offset > size || span.Size > size-span.Offset {
		return nil, 0, invalid("%d bytes from offset %d do not lie within shared memory region %q, which has %d", span.Size, span.Offset, r.Name, size)
	}
	return r, int64(r.Offset) + span.Offset, nil
}

func (a *access) Read(span codec.Span) ([]byte, error) {
	r, start, err := a.find(span)
	if err != nil {
		return nil, err
	}
	// The first check keeps the sum from overflowing.
	if a.budget.CheckSize(span.Size) != nil || a.budget.CheckSize(a.read+span.Size) != nil {
		return nil, infer.Errorf(infer.TooLarge, "with %d bytes from shared memory region %q, the inputs are larger than --max-request-size", span.Size, r.Name)
	}
	// Ingress charges the inputs once they are decoded, so they are reserved here only until then.
	a.read += span.Size
	if err := a.reservation.Take(a.read); err != nil {
		return nil, err
	}
	defer a.reservation.Return(a.read)
	tensor.MakeRoom(int(span.Size))
	data := make([]byte, span.Size)
	_, err = r.file.ReadAt(data, start)
	return data, r.explain(err)
}

func (a *access) Target(span codec.Span) (func([]byte) error, error) {
	r, start, err := a.find(span)
	if err != nil {
		return nil, err
	}
	return func(data []byte) error {
		// A write would make an object that has shrunk grow again, and its owner would not see the data.
		info, err := r.file.Stat()
		if err == nil && info.Size() < start+int64(len(data)) {
			err = io.EOF
		}
		if err == nil {
			_, err = r.file.WriteAt(data, start)
		}
		return r.explain(err)
	}, nil
}

func (r *region) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF):
		return invalid("the shared memory %q has shrunk since region %q was registered", r.Key, r.Name)
	case errors.Is(err, os.ErrClosed):
		return invalid("shared memory region %q was unregistered during the call", r.Name)
	default:
		return infer.Errorf(infer.Unavailable, "cannot use shared memory region %q; %s may be full%s", r.Name, SystemDir, infer.Details(err))
	}
}
