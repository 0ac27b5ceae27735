package cache

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// echo answers with a request's owner and input, from another goroutine, and counts the deliveries that are open.
type echo struct {
	settled
	open atomic.Int64
}

func (e *echo) Send(request *transport.Request, to transport.Receiver) transport.Delivery {
	e.open.Add(1)
	go (&sent{to: to}).succeed(request.Headers[infer.HeaderOwner] + string(request.Inputs[0].Elements()[0]))
	return e
}

func (e *echo) Close(bool) { e.open.Add(-1) }

type mailbox chan infer.Reply

func (m mailbox) Receive(transport.Frame) bool { return true }
func (m mailbox) Answer(frame wire.Frame)      { m <- frame.Reply }
func (m mailbox) Fail(err error)               { m <- infer.Reply{Err: infer.AsError(err)} }

func TestEveryoneInACrowdGetsTheirOwnAnswer(t *testing.T) {
	next, state := &echo{}, newPush(nil, "b1")
	r := &rig{version: &spec.Version{
		Model: "m", Revision: "m1", Queue: spec.Queue{Timeout: time.Hour}, Cache: &spec.Cache{TTL: 100 * time.Microsecond, MaxBytes: 4 << 10},
	}}
	r.Cache = New(next, func() (State, bool) { return state, true })
	defer r.Close()
	var crowd sync.WaitGroup
	for seed := range uint64(16) {
		crowd.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				owner, input, box := strconv.Itoa(random.IntN(2)), strconv.Itoa(random.IntN(3)), make(mailbox, 1)
				use := []infer.CacheUse{"", "", "", infer.NoCache}[random.IntN(4)]
				delivery := r.Send(r.request(input, infer.HeaderOwner, owner, infer.HeaderCache, string(use),
					infer.HeaderPriority, infer.Priorities()[random.IntN(3)].String()), box)
				waits := random.IntN(4) > 0
				if waits {
					assert.Equal(t, text(owner+input), (<-box).Outputs)
				}
				delivery.Close(waits)
			}
		})
	}
	crowd.Wait()
	assert.Zero(t, next.open.Load())
	assert.Empty(t, r.flights)
}
