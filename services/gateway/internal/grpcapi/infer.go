package grpcapi

import (
	"context"
	"encoding/json"
	"strconv"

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
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

// decoded is a gRPC caller's request, ready for a queue.
type decoded struct {
	version *spec.Version
	// id is the caller's own.
	id      string
	request infer.Request
	// classes says how many classes to give in place of an output.
	classes map[string]int
}

// ModelInfer calls a model that has one response.
func (s *Server) ModelInfer(ctx context.Context, message *inference.ModelInferRequest) (*inference.ModelInferResponse, error) {
	mesh, err := s.joined()
	if err != nil {
		return nil, err
	}
	hold := mesh.Hold(message.ModelName)
	defer hold.Release()
	if err := hold.Take(cost(message)); err != nil {
		return nil, err
	}
	in, err := mesh.decode(ctx, message)
	if err != nil {
		return nil, err
	}
	if in.version.Streaming {
		return nil, infer.Errorf(infer.Unsupported, "%v streams its responses; call it through ModelStreamInfer", in.version)
	}
	reply, err := mesh.Caller.Do(ctx, hold, in.version, in.request)
	if err != nil {
		return nil, err
	}
	return in.response(reply)
}

// cost is what a request takes of the budget. Typed integers grow from as little as one byte each to as many as eight.
func cost(message *inference.ModelInferRequest) int64 {
	size := call.RequestOverhead + proto.Size(message)
	for _, input := range message.Inputs {
		size += 8 * typedElements(input.Contents)
	}
	return int64(size)
}

func (j *joined) decode(ctx context.Context, message *inference.ModelInferRequest) (in decoded, err error) {
	defer func() {
		if err != nil {
			err = j.Caller.Refuse(in.version, err)
		}
	}()
	in.id = message.Id
	number, err := call.ParseVersion(message.ModelVersion)
	if err != nil {
		return in, err
	}
	if in.version, err = j.Catalog.Resolve(ctx, message.ModelName, number); err != nil {
		return in, inventory.MarkUnknown(err)
	}
	var body codec.Call
	if body.Inputs, err = decodeInputs(in.version, message); err != nil {
		return in, err
	}
	if err = j.Budget.CheckSize(int64(tensor.DataSize(body.Inputs))); err != nil {
		return in, err
	}
	if body.Outputs, in.classes, err = decodeOutputs(in.version, message.Outputs); err != nil {
		return in, err
	}
	if err = body.SetParameters(parameterValues(message.Parameters)); err != nil {
		return in, err
	}
	options := call.Options{
		TraceParent: header(ctx, wire.HeaderTraceParent), TraceState: header(ctx, wire.HeaderTraceState), Owner: auth.FromContext(ctx).Holder(),
	}
	in.request, err = options.Request(body)
	if deadline, ok := ctx.Deadline(); ok && (in.request.Deadline.IsZero() || deadline.Before(in.request.Deadline)) {
		in.request.Deadline = deadline
	}
	return in, err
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
	if report := reply.Report; report != nil {
		if report.Version != 0 {
			response.ModelVersion = strconv.Itoa(report.Version)
		}
		if len(report.Members) > 0 {
			members, _ := json.Marshal(report.Members) // Lists of strings always encode.
			response.Parameters["members"] = textParameter(string(members))
		}
	}
	for _, t := range in.requested(reply.Outputs) {
		if k := in.classes[t.Name]; k > 0 {
			if t, err = codec.ClassifyOutput(in.version, t, k); err != nil {
				return nil, err
			}
		}
		response.Outputs = append(response.Outputs,
			&inference.ModelInferResponse_InferOutputTensor{Name: t.Name, Datatype: t.Datatype.String(), Shape: inventory.Dims(t.Shape)})
		response.RawOutputContents = append(response.RawOutputContents, t.Data)
	}
	return response, nil
}

// requested puts outputs in the order that they were asked for. An ensemble may have left some out.
func (in *decoded) requested(outputs []tensor.Tensor) (chosen []tensor.Tensor) {
	if len(in.request.Outputs) == 0 {
		return outputs
	}
	for _, name := range in.request.Outputs {
		if t, ok := tensor.Find(outputs, name); ok {
			chosen = append(chosen, t)
		}
	}
	return chosen
}

// emptyResponse names the model only if it was found.
func (in *decoded) emptyResponse() *inference.ModelInferResponse {
	response := &inference.ModelInferResponse{Id: in.id, Parameters: map[string]*inference.InferParameter{}}
	if in.version != nil {
		response.ModelName, response.ModelVersion = in.version.Model, strconv.Itoa(in.version.Number)
	}
	return response
}
