package child

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// The calls that a model's code makes have a socket of their own, descriptor 5, on which the roles are reversed: the child
// numbers them and sends predict, stream, next and stop, and the parent answers with response, done and failed. The first
// socket would not do for a plain model, since nobody reads that between its runs, and any thread may call at any time.
//
// The body of predict, stream, response and done is codec.Values: a uint32 length and a JSON object that describes the
// call, a uint32 length and the JSON of the values, and binary tensors. A stream's done is empty, failed has an
// infer.Error as JSON, and load names a model that is going to be called.

// maxOutgoing bounds the open calls of one process. Their inputs together may have MaxReply bytes.
const maxOutgoing = 10_000

// description is the first part of a call's frames. In a response, Parameters are those that the callee has given it.
type description struct {
	Model      string          `json:"model,omitempty"`
	Version    int             `json:"version,omitempty"`
	Parameters json.RawMessage `json:"parameters,omitempty"`
	Timeout    time.Duration   `json:"timeout,omitempty"`
	// For is the number of the parent's call that this one serves, or 0.
	For   uint32            `json:"for,omitempty"`
	Files map[string]string `json:"files,omitempty"`
	// Tensors means that the inputs and outputs are just the tensors, as in a V2 request, whatever the callee is.
	Tensors bool     `json:"tensors,omitempty"`
	ID      string   `json:"id,omitempty"`
	Outputs []string `json:"outputs,omitempty"`
}

// outgoing serves the calls that one process makes.
type outgoing struct {
	mesh Mesh
	conn *net.UnixConn
	// used is set once the model has named or called another.
	used *atomic.Bool
	// ctx ends with the process.
	ctx     context.Context
	running sync.WaitGroup
	writing sync.Mutex

	mu    sync.Mutex // guards the rest
	runs  map[uint32]run
	calls map[uint32]*outgoingCall
	bytes int
}

// run is an open call of the parent's. Most make no calls, so the caller and all that follows it wait for the first.
type run struct {
	parent context.Context
	jobs   []*infer.Job
	began  time.Time

	caller Caller
	// ctx ends if the run is interrupted or fails, or its callers leave.
	ctx context.Context
	end func(failed bool)
}

type outgoingCall struct {
	cancel context.CancelCauseFunc
	next   chan struct{}
}

// serveOutgoing ends the process with broken if that sends something that makes no sense.
func serveOutgoing(mesh Mesh, conn *net.UnixConn, used *atomic.Bool, broken func()) *outgoing {
	ctx, cancel := context.WithCancelCause(context.Background())
	o := &outgoing{mesh: mesh, conn: conn, used: used, ctx: ctx, runs: map[uint32]run{}, calls: map[uint32]*outgoingCall{}}
	o.running.Go(func() {
		defer cancel(infer.ErrCallerLeft)
		reader := bufio.NewReader(conn)
		for {
			h, err := readHeader(reader)
			if err != nil {
				return
			}
			if h.kind >= kindDone && h.kind != kindMetrics || h.size > MaxReply {
				broken()
				return
			}
			body, err := readBody(reader, h.size)
			if err != nil {
				return
			}
			o.receive(frame{h.kind, h.call, body})
		}
	})
	return o
}

func (o *outgoing) close() {
	_ = o.conn.Close()
	o.running.Wait()
}

// begin is called before the child hears of a run.
func (o *outgoing) begin(ctx context.Context, number uint32, jobs []*infer.Job) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.runs[number] = run{parent: ctx, jobs: jobs, began: time.Now()}
}

// end lets the calls of a run that has succeeded go on, since they may be work that it has left to the background.
func (o *outgoing) end(number uint32, failed bool) {
	o.mu.Lock()
	r := o.runs[number]
	delete(o.runs, number)
	o.mu.Unlock()
	if r.caller != nil {
		r.end(failed)
		r.caller.End()
	}
}

// origin returns the run that a call serves, and false if there is none, or none any more. mu is held.
func (o *outgoing) origin(number uint32) (run, bool) {
	r, open := o.runs[number]
	if !open || r.caller != nil {
		return r, open
	}
	wanted, release := infer.WhileWanted(r.parent, r.jobs)
	ctx, cancel := context.WithCancelCause(context.Background())
	detach := context.AfterFunc(wanted, func() { cancel(context.Cause(wanted)) })
	r.caller, r.ctx = o.mesh.Begin(r.jobs, r.began), ctx
	r.end = func(failed bool) {
		detach()
		release()
		if failed {
			cancel(infer.Errorf(infer.Cancelled, "the request that made this call has ended"))
		}
	}
	o.runs[number] = r
	return r, true
}

func (o *outgoing) receive(f frame) {
	if f.kind == kindMetrics {
		o.mesh.Record(f.body)
		return
	}
	o.used.Store(true)
	if f.kind == kindLoad {
		o.mesh.Expect(string(f.body))
		return
	}
	if f.kind == kindPredict || f.kind == kindStream {
		if err := o.start(f); err != nil {
			o.fail(f.call, err)
		}
		return
	}
	o.mu.Lock()
	call := o.calls[f.call]
	o.mu.Unlock()
	switch {
	case call == nil:
	case f.kind == kindStop:
		call.cancel(infer.ErrCallerLeft)
	case len(call.next) == 0:
		call.next <- struct{}{}
	}
}

