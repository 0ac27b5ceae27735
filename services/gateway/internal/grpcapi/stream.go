package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	// A stream is not read while it has this many requests, or bytes of them, unanswered. A larger request goes alone.
	maxStreamRequests = 256
	maxStreamBytes    = 64 << 20
	// sendTimeout is how long one response waits for a caller who does not read.
	sendTimeout = 5 * time.Minute
)

var errStalled = infer.Errorf(infer.DeadlineExceeded, "the caller has read nothing from the stream for %v", sendTimeout)

// inferStream is one call of ModelStreamInfer. One goroutine admits its requests in order, and each is answered by a goroutine of its own.
type inferStream struct {
	server *Server
	mesh   *joined
	grpc   inference.GRPCInferenceService_ModelStreamInferServer
	// ctx ends the stream, with its cause as the status.
	ctx context.Context
	end context.CancelCauseFunc
	// errorsEnd makes the first failed request the stream's status.
	errorsEnd bool
	room      *semaphore.Weighted
	answering sync.WaitGroup
	order     ingress.Order[line]
	sending   sync.Mutex
}

// streamed is one request of a stream.
type streamed struct {
	decoded
	// emptyFinal asks for a closing message after the responses of a streaming model.
	emptyFinal bool
	// Either replies or refusal is set.
	replies *call.Stream
	refusal error
}

// ModelStreamInfer answers all that it has taken before it ends, unless the caller has left or stalled.
func (s *Server) ModelStreamInfer(stream inference.GRPCInferenceService_ModelStreamInferServer) error {
	mesh, err := s.joined()
	if err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	in := &inferStream{
		server: s, mesh: mesh, grpc: stream, ctx: ctx, end: end, room: semaphore.NewWeighted(maxStreamBytes),
		errorsEnd: strings.EqualFold(header(ctx, "triton_grpc_error"), "true"),
	}
	// Only returning from here releases a Recv or a Send that is blocked, so neither is called here.
	go func() {
		err := s.guard(in.receive)
		in.answering.Wait()
		end(err)
	}()
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// receive returns io.EOF when the caller has sent all.
func (s *inferStream) receive() error {
	for {
		message, err := s.grpc.Recv()
		if err != nil {
			return err
		}
		if err := s.admit(message); err != nil {
			return err
		}
	}
}

// admit queues a request before the next is read, which keeps the order of a sequence.
func (s *inferStream) admit(message *inference.ModelInferRequest) error {
	size := cost(message)
	share := min(max(size, maxStreamBytes/maxStreamRequests), maxStreamBytes)
	if err := s.room.Acquire(s.ctx, share); err != nil {
		return err
	}
	request := &streamed{emptyFinal: message.Parameters["triton_enable_empty_final_response"].GetBoolParam()}
	reservation := s.mesh.Ingress.Reserve(message.ModelName, auth.FromContext(s.ctx).Holder())
	ctx, refusal := s.server.spendOnStream(s.ctx)
	request.id, request.refusal = message.Id, refusal
	if request.refusal == nil {
		request.decoded, request.refusal = s.mesh.build(ctx, message, size, ingress.Incoming{Stream: true, Reservation: reservation})
	}
	if request.refusal == nil {
		request.replies, request.refusal = s.mesh.Ingress.Serve(request.Request)
	}
	place := joinLine(&s.order, &request.Request)
	s.answering.Go(func() {
		defer s.room.Release(share)
		defer reservation.Release()
		defer place.Leave()
		if request.replies != nil {
			defer request.replies.Close()
		}
		if !place.Wait(s.ctx) {
			return
		}
		if err := s.server.guard(func() error { return s.answer(request) }); err != nil {
			s.end(err)
		}
	})
	return nil
}

// line names the requests of a stream that are answered one after another. The zero value has all with one response.
type line struct{ model, sequenceID string }

// joinLine decides whom a request's answer waits for.
//
// Requests with one response go in the order they came. Those to a streaming model do not wait for them, nor for each
// other: a producer that is not read occupies its instance, which the request ahead of it may need. They keep their
// order only where that is promised, within a sequence and for an ordered model.
func joinLine(order *ingress.Order[line], request *ingress.Request) ingress.Place[line] {
	switch v := request.Version; {
	case v == nil || !request.Stream:
		return order.Join(line{})
	case v.Sequence != nil:
		sequence, _ := request.Sequence() // A request that has none is refused.
		return order.Join(line{v.Model, sequence.ID})
	case v.Ordered:
		return order.Join(line{model: v.Model})
	default:
		return ingress.Place[line]{}
	}
}

// answer returns only errors that end the stream.
func (s *inferStream) answer(request *streamed) error {
	if request.refusal != nil {
		return s.sendFailure(request, request.refusal)
	}
	for streams := request.Stream; ; {
		reply, err := request.replies.Next(s.ctx)
		if errors.Is(err, io.EOF) {
			if streams && request.emptyFinal {
				return s.send(request.emptyResponse(), true, "")
			}
			return nil
		}
		if err != nil {
			return s.sendFailure(request, err)
		}
		response, err := request.response(reply)
		if err != nil {
			return s.sendFailure(request, err)
		}
		last := reply.Report != nil && reply.Report.Last
		if err := s.send(response, last || !streams, ""); err != nil {
			return err
		}
		if last {
			_, _ = request.replies.Next(s.ctx) // The stream's end has no news, but closing before it would count as a cancellation.
			return nil
		}
	}
}

func (s *inferStream) sendFailure(request *streamed, err error) error {
	if s.errorsEnd {
		return err
	}
	failure, response := infer.AsError(s.server.screen(s.ctx, err)).Shortened(), request.emptyResponse()
	response.Parameters[codeKey] = textParameter(string(failure.Code))
	// An empty message would pass for success, and one that is not UTF-8 cannot be encoded.
	return s.send(response, true, cmp.Or(strings.ToValidUTF8(failure.Message, ""), string(failure.Code)))
}

// send marks every message, since Triton's C++ client takes one without the mark as final.
func (s *inferStream) send(response *inference.ModelInferResponse, final bool, failure string) error {
	response.Parameters["triton_final_response"] = boolParameter(final)
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	defer time.AfterFunc(sendTimeout, func() { s.end(errStalled) }).Stop()
	return s.grpc.Send(&inference.ModelStreamInferResponse{ErrorMessage: failure, InferResponse: response})
}
