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
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/call"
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
	order     order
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
		order: order{last: map[line]chan struct{}{}}, errorsEnd: strings.EqualFold(header(ctx, "triton_grpc_error"), "true"),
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
	hold := s.mesh.Hold(message.ModelName)
	if request.refusal = s.server.spendOnStream(s.ctx); request.refusal == nil {
		request.refusal = hold.Take(size)
	}
	if request.refusal != nil {
		request.id = message.Id
	} else if request.decoded, request.refusal = s.mesh.decode(s.ctx, message); request.refusal == nil {
		request.replies, request.refusal = s.mesh.Caller.Serve(hold, request.version, request.request)
	}
	turn, finish := s.order.join(&request.decoded)
	s.answering.Go(func() {
		defer s.room.Release(share)
		defer hold.Release()
		defer finish()
		if request.replies != nil {
			defer request.replies.Close()
		}
		select {
		case <-turn:
			if err := s.server.guard(func() error { return s.answer(request) }); err != nil {
				s.end(err)
			}
		case <-s.ctx.Done():
		}
	})
	return nil
}

// answer returns only errors that end the stream.
func (s *inferStream) answer(request *streamed) error {
	if request.refusal != nil {
		return s.sendFailure(request, request.refusal)
	}
	for streams := request.version.Streaming; ; {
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
		if err := s.send(response, !streams, ""); err != nil {
			return err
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