func (o *outgoing) start(f frame) error {
	about, values, err := cutValues(f.body)
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.calls) >= maxOutgoing || o.bytes+len(f.body) > MaxReply || o.calls[f.call] != nil {
		return infer.Errorf(infer.QueueFull, "this process has %d calls open, with %d bytes of inputs; the limits are %d and %d",
			len(o.calls), o.bytes, maxOutgoing, MaxReply)
	}
	r, inRun := o.origin(about.For)
	if !inRun {
		r.caller, r.ctx = o.mesh.Begin(nil, time.Now()), o.ctx
	}
	ctx, cancel := context.WithCancelCause(r.ctx)
	call := &outgoingCall{cancel: cancel, next: make(chan struct{}, 1)}
	o.calls[f.call], o.bytes = call, o.bytes+len(f.body)
	o.running.Go(func() {
		defer cancel(nil)
		defer context.AfterFunc(o.ctx, func() { cancel(infer.ErrCallerLeft) })()
		last, err := o.perform(ctx, r.caller, f, about, values, call.next)
		if !inRun {
			r.caller.End()
		}
		o.mu.Lock()
		delete(o.calls, f.call)
		o.bytes -= len(f.body)
		o.mu.Unlock()
		if err != nil {
			o.fail(f.call, err)
		} else {
			o.send(kindDone, f.call, last)
		}
	})
	return nil
}

// perform returns the done frame, which is sent only once the call has its place in the run's timings.
func (o *outgoing) perform(ctx context.Context, caller Caller, f frame, about description, values codec.Values, next <-chan struct{}) ([][]byte, error) {
	call := Call{Model: about.Model, Version: about.Version, Stream: f.kind == kindStream, Timeout: about.Timeout, ID: about.ID, Outputs: about.Outputs}
	var err error
	call.Parameters, err = infer.ParseParameters(about.Parameters)
	if err != nil {
		return nil, err
	}
	var form codec.Call
	call.Inputs = func(v *spec.Version) (_ []tensor.Tensor, err error) {
		if about.Tensors {
			return values.Tensors, nil
		}
		form, err = codec.DecodeValues(v, values)
		if call.Stream && v.CanStream() {
			form.OutputInfos = v.Responses()
			if form.Typed != nil && form.Typed.Yields != nil {
				form.Typed = &spec.Typed{Outputs: form.Typed.Yields}
			}
		}
		return form.Inputs, err
	}
	last := [][]byte{make([]byte, headerSize)}
	call.Respond = func(v *spec.Version, reply infer.Reply) error {
		answer := description{Version: v.Number}
		if reply.Report != nil {
			answer.Parameters = json.RawMessage(reply.Report.Parameters)
		}
		message := valuePieces(answer, codec.EncodeValues(form, reply.Outputs))
		if !call.Stream {
			last = message
			return nil
		}
		o.send(kindResponse, f.call, message)
		select {
		case <-next:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	err = caller.Call(ctx, call)
	return last, err
}

func (o *outgoing) fail(number uint32, err error) {
	body, _ := json.Marshal(infer.AsError(err).Shortened()) // Strings always encode.
	o.send(kindFailed, number, [][]byte{make([]byte, headerSize), body})
}

// send takes a frame whose first piece has space for the header. If the child has died, the reader finds out.
func (o *outgoing) send(kind frameKind, number uint32, pieces net.Buffers) {
	putHeader(pieces[0], kind, number, pieces[1:]...)
	o.writing.Lock()
	defer o.writing.Unlock()
	_, _ = pieces.WriteTo(o.conn)
}

func valuePieces(answer description, values codec.Values) [][]byte {
	answer.Files = values.Files
	about, _ := json.Marshal(answer) // Parameters are valid JSON, and the rest always encodes.
	return tensor.BinaryPieces(tensor.AppendElement(tensor.AppendElement(make([]byte, headerSize), string(about)), string(values.JSON)), values.Tensors)
}

func cutValues(body []byte) (about description, values codec.Values, err error) {
	var texts [2][]byte
	for i := range texts {
		if len(body) < 4 || uint64(binary.LittleEndian.Uint32(body)) > uint64(len(body)-4) {
			return about, values, infer.Errorf(infer.InvalidInput, "the call is cut short")
		}
		end := 4 + int(binary.LittleEndian.Uint32(body))
		texts[i], body = body[4:end], body[end:]
	}
	err = json.Unmarshal(texts[0], &about)
	if err == nil {
		values.Tensors, _, err = tensor.CutBinary(body)
	}
	if err != nil {
		return about, values, infer.Errorf(infer.InvalidInput, "the call cannot be read: %v", err)
	}
	values.JSON, values.Files = texts[1], about.Files
	return about, values, nil
}
