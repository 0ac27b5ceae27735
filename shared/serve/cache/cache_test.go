package cache

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// push is a State with the cached model m, and b, whose revisions are b1 and b2.
type push struct{ models map[string]*spec.Model }

func newPush(traffic map[int]int, revisions ...string) *push {
	b := &spec.Model{Name: "b", Traffic: traffic}
	for i, revision := range revisions {
		b.Versions = append(b.Versions, &spec.Version{Model: "b", Number: i + 1, Revision: revision})
	}
	return &push{map[string]*spec.Model{"b": b, "m": {Name: "m", Versions: []*spec.Version{{Model: "m", Number: 1, Revision: "m1"}}}}}
}

func (p *push) ID() string { return fmt.Sprintf("%p", p) }

func (p *push) Model(name string) (*spec.Model, bool) { return p.models[name], p.models[name] != nil }

func (p *push) Has(revision string) bool {
	for _, model := range p.models {
		for _, v := range model.Versions {
			if v.Revision == revision {
				return true
			}
		}
	}
	return false
}

// rig is a cache above a transport whose requests the test answers.
type rig struct {
	*Cache
	t       *testing.T
	version *spec.Version
	gauges  status.Gauges
	state   *push
	cut     bool
	sent    []*sent
}

type sent struct {
	settled
	*transport.Request
	to        transport.Receiver
	withdrawn bool
}

func (s *sent) Close(answered bool) { s.withdrawn = !answered }

type recorder struct{ *rig }

func (r recorder) Send(request *transport.Request, to transport.Receiver) transport.Delivery {
	r.sent = append(r.sent, &sent{Request: request, to: to})
	return r.sent[len(r.sent)-1]
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, state: newPush(nil, "b1"), version: &spec.Version{
			Model: "m", Number: 1, Revision: "m1", Queue: spec.Queue{Timeout: time.Minute}, Cache: &spec.Cache{TTL: time.Hour, MaxBytes: 64 << 10},
		}}
		r.Cache = New(recorder{r}, func() (State, bool) { return r.state, !r.cut })
		defer r.Close()
		test(r)
	})
}

// asker is one call.
type asker struct {
	transport.Delivery
	mu    sync.Mutex
	reply *infer.Reply
}

func (a *asker) Receive(transport.Frame) bool { return true }
func (a *asker) Fail(err error)               { a.Answer(wire.Frame{Reply: infer.Reply{Err: infer.AsError(err)}}) }

func (a *asker) Answer(frame wire.Frame) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reply = &frame.Reply
}

func (a *asker) got() *infer.Reply {
	synctest.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reply
}

func text(value string) []tensor.Tensor {
	return []tensor.Tensor{tensor.NewBytes("x", tensor.Shape{1}, []string{value})}
}

func (r *rig) request(input string, headers ...string) *transport.Request {
	request := &transport.Request{Version: r.version, Began: time.Now(), Gauges: &r.gauges}
	request.Inputs, request.Deadline, request.Headers = text(input), time.Now().Add(time.Minute), map[string]string{}
	for i := 0; i < len(headers); i += 2 {
		request.Headers[headers[i]] = headers[i+1]
	}
	return request
}

func (r *rig) ask(input string, headers ...string) *asker {
	a := &asker{}
	a.Delivery = r.Send(r.request(input, headers...), a)
	return a
}

func (r *rig) last() *sent { return r.sent[len(r.sent)-1] }

func (s *sent) succeed(output string, called ...infer.Source) {
	report := &infer.Report{Usage: infer.Usage{InputTokens: 7}, Sources: infer.Sources{Models: append(called, infer.Source{Model: "m", Revision: "m1"})}}
	answer(s.to, wire.Frame{Reply: infer.Reply{Final: true, Outputs: text(output), Report: report}})
}

// hits reports whether a request is answered without the model. If not, it is withdrawn.
func (r *rig) hits(input string, headers ...string) bool {
	a := r.ask(input, headers...)
	defer a.Close(false)
	return a.got() != nil && a.got().Cached()
}

func drawn(revision string) infer.Source {
	return infer.Source{Model: "b", Revision: revision, Drawn: true}
}

