package grpcapi

import (
	"context"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// decoded is a gRPC caller's request, ready for a queue.
type decoded struct {
	ingress.Request
	// id is the caller's own.
	id string
}

// ModelInfer calls a model for one answer.
func (s *Server) ModelInfer(ctx context.Context, message *inference.ModelInferRequest) (*inference.ModelInferResponse, error) {
	mesh, err := s.joined()
	if err != nil {
		return nil, err
	}
	reservation := mesh.Ingress.Reserve(message.ModelName, auth.FromContext(ctx).Holder())
	defer reservation.Release()
	in, err := mesh.build(ctx, message, cost(message), ingress.Incoming{Reservation: reservation})
	if err != nil {
		return nil, err
	}
	if in.Version.Streaming {
		return nil, infer.Errorf(infer.Unsupported, "%v streams its responses; call it through ModelStreamInfer", in.Version)
	}
	reply, err := mesh.Ingress.Do(ctx, in.Request)
	if err != nil {
		return nil, err
	}
	if result := in.CacheResult(reply.Cached()); result != "" {
		_ = grpc.SetHeader(ctx, metadata.Pairs(infer.HeaderCache, string(result))) // It fails only when the caller has left.
	}
	return in.response(reply)
}

// cost is what a request takes of the budget. Typed integers grow from as little as one byte each to as many as eight.
func cost(message *inference.ModelInferRequest) int64 {
	size := ingress.RequestOverhead + proto.Size(message)
	for _, input := range message.Inputs {
		size += 8 * typedElements(input.Contents)
	}
	return int64(size)
}

// build reserves size, which is the message's cost, and passes the message to ingress. It adds the model to incoming.
func (j *joined) build(ctx context.Context, message *inference.ModelInferRequest, size int64, incoming ingress.Incoming) (decoded, error) {
	if err := incoming.Reservation.Take(size); err != nil {
		return decoded{id: message.Id}, err
	}
	incoming.Model, incoming.Version = message.ModelName, message.ModelVersion
	request, err := j.Ingress.Build(ctx, incoming, func(v *spec.Version) (ingress.Decoded, error) {
		body, err := j.decode(v, message, j.regions.For(auth.FromContext(ctx).Holder(), j.Ingress.Budget, incoming.Reservation))
		return ingress.Decoded{Body: body, Reserved: int(size), Options: ingress.Options{
			TraceParent: header(ctx, wire.HeaderTraceParent), TraceState: header(ctx, wire.HeaderTraceState), Owner: auth.FromContext(ctx).Holder(),
			AskedPriority: header(ctx, infer.HeaderPriority),
			Cache:         ingress.ParseCacheControl(metadata.ValueFromIncomingContext(ctx, "cache-control")...),
		}}, err
	})
	if deadline, ok := ctx.Deadline(); ok && (request.Deadline.IsZero() || deadline.Before(request.Deadline)) {
		request.Deadline, request.Timeout = deadline, 0
	}
	return decoded{request, message.Id}, inventory.MarkUnknown(err)
}

func (j *joined) decode(v *spec.Version, message *inference.ModelInferRequest, regions codec.Regions) (body codec.Call, err error) {
	body.Inputs, err = decodeInputs(v, message, regions)
	if err != nil {
		return body, err
	}
	if err := j.Ingress.Budget.CheckSize(int64(tensor.DataSize(body.Inputs))); err != nil {
		return body, err
	}
	body.Outputs, body.Classes, err = decodeOutputs(v, message.Outputs)
	if err == nil {
		err = placeOutputs(&body, message.Outputs, regions)
	}
	if err == nil {
		err = body.SetParameters(parameterValues(message.Parameters))
	}
	return body, err
}

// header returns the first value of a key of the call's metadata, in any letter case.
func header(ctx context.Context, key string) string {
	if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
		return values[0]
	}
	return ""
}

// response has raw contents for every output, however empty: Triton's clients read no others.
func (in *decoded) response(reply infer.Reply) (response *inference.ModelInferResponse, err error) {
	response = in.emptyResponse()
	response.ModelVersion = strconv.Itoa(in.AnsweredBy(reply))
	if reply.Report != nil {
		addReport(response.Parameters, reply.Report)
	}
	if result := in.CacheResult(reply.Cached()); result != "" {
		response.Parameters["jetinfer_cache"] = textParameter(string(result)) // A stream's messages have no headers.
	}
	outputs, err := in.Body.Classified(in.Version, codec.Requested(reply.Outputs, in.Outputs))
	if err != nil {
		return nil, err
	}
	if err := in.Body.WritePlaced(outputs); err != nil {
		return nil, err
	}
	for _, t := range outputs {
		if in.Body.IsPlaced(t.Name) {
			t.Data = nil
		}
		response.Outputs = append(response.Outputs,
			&inference.ModelInferResponse_InferOutputTensor{Name: t.Name, Datatype: t.Datatype.String(), Shape: inventory.Dims(t.Shape)})
		response.RawOutputContents = append(response.RawOutputContents, t.Data)
	}
	return response, nil
}

// emptyResponse names the model only if it was found.
func (in *decoded) emptyResponse() *inference.ModelInferResponse {
	response := &inference.ModelInferResponse{Id: in.id, Parameters: map[string]*inference.InferParameter{}}
	if in.Version != nil {
		response.ModelName, response.ModelVersion = in.Version.Model, strconv.Itoa(in.Version.Number)
	}
	return response
}
