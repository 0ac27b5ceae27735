// Package ingress is the step that every API shares. Build turns what an outside caller has sent into a request that is
// ready for a queue, a Budget bounds the memory of all such requests, and Request writes their answers.
//
// An API does only what its protocol needs. It reserves memory as the bytes arrive, gives Build a Decoder, passes the
// request to Serve, Do or the task store, sends the answer, and releases the reservation.
package ingress

import (
	"cmp"
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

// Ingress serves all APIs of one process. A command, which serves only its own user, needs just the Catalog.
type Ingress struct {
	Catalog *registry.Catalog
	Budget  *Budget
	Caller  *call.Caller
}

// Incoming is what an API knows of a request before its body is decoded.
type Incoming struct {
	// Model and Version are as the caller wrote them. An empty Version means the model's default.
	Model, Version string
	// Task is set for a request that is to become a task.
	Task bool
	// Stream is set if the API will pass on any number of responses. Build says in the request whether it then streams.
	Stream bool
	// Reservation already covers the body as it was sent. It is nil for a command.
	Reservation *Reservation
}

// Decoder reads a request in the format of one API. It needs the version, whose signature says what a body means.
type Decoder func(v *spec.Version) (Decoded, error)

// Decoded is what a caller has asked for.
type Decoded struct {
	Body    codec.Call
	Options Options
	// Reserved is how many bytes the API has reserved for the body.
	Reserved int
}

// Request is ready for a queue, and remembers the form in which its caller wants the answer.
type Request struct {
	infer.Request
	Version *spec.Version
	// Pinned means that the caller named the version.
	Pinned      bool
	Body        codec.Call
	Reservation *Reservation
}

// Build resolves the version, decodes the request, charges its inputs to the reservation and applies its options.
// It holds the caller to the allowance in ctx, in the model and in the priority.
// After an error, the request has its Version if that was found, and the refusal of a live request has been counted
// for that version. A refused task is not counted, since the metrics of tasks count attempts.
func (in *Ingress) Build(ctx context.Context, incoming Incoming, decode Decoder) (Request, error) {
	number, err := ParseVersion(incoming.Version)
	if err != nil {
		return Request{}, err
	}
	v, err := in.Catalog.Resolve(ctx, incoming.Model, number)
	if err != nil {
		return Request{}, err
	}
	request := Request{Version: v, Pinned: number != 0, Reservation: incoming.Reservation}
	if !incoming.Task && in.Catalog.Unloaded()[v.Model] {
		err = infer.Errorf(infer.NotFound, "%s", status.Unloaded.Explain(v)) // As on Triton, whose clients would retry a 503.
	} else {
		err = request.fill(decode, incoming, infer.AllowanceOf(ctx))
	}
	if err != nil && !incoming.Task && in.Caller != nil {
		err = in.Caller.Refuse(v, err)
	}
	return request, err
}

func (r *Request) fill(decode Decoder, incoming Incoming, allowance infer.Allowance) error {
	if err := r.Reservation.assign(r.Version.Model); err != nil {
		return err
	}
	decoded, err := decode(r.Version)
	if err != nil {
		return err
	}
	// Inputs can be larger than the body that they were read from, as short numbers in JSON are.
	if excess := tensor.DataSize(decoded.Body.Inputs) - decoded.Reserved; excess > 0 && r.Reservation != nil {
		if err := r.Reservation.Borrow(int64(excess)); err != nil {
			return err
		}
	}
	if incoming.Task && len(decoded.Body.Classes) > 0 { // A task's result is stored as the model gave it.
		return infer.Errorf(infer.Unsupported, `a task takes no "classification"; call the model live, or use the classify operation in an ensemble`)
	}
	if options := &decoded.Options; options.Priority == infer.Normal {
		options.Priority, err = choosePriority(cmp.Or(options.AskedPriority, decoded.Body.Priority), r.Version.Levels(), allowance.Priority)
		if err != nil {
			return err
		}
	}
	r.Body = decoded.Body
	r.Request, err = decoded.Options.Request(decoded.Body)
	r.describeCaller()
	r.Stream = !incoming.Task && r.Version.Streams(&infer.Request{Stream: incoming.Stream})
	if r.Stream && len(r.Body.Placed) > 0 {
		return infer.Errorf(infer.Unsupported, "the outputs of a stream cannot go to shared memory, since each response would overwrite the last")
	}
	if r.Stream {
		r.Body.OutputInfos = r.Version.Responses()
	}
	if typed := r.Body.Typed; r.Stream && typed != nil && typed.Yields != nil {
		r.Body.Typed = &spec.Typed{Outputs: typed.Yields}
	}
	return err
}

// describeCaller passes on what a Triton Python model may ask of its request.
func (r *Request) describeCaller() {
	if v := r.Version; r.Body.ID == "" && r.Timeout == 0 || v.Triton == nil || !v.TakesLists() && v.Ensemble == nil {
		return
	}
	if r.Headers == nil {
		r.Headers = map[string]string{}
	}
	infer.DescribeCaller(r.Headers, r.Body.ID, r.Timeout)
}

// Serve queues a live request. Its responses are charged to its reservation, and the API must close the stream.
func (in *Ingress) Serve(r Request) (*call.Stream, error) {
	return in.Caller.Serve(r.Reservation, r.Version, r.Request)
}

// Do is Serve for one answer, and waits for it. If ctx ends first, the request is withdrawn.
func (in *Ingress) Do(ctx context.Context, r Request) (infer.Reply, error) {
	return in.Caller.Do(ctx, r.Reservation, r.Version, r.Request)
}

// Submission makes a task of the request. key is its idempotency key, if it has one.
func (r Request) Submission(key string, delay time.Duration) task.Submission {
	return task.Submission{Version: r.Version, Pinned: r.Pinned, Request: r.Request, Single: r.Body.Single, Key: key, Delay: delay}
}

// Reserve opens a reservation for the holder of a key. Names that are no model's share one part of the budget, or each would get a part of its own.
func (in *Ingress) Reserve(model, key string) *Reservation {
	if records, _ := in.Catalog.Records(); records[model].Active == nil {
		model = ""
	}
	return in.Budget.Reserve(model, key)
}