func TestEveryPartOfARequestIsInItsKey(t *testing.T) {
	inRig(t, func(r *rig) {
		keys := map[key]string{}
		for name, change := range map[string]func(*transport.Request){
			"nothing":    func(*transport.Request) {},
			"revision":   func(q *transport.Request) { q.Version = &spec.Version{Revision: "m2", Cache: q.Version.Cache} },
			"owner":      func(q *transport.Request) { q.Headers[infer.HeaderOwner] = "a" },
			"pins":       func(q *transport.Request) { q.Headers[infer.HeaderPins] = "a" },
			"parameters": func(q *transport.Request) { q.Parameters = "a" },
			"one output": func(q *transport.Request) { q.Outputs = []string{"ab"} },
			"two":        func(q *transport.Request) { q.Outputs = []string{"a", "b"} },
			"name":       func(q *transport.Request) { q.Inputs[0].Name = "y" },
			"datatype":   func(q *transport.Request) { q.Inputs[0].Datatype = tensor.Uint8 },
			"shape":      func(q *transport.Request) { q.Inputs[0].Shape = tensor.Shape{1, 1} },
			"long data":  func(q *transport.Request) { q.Inputs = text(strings.Repeat("i", longData) + "a") },
			"its end":    func(q *transport.Request) { q.Inputs = text(strings.Repeat("i", longData) + "b") },
			"data":       func(q *transport.Request) { q.Inputs = text("j") },
		} {
			request := r.request("i")
			change(request)
			require.NotContains(r.t, keys, keyOf(request), name)
			keys[keyOf(request)] = name
		}
		r.version.Cache.Shared = true
		require.Equal(r.t, "nothing", keys[keyOf(r.request("i", infer.HeaderOwner, "a", infer.HeaderPriority, "high"))])
	})
}

func TestOnlyAnswersOfTheLatestPushAreKeptAndGiven(t *testing.T) {
	inRig(t, func(r *rig) {
		r.ask("lags")
		answer(r.last().to, wire.Frame{Reply: infer.Reply{Final: true, Report: &infer.Report{Sources: infer.Sources{Models: []infer.Source{{Model: "m", Revision: "m0"}}}}}})
		r.ask("its step lags")
		r.last().succeed("y", drawn("b0"))
		r.ask("says nothing")
		answer(r.last().to, wire.Frame{Reply: infer.Reply{Final: true}})
		require.False(r.t, r.hits("lags") || r.hits("its step lags") || r.hits("says nothing"))

		r.ask("drawn")
		r.last().succeed("y", drawn("b1"))
		r.ask("named")
		r.last().succeed("y", infer.Source{Model: "b", Revision: "b1"})
		require.True(r.t, r.hits("drawn") && r.hits("named"))
		require.False(r.t, r.hits("drawn", infer.HeaderPush, "an earlier one"))
		r.cut = true
		require.False(r.t, r.hits("drawn"), "a process that cannot hear of pushes")
		r.cut = false

		r.ask("in flight")
		before := r.last()
		r.state = newPush(nil, "b1", "b2")
		require.False(r.t, r.hits("drawn"), "there is a newer version")
		require.True(r.t, r.hits("named"))
		after := r.ask("in flight")
		before.succeed("old", drawn("b1"))
		require.Nil(r.t, after.got())
		r.last().succeed("from a replica that draws by the old weights", drawn("b1"))
		require.False(r.t, r.hits("in flight"))

		r.state = newPush(nil, "b3", "b2")
		require.False(r.t, r.hits("named"))
	})
}

func TestHitsFollowSplitTraffic(t *testing.T) {
	inRig(t, func(r *rig) {
		r.state = newPush(map[int]int{1: 3, 2: 1}, "b1", "b2")
		for _, revision := range []string{"b1", "b2"} {
			for n := len(r.sent); len(r.sent) == n; {
				r.ask("i")
			}
			r.last().succeed(revision, drawn(revision))
		}
		second := 0
		for range 2000 {
			if string(r.ask("i").got().Outputs[0].Elements()[0]) == "b2" {
				second++
			}
		}
		require.InDelta(r.t, 500, second, 150)
	})
}

