package queue_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker/brokertest"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// fixture is the live queue of a model with versions 1 and 2. Pulls are from version 1.
type fixture struct {
	*brokertest.Broker
	t     *testing.T
	model *spec.Model
}

func newQueue(t *testing.T) fixture {
	t.Parallel()
	f := fixture{brokertest.Start(t), t, &spec.Model{Name: "a.b"}}
	for number := 1; number <= 2; number++ {
		f.model.Versions = append(f.model.Versions, &spec.Version{
			Model: f.model.Name, Number: number, Queue: spec.Queue{MaxRequests: 100, MaxBytes: 64 << 20, Timeout: time.Hour},
			Tasks: spec.Tasks{Attempts: 1, Timeout: time.Hour, Keep: time.Hour, MaxQueued: 100},
		})
	}
	require.NoError(t, queue.Provision(t.Context(), f.Conn.JS, f.model))
	return f
}

func (f fixture) publish(version int, bodies ...string) {
	for _, body := range bodies {
		_, err := f.Conn.JS.Publish(f.t.Context(), wire.LiveSubject(f.model.Name, version), []byte(body))
		require.NoError(f.t, err)
	}
}

func (f fixture) await(holds func() bool) {
	f.t.Helper()
	require.Eventually(f.t, holds, time.Minute, 2*time.Millisecond)
}

// awaitBacklog also asks the consumer, which hears of a message after the stream has it. A poll finds nothing until then.
func (f fixture) awaitBacklog(n int64) {
	f.t.Helper()
	f.await(func() bool {
		stored, err := queue.Backlog(f.t.Context(), f.Conn.JS, infer.Live, f.model.Versions[0])
		if err != nil || stored != n {
			return false
		}
		counted, err := queue.SourceBacklog(f.t.Context(), f.Conn.JS, queue.LaneSource(infer.Live, f.model.Versions[0]))
		return err == nil && counted == n
	})
}

type puller struct {
	*queue.Puller
	ended   chan []*queue.Delivery
	repairs atomic.Int32
}

func (f fixture) puller() *puller {
	p := &puller{ended: make(chan []*queue.Delivery, 1)}
	var err error
	p.Puller, err = queue.NewPuller(f.Conn, queue.LaneSource(infer.Live, f.model.Versions[0]),
		func(got []*queue.Delivery) { p.ended <- got }, func() { p.repairs.Add(1) })
	require.NoError(f.t, err)
	f.t.Cleanup(p.Close)
	return p
}

func (p *puller) pull(pull queue.Pull) []*queue.Delivery {
	p.Open(pull)
	return <-p.ended
}

func bodies(deliveries []*queue.Delivery) (texts []string) {
	for _, delivery := range deliveries {
		texts = append(texts, string(delivery.Data))
	}
	return texts
}

func TestPullsTakeWhatIsReadyUpToTheirSize(t *testing.T) {
	f := newQueue(t)
	p := f.puller()
	require.Empty(t, p.pull(queue.Poll(3)))
	require.Empty(t, p.pull(queue.AwaitFor(3, time.Millisecond)))
	f.publish(2, "of another version")
	for _, pull := range []queue.Pull{queue.Poll(3), queue.Await(3)} {
		f.publish(1, "a", "b", "c", "d", "e")
		require.Eventually(t, func() bool { return f.depth().Undelivered == 6 }, time.Minute, time.Millisecond)
		require.Equal(t, []string{"a", "b", "c"}, bodies(p.pull(pull)))
		require.Equal(t, []string{"d", "e"}, bodies(p.pull(pull)))
	}
	require.Zero(t, p.repairs.Load())
}

func (f fixture) depth() queue.Depth {
	depths, _ := queue.Depths(f.t.Context(), f.Conn.JS)
	return depths[wire.StreamName(infer.Live, f.model.Name)]
}

// If a pull waited for more than the first message, it would take the second too.
func TestAwaitEndsWithTheFirstMessage(t *testing.T) {
	f := newQueue(t)
	p := f.puller()
	consumer, err := f.Conn.JS.Consumer(t.Context(), wire.StreamName(infer.Live, f.model.Name), wire.ConsumerName(1))
	require.NoError(t, err)
	p.Open(queue.Await(8))
	f.await(func() bool {
		if len(p.ended) > 0 {
			<-p.ended
			p.Open(queue.Await(8))
		}
		info, err := consumer.Info(t.Context())
		return err == nil && info.NumWaiting == 1
	})
	f.publish(1, "first")
	f.await(func() bool {
		info, err := consumer.Info(t.Context())
		return err == nil && (info.Delivered.Stream == 1 || len(p.ended) > 0)
	})
	f.publish(1, "second")
	require.NotContains(t, bodies(<-p.ended), "second")
}

