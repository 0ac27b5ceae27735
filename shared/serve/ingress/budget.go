package ingress

import (
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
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
	// takenPerFree is how many bytes an account may take for each that it leaves to the others. So
	// the first busy one gets three quarters, the next as much of the rest, and so on.
	takenPerFree = 3
)

// Budget bounds the memory that a process spends on the requests and answers of outside callers, across all models and APIs.
type Budget struct {
	maxRequestSize int64
	limit          int64

	mu       sync.Mutex // guards the rest, and the reservations
	used     int64
	accounts map[account]int64
	// borrower is the one reservation that is beyond the limit, if any.
	borrower *Reservation
}

// account is one key's part of a model's requests, so that a flood crowds out neither other models nor other keys.
type account struct{ model, key string }

// NewBudget makes a budget of memory bytes, or four bodies of maxRequestSize if that is more. 0 stands for the defaults.
func NewBudget(maxRequestSize, memory int64) *Budget {
	if maxRequestSize == 0 {
		maxRequestSize = DefaultMaxRequestSize
	}
	if memory == 0 {
		memory = DefaultRequestMemory
	}
	return &Budget{maxRequestSize: maxRequestSize, limit: max(memory, bodiesPerBudget*maxRequestSize), accounts: map[account]int64{}}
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

// Reservation is one request's part of a budget. Any goroutine may use it.
type Reservation struct {
	budget          *Budget
	account         account
	taken, borrowed int64
	released        bool
}

// Reserve opens a reservation that is still empty. model is empty for a request that is no known model's, and key where there are none.
func (b *Budget) Reserve(model, key string) *Reservation {
	return &Reservation{budget: b, account: account{model, key}}
}

// assign moves a reservation that has no model yet, as when the body names it. Only the goroutine that opened it may call this.
func (r *Reservation) assign(model string) error {
	if r == nil || r.account.model != "" {
		return nil
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	taken := r.taken
	r.add(-taken)
	r.account.model = model
	return r.take(taken)
}

// Take reserves bytes, or refuses at once.
func (r *Reservation) Take(bytes int64) error {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.take(bytes)
}

// Borrow is Take for what a request has turned into, such as its answer. One request
// at a time may go beyond the limit for that, so that no size is refused for good.
func (r *Reservation) Borrow(bytes int64) error {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	err := r.take(bytes)
	if err != nil && (b.borrower == nil || b.borrower == r) {
		b.borrower = r
		r.borrowed += bytes
		return nil
	}
	return err
}

func (r *Reservation) take(bytes int64) error {
	b := r.budget
	if r.released || bytes <= 0 {
		return nil
	}
	if b.accounts[r.account]+bytes > takenPerFree*(b.limit-b.used-bytes) {
		return infer.Errorf(infer.QueueFull,
			"this jetinfer process has no room for another %d bytes: requests and answers take %d of its %d (--request-memory), and this caller's for this model %d of them",
			bytes, b.used, b.limit, b.accounts[r.account])
	}
	r.add(bytes)
	return nil
}

func (r *Reservation) add(bytes int64) {
	b := r.budget
	r.taken += bytes
	b.used += bytes
	b.accounts[r.account] += bytes
	if b.accounts[r.account] == 0 {
		delete(b.accounts, r.account)
	}
}

// Return gives back a part of the reservation.
func (r *Reservation) Return(bytes int64) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.giveBack(bytes)
}

// Release gives back all. What is taken afterwards, as for a reply that comes too late, does not count.
func (r *Reservation) Release() {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.giveBack(r.taken + r.borrowed)
	r.released = true
}

func (r *Reservation) giveBack(bytes int64) {
	repaid := min(bytes, r.borrowed)
	r.borrowed -= repaid
	if r.borrowed == 0 && r.budget.borrower == r {
		r.budget.borrower = nil
	}
	r.add(-min(bytes-repaid, r.taken))
}