func TestIdenticalRequestsShareARun(t *testing.T) {
	inRig(t, func(r *rig) {
		first, second, third := r.ask("i"), r.ask("i"), r.ask("i")
		first.Close(false)
		require.Len(r.t, r.sent, 1)
		require.False(r.t, r.last().withdrawn)
		r.last().succeed("y")
		require.Nil(r.t, first.got())
		require.Equal(r.t, text("y"), second.got().Outputs)
		require.Equal(r.t, text("y"), third.got().Outputs)
		require.EqualValues(r.t, 7, second.got().Usage().InputTokens+third.got().Usage().InputTokens+r.ask("i").got().Usage().InputTokens)

		r.ask("left").Close(false)
		require.True(r.t, r.last().withdrawn)

		first, second = r.ask("fails"), r.ask("fails")
		r.last().to.Fail(infer.Errorf(infer.ModelFailed, "no"))
		require.Equal(r.t, infer.ModelFailed, first.got().Err.Code)
		require.Equal(r.t, infer.ModelFailed, second.got().Err.Code)
		require.False(r.t, r.hits("fails"))
	})
}

func TestEachWaiterKeepsItsPriorityAndDeadline(t *testing.T) {
	inRig(t, func(r *rig) {
		low := r.ask("i", infer.HeaderPriority, "low")
		high, normal := r.ask("i", infer.HeaderPriority, "high"), r.ask("i")
		require.Len(r.t, r.sent, 2)
		require.Equal(r.t, infer.High, r.last().Priority())
		r.last().succeed("y")
		require.True(r.t, r.sent[0].withdrawn)
		require.True(r.t, low.got().Cached() && normal.got().Cached() && !high.got().Cached())

		r.ask("late")
		time.Sleep(40 * time.Second)
		late := r.ask("late")
		time.Sleep(21 * time.Second)
		require.Nil(r.t, late.got())
		require.Len(r.t, r.sent, 4)
		r.last().succeed("y")
		require.Equal(r.t, text("y"), late.got().Outputs)
	})
}

func TestASharedFlightPutsNoKeyBehindAnothersFlood(t *testing.T) {
	inRig(t, func(r *rig) {
		r.version.Cache.Shared = true
		r.ask("idle", infer.HeaderOwner, "shop")
		r.ask("idle", infer.HeaderOwner, "lab")
		require.Len(r.t, r.sent, 1)
		r.last().succeed("y")

		r.gauges.InFlight.Store(500)
		flooder := r.ask("busy", infer.HeaderOwner, "shop")
		r.ask("busy", infer.HeaderOwner, "lab")
		r.ask("busy", infer.HeaderOwner, "lab")
		require.Len(r.t, r.sent, 3)
		require.Equal(r.t, "lab", r.last().Share().Key)
		r.last().succeed("y")
		require.True(r.t, r.sent[1].withdrawn && flooder.got().Cached())
	})
}

func TestCacheControl(t *testing.T) {
	inRig(t, func(r *rig) {
		r.ask("i")
		slow := r.last()
		r.ask("i", infer.HeaderCache, string(infer.NoCache))
		r.last().succeed("new")
		slow.succeed("old")
		r.ask("i", infer.HeaderCache, string(infer.NoStore))
		r.last().succeed("unkept")
		require.Equal(r.t, text("new"), r.ask("i").got().Outputs)
		require.False(r.t, r.hits("i", infer.HeaderCache, string(infer.SharedOnly)))
	})
}

func TestMemoryIsBounded(t *testing.T) {
	inRig(t, func(r *rig) {
		for i := range 200 {
			r.ask(fmt.Sprint(i))
			r.last().succeed(string(make([]byte, 1000)))
			require.True(r.t, r.hits("0"))
			require.LessOrEqual(r.t, r.gauges.CacheBytes.Load(), r.version.Cache.MaxBytes)
		}
		r.ask("large")
		r.last().succeed(string(make([]byte, 20<<10)))
		require.False(r.t, r.hits("1") || r.hits("large"))
		require.True(r.t, r.hits("199"))

		time.Sleep(time.Hour + sweepInterval)
		require.False(r.t, r.hits("199"))
		require.Zero(r.t, r.gauges.CacheBytes.Load())
		require.Empty(r.t, r.flights)
	})
}
