// Package shadow is the transport that copies a share of a model's calls to its shadow version, and compares the answers.
//
// A copy is made only once the real call has its answer, so the two never compete and nothing that befalls the copy can reach
// the caller. It is an ordinary call of low priority with infer.HeaderShadow, which its steps inherit. That header keeps it out
// of the figures of real traffic, and keeps it from waiting for a model that has no replica. A replica runs the shadow version
// beside the others and not between their runs, which is the host's doing in package replica.
//
// Only counts outlast a comparison. They reach the gateways in the process's reports.
package shadow

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

const (
	// owner is no key's name. With it, a copy touches neither its caller's sequences nor its caller's fair share.
	owner = "a shadow"
	// readyLife is how long reports that showed a replica are taken at their word.
	readyLife = 250 * time.Millisecond
)

// Config is what the transport needs from its process.
type Config struct {
	Next    transport.Transport
	Catalog *registry.Catalog
	// Reports lists the processes of the mesh.
	Reports func() []status.Report
	// Call makes a call by the whole path, which leads through this transport again. It is nil in a process that makes no copies.
	Call func(context.Context, *spec.Version, infer.Request) (infer.Reply, error)
}

// Transport wraps another.
type Transport struct {
	Config
	ctx       context.Context
	stop      context.CancelFunc
	copying   sync.WaitGroup
	listening sync.Once

	mu   sync.Mutex // guards the rest, and orders copying's Go before its Wait
	room room
	// ready has the revisions that were found with a replica since asked.
	ready map[string]bool
	asked time.Time
}

// New returns a transport that must be closed before the caller that makes its calls.
func New(config Config) *Transport {
	t := &Transport{Config: config, room: newRoom(), ready: map[string]bool{}}
	t.ctx, t.stop = context.WithCancel(context.Background())
	return t
}

// Close withdraws the copies that are out.
func (t *Transport) Close() {
	t.mu.Lock()
	t.stop()
	t.mu.Unlock()
	t.copying.Wait()
}

// Send passes the request on, and listens for its answer if the dice say so.
func (t *Transport) Send(request *transport.Request, to transport.Receiver) transport.Delivery {
	v := request.Version
	if request.IsCopy() {
		if !t.isReady(v) {
			go to.Fail(infer.Errorf(infer.QueueFull, "%v has no replica at work, and a shadow's call waits for none", v))
			return refused{}
		}
		return t.Next.Send(request, to)
	}
	state := t.Catalog.State()
	model, found := state.Model(v.Model)
	if found && model.Shadowed() && t.Call != nil && rand.Float64() < model.Shadow.Share &&
		model.Traffic[v.Number] > 0 && state.Has(v.Revision) && v.Repeatable(&request.Request) {
		to = &tap{Receiver: to, transport: t, request: request, model: model, state: state}
	}
	return t.Next.Send(request, to)
}

// isReady reports whether a replica could run the revision without being started, and without taking a GPU from another.
func (t *Transport) isReady(v *spec.Version) bool {
	t.mu.Lock()
	if time.Since(t.asked) > readyLife {
		clear(t.ready)
		t.asked = time.Now()
	}
	ready := t.ready[v.Revision]
	t.mu.Unlock()
	if ready {
		return true
	}
	ready = slices.ContainsFunc(t.Reports(), func(report status.Report) bool {
		revision, _ := report.Revision(v)
		return !report.Draining && revision.State == status.Serving && !revision.AwaitsGPU
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ready[v.Revision] = ready
	return ready
}

// tap is the Receiver of a call that is to be copied.
type tap struct {
	transport.Receiver
	transport *Transport
	request   *transport.Request
	model     *spec.Model
	state     *registry.State
	answered  atomic.Bool

	// These describe the real answer.
	outputs []tensor.Tensor
	took    time.Duration
}

func (p *tap) Answer(frame wire.Frame) {
	first := !p.answered.Swap(true) && frame.Err == nil
	if first {
		p.outputs, p.took = slices.Clone(frame.Outputs), time.Since(p.request.Began)
	}
	p.Receiver.Answer(frame)
	if first && (frame.Backlog || !p.transport.begin(p)) {
		p.count(status.Comparison{Dropped: true})
	}
}

// begin starts a copy unless too many are out.
func (t *Transport) begin(p *tap) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := claim{model: p.model.Name, inputs: tensor.DataSize(p.request.Inputs), outputs: tensor.DataSize(p.outputs)}
	if t.ctx.Err() != nil || !t.room.take(&c, p.request.Version.Queue, p.took) {
		return false
	}
	t.copying.Go(func() {
		t.listening.Do(t.awaitReports)
		began := time.Now()
		comparison := p.copy(c.others == 0)
		t.mu.Lock()
		t.room.give(c, time.Since(began), comparison.Shadow > 0)
		t.mu.Unlock()
		p.count(comparison)
	})
	return true
}

// awaitReports precedes the first copy. A replica only begins to listen to reports when it is asked for them, and would find no shadow ready.
func (t *Transport) awaitReports() {
	if len(t.Reports()) == 0 {
		_ = broker.Sleep(t.ctx, status.RollCallTime) // The copy ends by itself if the transport has closed.
	}
}

// copy calls the shadow version. A timeout is the version's failure only if the copy was alone, and not behind others.
func (p *tap) copy(alone bool) status.Comparison {
	v, err := p.model.Version(p.model.Shadow.Version)
	if err != nil || !v.Repeatable(&infer.Request{}) {
		return status.Comparison{Failure: infer.Unsupported}
	}
	original, began := p.request, time.Now()
	request := infer.Request{Inputs: original.Inputs, Outputs: original.Outputs, Parameters: original.Parameters, Headers: map[string]string{
		infer.HeaderShadow: v.Model, infer.HeaderOwner: owner, infer.HeaderPriority: infer.Low.String(),
	}}
	if v.Ensemble == nil { // An ensemble pins its steps by itself.
		request.Headers[infer.HeaderPins] = v.Revision
	}
	reply, err := p.transport.Call(p.transport.ctx, v, request)
	if err == nil {
		return status.Comparison{Real: p.took, Shadow: time.Since(began), Outputs: compare(original.Version, p.outputs, reply.Outputs, p.model.Shadow.Tolerance)}
	}
	// Only the code is kept, since a message may quote an input.
	code := infer.AsError(err).Code
	if code == infer.QueueFull || code == infer.Superseded || code == infer.Cancelled || code == infer.DeadlineExceeded && !alone {
		return status.Comparison{Dropped: true}
	}
	return status.Comparison{Failure: code}
}

// count leaves out what a push has overtaken, so that it does not begin the old trial anew.
func (p *tap) count(comparison status.Comparison) {
	trial, latest := p.state.Trial(p.model.Name), p.transport.Catalog.State()
	if trial == latest.Trial(p.model.Name) {
		p.request.Gauges.Trials.Count(trial, comparison)
	}
}

// refused is the Delivery of a copy that is not sent.
type refused struct{}

func (refused) Signal(wire.Signal)                     {}
func (refused) Status() (arrived bool, obstacle error) { return false, nil }
func (refused) Close(bool)                             {}
