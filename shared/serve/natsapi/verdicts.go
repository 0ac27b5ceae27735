package natsapi

import (
	"fmt"
	"hash/crc32"
	"maps"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// The ordered server hears of a request twice, in either order: from its caller, and in the group's question.
const (
	byRequest  = 1
	byQuestion = -1
)

// verdicts decides whether the ordered server admits a request, and gives the same verdict both times. Otherwise a
// request that arrives while the ordered server opens or shuts would run twice, or not at all. The first hearing makes
// the verdict, and the second reads it and forgets it.
type verdicts struct {
	// settled closes once no verdict is pending and none can be made.
	settled chan struct{}

	mu      sync.Mutex // guards the rest
	pending map[string]verdict
	closed  bool
}

// verdict stands for the requests of one fingerprint that have been heard of once. Equal requests share it.
type verdict struct {
	// balance is the number of requests less the number of questions, so its sign says which half is still to come.
	balance  int
	admitted bool
	made     time.Time
}

func newVerdicts() *verdicts {
	return &verdicts{settled: make(chan struct{}), pending: map[string]verdict{}}
}

// fingerprint tells requests apart, even those that share a reply subject.
func fingerprint(msg *nats.Msg) string {
	headers := wire.Header(msg.Header, wire.HeaderParameters) + wire.Header(msg.Header, wire.HeaderObject)
	return fmt.Sprint(msg.Reply, " ", crc32.Update(crc32.ChecksumIEEE(msg.Data), crc32.IEEETable, []byte(headers)))
}

// decide reports whether the request is the ordered server's. wanted is the verdict if it has not been heard of.
func (v *verdicts) decide(fingerprint string, by int, wanted bool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	pending := v.pending[fingerprint]
	if first := pending.balance*by >= 0; first && v.closed {
		return false
	}
	if pending.balance == 0 {
		pending.admitted = wanted
	}
	pending.balance += by
	if pending.balance != 0 {
		pending.made = time.Now()
		v.pending[fingerprint] = pending
		return pending.admitted
	}
	delete(v.pending, fingerprint)
	if v.closed && len(v.pending) == 0 {
		close(v.settled)
	}
	return pending.admitted
}

// expire forgets verdicts whose other half will not come, as when the member of the group has died.
func (v *verdicts) expire() {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.pending, func(_ string, pending verdict) bool { return time.Since(pending.made) > wire.MaxSilence })
}

// close declines all requests that have not been heard of. Neither it nor expire may be called afterwards.
func (v *verdicts) close() (settled <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	if len(v.pending) == 0 {
		close(v.settled)
	}
	return v.settled
}
