package call

import (
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// DefaultMaxRequestSize bounds one body unless the operator says otherwise. It fits a tensor of 256 MiB and what describes it.
	DefaultMaxRequestSize = 257 << 20
	// DefaultRequestMemory is a budget's limit unless the operator says otherwise.
	DefaultRequestMemory = 1 << 30
	// bodiesPerBudget is how many bodies of the largest size the least budget holds.
	bodiesPerBudget = 4
	// RequestOverhead is what a request costs besides its body, so that a budget bounds their number too.
	RequestOverhead = 16 << 10
	// heldPerFree is how many bytes a model may hold for each that it leaves to the others. So
	// the first busy model gets three quarters, the next as much of the rest, and so on.
	heldPerFree = 3
)

// Budget bounds the memory that a process spends on the requests and answers of outside callers, across all models and APIs.
type Budget struct {
	maxRequestSize int64
	limit          int64

	mu     sync.Mutex // guards the rest, and the holds
	used   int64
	models map[string]int64
	// borrower is the one hold that is beyond the limit, if any.
	borrower *Hold
}

// NewBudget makes a budget of memory bytes, or four bodies of maxRequestSize if that is more. 0 stands for the defaults.
func NewBudget(maxRequestSize, memory int64) *Budget {
	if maxRequestSize == 0 {
		maxRequestSize = DefaultMaxRequestSize
	}
	if memory == 0 {
		memory = DefaultRequestMemory
	}
	return &Budget{maxRequestSize: maxRequestSize, limit: max(memory, bodiesPerBudget*maxRequestSize), models: map[string]int64{}}
}

// Limit is the number of bytes that the budget holds.
func (b *Budget) Limit() int64 { return b.limit }

// CheckSize refuses a body that is too large.
func (b *Budget) CheckSize(size int64) error {
	if size > b.maxRequestSize {
		return infer.Errorf(infer.TooLarge, "the body has %d bytes or more; the limit is %d (--max-request-size)", size, b.maxRequestSize)
	}
	return nil
}

// Hold is one request's part of a budget. Any goroutine may use it.
type Hold struct {
	budget         *Budget
	model          string
	held, borrowed int64
	released       bool
}

// Hold opens an account that has nothing yet. model is empty for a request that is no known model's.
func (b *Budget) Hold(model string) *Hold { return &Hold{budget: b, model: model} }

// Take reserves bytes, or refuses at once.
func (h *Hold) Take(bytes int64) error {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	return h.take(bytes)
}

// Borrow is Take for what a request has turned into, such as its answer. One request
// at a time may go beyond the limit for that, so that no size is refused for good.
func (h *Hold) Borrow(bytes int64) error {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	err := h.take(bytes)
	if err != nil && (b.borrower == nil || b.borrower == h) {
		b.borrower, h.borrowed, err = h, h.borrowed+bytes, nil
	}
	return err
}

// Unpacked charges what inputs take beyond the body that they were read from, as short numbers in JSON do.
func (h *Hold) Unpacked(bodySize int, inputs []tensor.Tensor) error {
	if excess := tensor.DataSize(inputs) - bodySize; excess > 0 {
		return h.Borrow(int64(excess))
	}
	return nil
}

func (h *Hold) take(bytes int64) error {
	b := h.budget
	if h.released || bytes <= 0 {
		return nil
	}
	if b.models[h.model]+bytes > heldPerFree*(b.limit-b.used-bytes) {
		return infer.Errorf(infer.QueueFull,
			"this jetinfer process has no room for another %d bytes: requests and answers take %d of its %d (--request-memory), and this model's %d of them",
			bytes, b.used, b.limit, b.models[h.model])
	}
	h.add(bytes)
	return nil
}

func (h *Hold) add(bytes int64) {
	b := h.budget
	h.held += bytes
	b.used += bytes
	if b.models[h.model] += bytes; b.models[h.model] == 0 {
		delete(b.models, h.model)
	}
}

// Return gives back a part of what the request holds.
func (h *Hold) Return(bytes int64) {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.giveBack(bytes)
}

// Release gives back all. What is taken afterwards, as for a reply that comes too late, does not count.
func (h *Hold) Release() {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.giveBack(h.held + h.borrowed)
	h.released = true
}

func (h *Hold) giveBack(bytes int64) {
	repaid := min(bytes, h.borrowed)
	if h.borrowed -= repaid; h.borrowed == 0 && h.budget.borrower == h {
		h.budget.borrower = nil
	}
	h.add(-min(bytes-repaid, h.held))
}
