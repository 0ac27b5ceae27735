package call

import (
	"sync/atomic"

	"github.com/jetinfer/jetinfer/shared/infer"
)

const (
	// DefaultMaxRequestSize bounds one body unless the operator says otherwise.
	DefaultMaxRequestSize = 256 << 20
	// bodiesPerBudget is how many bodies of the largest size a process holds at once.
	bodiesPerBudget = 4
	minBudget       = 1 << 30
	// RequestOverhead is what a request costs besides its body, so that a budget bounds their number too.
	RequestOverhead = 16 << 10
)

// Budget bounds the memory that a process spends on the bodies of outside callers, across all models and doors.
type Budget struct {
	maxRequestSize int64
	limit          int64
	used           atomic.Int64
}

// NewBudget makes a budget for bodies of up to maxRequestSize bytes, or DefaultMaxRequestSize for 0.
func NewBudget(maxRequestSize int64) *Budget {
	if maxRequestSize == 0 {
		maxRequestSize = DefaultMaxRequestSize
	}
	return &Budget{maxRequestSize: maxRequestSize, limit: max(minBudget, bodiesPerBudget*maxRequestSize)}
}

// CheckSize refuses a body that is too large.
func (b *Budget) CheckSize(size int64) error {
	if size > b.maxRequestSize {
		return infer.Errorf(infer.TooLarge, "the body has %d bytes or more; the limit is %d (--max-request-size)", size, b.maxRequestSize)
	}
	return nil
}

// Take reserves bytes, or refuses at once.
func (b *Budget) Take(bytes int64) error {
	if b.used.Add(bytes) > b.limit {
		b.used.Add(-bytes)
		return infer.Errorf(infer.QueueFull, "this jetinfer process already holds its limit of %d bytes of requests", b.limit)
	}
	return nil
}

// Return gives back what Take reserved.
func (b *Budget) Return(bytes int64) { b.used.Add(-bytes) }