func TestCompetingPullersShareEveryMessageOnce(t *testing.T) {
	f := newQueue(t)
	got := make(chan string, 200)
	for range 4 {
		p := f.puller()
		go func() {
			for p.Open(queue.Await(8)); ; p.Open(queue.Await(8)) {
				select {
				case deliveries := <-p.ended:
					for _, delivery := range deliveries {
						delivery.Ack()
						got <- string(delivery.Data)
					}
				case <-t.Context().Done():
					return
				}
			}
		}()
	}
	var sent, received []string
	for c := '0'; c < 'z'; c++ {
		sent = append(sent, string(c))
	}
	f.publish(1, sent...)
	for range sent {
		received = append(received, <-got)
	}
	require.ElementsMatch(t, sent, received)
	f.awaitBacklog(0)
}

func TestOnePullIsBoundedInBytes(t *testing.T) {
	f := newQueue(t)
	for range 20 {
		f.publish(1, string(make([]byte, wire.MaxMessageSize)))
	}
	f.awaitBacklog(20)
	p := f.puller()
	first := p.pull(queue.Await(64))
	require.NotEmpty(t, first)
	require.LessOrEqual(t, len(first), 16)
	require.Len(t, p.pull(queue.Await(64)), 20-len(first))
}

func TestVerdicts(t *testing.T) {
	f := newQueue(t)
	f.publish(1, "acked", "postponed", "handed back", "new")
	f.awaitBacklog(4)
	p := f.puller()
	held := p.pull(queue.Poll(3))
	depth := f.depth()
	require.Equal(t, []int64{1, 3}, []int64{depth.Undelivered, depth.Unsettled})
	require.Positive(t, depth.Bytes)
	require.False(t, depth.Oldest.IsZero())

	// The broker takes verdicts in order, so the last one shows when all have arrived.
	held[1].Postpone(time.Hour)
	held[2].HandBack()
	held[0].Ack()
	f.awaitBacklog(3)
	require.Equal(t, []string{"handed back", "new"}, bodies(p.pull(queue.Poll(8))))
}

func TestAfterARestart(t *testing.T) {
	f := newQueue(t)
	p := f.puller()
	f.publish(1, "old")
	f.awaitBacklog(1)
	old := p.pull(queue.Poll(1))
	f.Restart()
	require.Empty(t, p.pull(queue.Await(1)))
	require.EqualValues(t, 1, p.repairs.Load())

	// The old ack names sequence 1, which is now another request's.
	require.NoError(t, queue.Restore(t.Context(), f.Conn.JS, f.model))
	f.publish(1, "new", "marker")
	f.awaitBacklog(2)
	held := p.pull(queue.Poll(2))
	old[0].Ack()
	held[0].HandBack()
	held[1].Ack()
	f.awaitBacklog(1)
	require.Equal(t, []string{"new"}, bodies(p.pull(queue.Poll(2))))
}

func TestPullsEndWhileTheBrokerIsDown(t *testing.T) {
	f := newQueue(t)
	p := f.puller()
	p.Open(queue.Await(1))
	f.Stop()
	require.Empty(t, <-p.ended)
	require.Empty(t, p.pull(queue.Await(1)))
}

func TestOnlyProvisionChangesBounds(t *testing.T) {
	f := newQueue(t)
	bound := func() int64 {
		stream, err := f.Conn.JS.Stream(t.Context(), wire.StreamName(infer.Live, f.model.Name))
		require.NoError(t, err)
		return stream.CachedInfo().Config.MaxMsgs
	}
	f.model.Versions[0].Queue.MaxRequests = 500
	require.NoError(t, queue.Restore(t.Context(), f.Conn.JS, f.model))
	require.EqualValues(t, 100, bound())
	require.NoError(t, queue.Provision(t.Context(), f.Conn.JS, f.model))
	require.EqualValues(t, 500, bound())
	f.model.Versions[0].Queue.MaxBytes = 1 << 60
	require.ErrorContains(t, queue.Provision(t.Context(), f.Conn.JS, f.model), "lower queue.max_bytes")
}

func TestPruneSparesAVersionWithWork(t *testing.T) {
	f := newQueue(t)
	exists := func() bool {
		require.NoError(t, queue.Prune(t.Context(), f.Conn.JS, &spec.Model{Name: f.model.Name, Versions: f.model.Versions[1:]}))
		_, err := f.Conn.JS.Consumer(t.Context(), wire.StreamName(infer.Live, f.model.Name), wire.ConsumerName(1))
		return err == nil
	}
	f.publish(1, "work")
	f.awaitBacklog(1)
	require.True(t, exists())
	f.puller().pull(queue.Poll(1))[0].Ack()
	f.awaitBacklog(0)
	require.False(t, exists())
}
